#include "mcast/udp/segment_stream.hpp"

#include <cstring>

namespace framecast::mcast::udp {
namespace {

constexpr Duration kFirstTimeout = std::chrono::milliseconds(20);
constexpr Duration kLongestTimeout = std::chrono::milliseconds(500);
constexpr std::size_t kTypeOffset = 3;

// In place of a message's type.
constexpr std::uint8_t kOnlyAcknowledges = 0;
constexpr std::uint8_t kResets = 255;

struct [[gnu::packed]] Trailer {
  std::uint32_t sequence;
  std::uint32_t expected;
  std::uint8_t type;
};

constexpr std::size_t kAddedBytes = sizeof(Trailer) + engine::kChecksumBytes;

void emit(ConstBytes message, const Trailer& trailer, const SegmentStream::Send& send) {
  std::array<std::byte, kMaxMessageBytes + kAddedBytes> buffer{};
  const Bytes segment = Bytes(buffer).first(message.size() + kAddedBytes);
  copy_bytes(message, segment.data());
  segment[kTypeOffset] = static_cast<std::byte>(Type::segment);
  std::memcpy(&segment[message.size()], &trailer, sizeof trailer);
  engine::write_checksum(segment);
  send(segment);
}

void emit_empty(const Prefix& prefix, const Trailer& trailer, const SegmentStream::Send& send) {
  MessageBuffer buffer;
  emit(encode(prefix.identity, prefix.number, Nudge{}, buffer), trailer, send);
}

Trailer trailer_of(ConstBytes segment) {
  Trailer trailer{};
  std::memcpy(&trailer, segment.last(kAddedBytes).data(), sizeof trailer);
  return trailer;
}

}  // namespace

SegmentStream::SegmentStream(ConstBytes welcome, Send send)
    : prefix_(decode_prefix(welcome).value_or(Prefix())), send_(std::move(send)), timeout_(kFirstTimeout) {}

std::optional<Prefix> SegmentStream::recognise(ConstBytes datagram) {
  if (datagram.size() < kAddedBytes + kTypeOffset || datagram.size() > kMaxMessageBytes + kAddedBytes ||
      datagram[kTypeOffset] != static_cast<std::byte>(Type::segment) || !engine::has_good_checksum(datagram))
    return std::nullopt;
  return decode_prefix(datagram.first(datagram.size() - kAddedBytes));
}

void SegmentStream::turn_away(ConstBytes segment, const Send& send) {
  if (trailer_of(segment).type != kResets)
    emit_empty(decode_prefix(segment).value_or(Prefix()), {0, 0, kResets}, send);
}

void SegmentStream::transmit(std::size_t place) {
  const Stored& stored = unacknowledged_[place];
  emit(ConstBytes(stored.bytes).first(stored.size),
       {first_unacknowledged_ + static_cast<std::uint32_t>(place), expected_,
        static_cast<std::uint8_t>(stored.bytes[kTypeOffset])},
       send_);
}

bool SegmentStream::send(ConstBytes message, Time now) {
  if (ended_) return true;
  if (unacknowledged_.full()) return false;
  if (unacknowledged_.empty()) {
    heard_at_ = now;
    repeat_at_ = now + timeout_;
  }
  Stored stored{{}, message.size()};
  copy_bytes(message, stored.bytes.data());
  unacknowledged_.push(stored);
  transmit(unacknowledged_.size() - 1);
  return true;
}

std::optional<ConstBytes> SegmentStream::receive(ConstBytes segment, Time now) {
  const Trailer trailer = trailer_of(segment);
  ended_ = ended_ || trailer.type == kResets;
  if (ended_) return std::nullopt;
  heard_at_ = now;
  if (std::uint32_t taken = trailer.expected - first_unacknowledged_;
      taken > 0 && taken <= unacknowledged_.size()) {
    first_unacknowledged_ += taken;
    for (; taken > 0; --taken) unacknowledged_.pop();
    timeout_ = kFirstTimeout;
    repeat_at_ = now + timeout_;
  }
  if (trailer.type == kOnlyAcknowledges) return std::nullopt;
  const bool next = trailer.sequence == expected_;
  expected_ += next ? 1 : 0;
  emit_empty(prefix_, {0, expected_, kOnlyAcknowledges}, send_);
  if (!next) return std::nullopt;
  const ConstBytes message = segment.first(segment.size() - kAddedBytes);
  copy_bytes(message, received_.data());
  received_[kTypeOffset] = std::byte{trailer.type};
  return ConstBytes(received_).first(message.size());
}

Time SegmentStream::advance(Time now) {
  if (flushed()) return kNever;
  if (now < repeat_at_) return repeat_at_;
  // Once the peer seems stopped, a whole window would only fill a socket that other streams share.
  const std::size_t count = timeout_ < kLongestTimeout ? unacknowledged_.size() : 1;
  for (std::size_t place = 0; place < count; ++place) transmit(place);
  timeout_ = std::min(2 * timeout_, kLongestTimeout);
  return repeat_at_ = now + timeout_;
}

void SegmentStream::reset() {
  if (!std::exchange(ended_, true)) emit_empty(prefix_, {0, 0, kResets}, send_);
}

}  // namespace framecast::mcast::udp
