#include "engine/net/framed.hpp"

#include <endian.h>

#include <bit>
#include <cstring>

#include "engine/checksum.hpp"

namespace framecast::engine {
namespace {

constexpr std::size_t kLengthBytes = 4;
constexpr std::uint32_t kLengthMask = (1U << 20U) - 1;
// No message is this long, so the peer takes it for damage.
constexpr std::uint32_t kBreakOff = UINT32_MAX;

// The upper bits of a length's word are a check on it. Without one, a damaged length could leave the reader
// waiting for bytes that are not coming.
std::uint32_t with_check(std::uint32_t length) {
  const std::uint32_t stored = htole32(length);
  return length | (crc32c(std::as_bytes(std::span(&stored, 1))) & ~kLengthMask);
}

}  // namespace

FramedConnection::FramedConnection(const Setup& setup, std::unique_ptr<ByteStream> stream)
    : poller_(setup.poller),
      tag_(setup.tag),
      stream_(std::move(stream)),
      association_(Association::make(setup.sealing)),
      largest_input_(association_ ? std::max(setup.largest_input, Association::kMaxOpeningBytes) + kSealBytes
                                  : setup.largest_input + kChecksumBytes),
      predates_checksums_(setup.predates_checksums),
      passes_damaged_(setup.passes_damaged) {
  input_.resize(kBurst * (kLengthBytes + largest_input_));
  words_.reserve(2 * kMaxMessages);
  parts_.reserve(3 * kMaxMessages + 1);
  poller_.add(stream_->fd(), tag_);
  if (!setup.greeting.empty()) add_checksummed(setup.greeting, {});
  if (association_) add_checksummed(association_->opening(), {});
  if (!parts_.empty()) flush();
}

void FramedConnection::add(ConstBytes head, ConstBytes body) {
  if (words_.size() == 2 * kMaxMessages || added_bytes_ >= kCachedBytes) flush();
  if (!association_) return add_checksummed(head, body);
  association_->open() ? add_sealed(head, body) : void(association_->hold(head, body));
}

// The first length has no check, so that a peer of any version can read the first message.
std::uint32_t FramedConnection::length_word(std::size_t bytes) {
  const auto length = static_cast<std::uint32_t>(bytes);
  return htole32(std::exchange(sent_any_, true) ? with_check(length) : length);
}

void FramedConnection::add_checksummed(ConstBytes head, ConstBytes body) {
  append(bytes_of(words_.emplace_back(length_word(head.size() + body.size() + kChecksumBytes))));
  append(head);
  append(body);
  append(bytes_of(words_.emplace_back(htole32(crc32c(head, body)))));
}

void FramedConnection::add_sealed(ConstBytes head, ConstBytes body) {
  const std::size_t length = head.size() + body.size() + kSealBytes;
  if (const std::size_t needed = added_bytes_ + kLengthBytes + length; needed > sealed_.size()) {
    flush();
    sealed_.resize(std::bit_ceil(needed));
  }
  const Bytes whole = Bytes(sealed_).subspan(added_bytes_, kLengthBytes + length);
  association_->seal(head, body, copy_bytes(bytes_of(length_word(length)), whole.data()));
  append(whole);
}

void FramedConnection::append(ConstBytes part) {
  added_bytes_ += part.size();
  iovec* last = parts_.empty() ? nullptr : &parts_.back();
  if (last != nullptr && static_cast<const std::byte*>(last->iov_base) + last->iov_len == part.data()) {
    last->iov_len += part.size();
  } else if (!part.empty()) {
    parts_.push_back({const_cast<std::byte*>(part.data()), part.size()});
  }
}

void FramedConnection::flush() {
  if (unwritten() > 0) {
    iovec waiting{&output_[written_], unwritten()};
    written_ += std::min(unwritten(), stream_->write({&waiting, 1}));
  }
  if (written_ >= unwritten()) {  // So that each byte is moved at most once.
    output_.erase(output_.begin(), output_.begin() + static_cast<std::ptrdiff_t>(std::exchange(written_, 0)));
  }
  std::size_t taken = unwritten() == 0 && !parts_.empty() ? stream_->write(parts_) : 0;
  for (const iovec& part : parts_) {
    const auto* start = static_cast<const std::byte*>(part.iov_base);
    const std::size_t done = std::min(taken, part.iov_len);
    output_.insert(output_.end(), start + done, start + part.iov_len);
    taken -= done;
  }
  parts_.clear();
  words_.clear();
  added_bytes_ = 0;
  update_interest();
}

bool FramedConnection::send(ConstBytes message) {
  if (backlog() > 0) flush();
  if (backlog() > 0) return false;
  add(message, {});
  flush();
  return true;
}

void FramedConnection::pause(bool paused) {
  paused_ = paused;
  update_interest();
}

void FramedConnection::update_interest() {
  // One-shot, because a hang-up is reported whatever was asked for.
  const std::uint32_t interest =
      (paused_ ? EPOLLONESHOT : EPOLLIN) | (unwritten() > 0 ? stream_->room_event() : 0U);
  if (std::exchange(interest_, interest) != interest) poller_.change(stream_->fd(), tag_, interest);
}

std::optional<ConstBytes> FramedConnection::receive() {
  while (fault().empty()) {
    const Bytes unread = Bytes(input_).first(filled_).subspan(consumed_);
    if (unread.size() >= kLengthBytes) {
      std::uint32_t word = 0;
      std::memcpy(&word, unread.data(), sizeof word);
      word = le32toh(word);
      const std::uint32_t length = word & kLengthMask;
      if (length > largest_input_ || (word != with_check(length) && (received_any_ || word != length))) {
        break_off();
        break;
      }
      if (unread.size() >= kLengthBytes + length) {
        consumed_ += kLengthBytes + length;
        const Bytes whole = unread.subspan(kLengthBytes, length);
        if (!association_) return check(whole);
        if (association_->open()) return unseal(whole);
        on_opening(whole);
        continue;
      }
    }
    if (std::exchange(refilled_, false)) break;
    std::memmove(input_.data(), unread.data(), unread.size());
    consumed_ = 0;
    filled_ = unread.size();
    const std::size_t count = stream_->read(Bytes(input_).subspan(filled_));
    if (count == 0) break;
    filled_ += count;
    refilled_ = true;
  }
  return std::nullopt;
}

std::optional<ConstBytes> FramedConnection::check(ConstBytes whole) {
  const bool old = !received_any_ && predates_checksums_ != nullptr && predates_checksums_(whole);
  intact_ = old || has_good_checksum(whole);
  if (!intact_ && !(passes_damaged_ && received_any_)) {
    break_off();
    return std::nullopt;
  }
  received_any_ = true;
  return intact_ && !old ? whole.first(whole.size() - kChecksumBytes) : whole;
}

void FramedConnection::on_opening(ConstBytes whole) {
  if (!has_good_checksum(whole) || !association_->on_opening(whole.first(whole.size() - kChecksumBytes)))
    return break_off();
  received_any_ = true;
  if (const std::vector<std::byte> held = association_->take_held(); !held.empty()) add_sealed(held, {});
  flush();
}

std::optional<ConstBytes> FramedConnection::unseal(Bytes whole) {
  const bool may_pass = passes_damaged_ && association_->proven();
  const Unsealed verdict = association_->unseal(whole, may_pass);
  intact_ = verdict == Unsealed::good;
  if (intact_) return whole.first(whole.size() - kSealBytes);
  if (may_pass && verdict != Unsealed::no_key) return whole;
  break_off(to_string(verdict));
  return std::nullopt;
}

// To close the stream would tell the peer that this end has died.
void FramedConnection::break_off(std::string_view why) {
  if (why.empty())
    why = received_any_ ? "the network damaged a message"
                        : "the peer sent something that is not a Framecast message";
  garbled_ = {.why = std::string(why), .cut_off = true};
  append(std::as_bytes(std::span(&kBreakOff, 1)));
  flush();
}

}  // namespace framecast::engine
