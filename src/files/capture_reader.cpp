#include "files/capture_reader.hpp"

#include <array>
#include <bit>

#include "engine/fail.hpp"

namespace framecast::files {
namespace {

constexpr std::uint32_t kMicrosecondPcap = 0xa1b2c3d4;
constexpr std::uint32_t kNanosecondPcap = 0xa1b23c4d;
constexpr std::uint32_t kModifiedPcap = 0xa1b2cd34;  // Of some routers. Each record's head is 8 bytes longer.
constexpr std::uint32_t kByteOrderMagic = 0x1a2b3c4d;

constexpr std::uint32_t kSectionBlock = 0x0a0d0d0a;
constexpr std::uint32_t kInterfaceBlock = 1;
constexpr std::uint32_t kOldPacketBlock = 2;
constexpr std::uint32_t kSimplePacketBlock = 3;
constexpr std::uint32_t kEnhancedPacketBlock = 6;

constexpr std::size_t kMaxBlockBytes = 128U << 20U;  // Wireshark's longest packet.
constexpr std::size_t kLoadStep = 1U << 20U;

bool is_pcap(std::uint32_t magic) {
  return magic == kMicrosecondPcap || magic == kNanosecondPcap || magic == kModifiedPcap;
}

}  // namespace

bool CaptureReader::knows(std::string_view start) {
  std::uint32_t magic = 0;
  start.copy(reinterpret_cast<char*>(&magic), sizeof magic);
  return magic == kSectionBlock || is_pcap(magic) || is_pcap(__builtin_bswap32(magic));
}

// Unsigned, as a damaged time may be anything.
std::chrono::nanoseconds CaptureReader::Interface::time(std::uint64_t seconds, std::uint64_t ticks) const {
  const auto fraction =
      __extension__ static_cast<unsigned __int128>(ticks) * std::nano::den / ticks_per_second;
  return std::chrono::nanoseconds((offset_seconds + seconds) * std::nano::den +
                                  static_cast<std::uint64_t>(fraction));
}

void CaptureReader::damaged(std::string_view what) const {
  engine::fail(ErrorCode::invalid_argument,
               "it is truncated or damaged after {} packets ({}); editcap FILE NEW keeps those", packets_,
               what);
}

template <class Number>
Number CaptureReader::number(ConstBytes bytes, std::size_t offset) const {
  std::array<std::byte, sizeof(Number)> field{};
  if (offset + field.size() > bytes.size()) damaged("a block is too short");
  copy_bytes(bytes.subspan(offset, field.size()), field.data());
  if (swapped_) std::ranges::reverse(field);
  return std::bit_cast<Number>(field);
}

// Memory grows with what the file holds, and not with what it claims to.
ConstBytes CaptureReader::load(std::size_t bytes, bool may_end) {
  if (bytes > kMaxBlockBytes) damaged(fmt::format("a packet or block claims {} B", bytes));
  for (std::size_t held = 0; held < bytes;) {
    const std::size_t step = std::min(bytes - held, kLoadStep);
    loaded_.resize(std::max(loaded_.size(), held + step));
    const std::size_t filled = fill_(Bytes(loaded_).subspan(held, step));
    if (filled == 0 && may_end) return {};
    if (filled < step) damaged("it ends in the middle of one");
    held += step;
  }
  return ConstBytes(loaded_).first(bytes);
}

CaptureReader::CaptureReader(Fill fill) : fill_(std::move(fill)) {
  const ConstBytes start = load(4, true);
  if (start.empty()) engine::fail(ErrorCode::invalid_argument, "it is empty");
  if (!knows({reinterpret_cast<const char*>(start.data()), start.size()})) {
    engine::fail(
        ErrorCode::invalid_argument,
        "it does not start as a pcap or pcapng capture; convert it with editcap -F pcapng, or copy it again");
  }
  if (number<std::uint32_t>(start, 0) == kSectionBlock) {
    load_block(true);
    return;
  }
  swapped_ = !is_pcap(number<std::uint32_t>(start, 0));
  const auto magic = number<std::uint32_t>(start, 0);
  record_head_bytes_ = magic == kModifiedPcap ? 24 : 16;
  Interface& only = interfaces_.emplace_back(Interface{number<std::uint32_t>(load(20), 16) & 0xffffU});
  if (magic == kNanosecondPcap) only.ticks_per_second = std::nano::den;
}

std::optional<CapturedPacket> CaptureReader::next() {
  const std::optional<CapturedPacket> packet = record_head_bytes_ > 0 ? next_record() : next_block();
  packets_ += packet ? 1U : 0U;
  return packet;
}

std::optional<CapturedPacket> CaptureReader::next_record() {
  const ConstBytes head = load(record_head_bytes_, true);
  if (head.empty()) return std::nullopt;
  if (std::ranges::none_of(head, std::to_integer<bool>)) damaged("zeros follow, as after a power cut");
  const Interface& only = interfaces_.front();
  const auto time = only.time(number<std::uint32_t>(head, 0), number<std::uint32_t>(head, 4));
  const auto captured = number<std::uint32_t>(head, 8);
  const bool snapped = captured < number<std::uint32_t>(head, 12);
  return {{load(captured), snapped, only.link, time}};
}

std::optional<CapturedPacket> CaptureReader::next_block() {
  for (ConstBytes start; !(start = load(4, true)).empty();) {
    const auto type = number<std::uint32_t>(start, 0);
    const ConstBytes body = load_block(type == kSectionBlock);
    if (type == kInterfaceBlock) add_interface(body);
    if (type == kOldPacketBlock || type == kSimplePacketBlock || type == kEnhancedPacketBlock)
      return packet_in(type, body);
  }
  return std::nullopt;
}

// Its type has been read. Each section has a byte order and interfaces of its own.
ConstBytes CaptureReader::load_block(bool section) {
  const ConstBytes head = load(section ? 8 : 4);
  if (section) {
    interfaces_.clear();
    if (number<std::uint32_t>(head, 4) != kByteOrderMagic) swapped_ = !swapped_;
    if (number<std::uint32_t>(head, 4) != kByteOrderMagic) damaged("a section has no byte order");
  }
  const auto length = number<std::uint32_t>(head, 0);
  const std::size_t read = 4 + head.size();
  if (length < read + 4) damaged("a block is too short");
  const ConstBytes rest = load(round_up(length, 4) - read);
  if (number<std::uint32_t>(rest, rest.size() - 4) != length) damaged("a block's two lengths differ");
  return rest.first(rest.size() - 4);
}

void CaptureReader::add_interface(ConstBytes body) {
  constexpr std::uint16_t kResolution = 9;
  constexpr std::uint16_t kOffset = 14;
  Interface added{number<std::uint16_t>(body, 0), number<std::uint32_t>(body, 4)};
  for (std::size_t at = 8; at < body.size(); at += 4 + round_up(number<std::uint16_t>(body, at + 2), 4)) {
    const auto option = number<std::uint16_t>(body, at);
    if (option == 0) break;
    if (option == kOffset) added.offset_seconds = number<std::uint64_t>(body, at + 4);
    if (option != kResolution) continue;
    const unsigned resolution = number<std::uint8_t>(body, at + 4);
    added.ticks_per_second = 1;
    for (unsigned power = 0; power < (resolution & 0x7fU); ++power) {
      if (__builtin_mul_overflow(added.ticks_per_second, resolution < 0x80 ? 10U : 2U,
                                 &added.ticks_per_second))
        damaged("an interface's clock is too fine");
    }
  }
  interfaces_.push_back(added);
}

// A simple block has no time, so it takes the last.
CapturedPacket CaptureReader::packet_in(std::uint32_t type, ConstBytes body) {
  const bool simple = type == kSimplePacketBlock;
  const std::size_t index = simple                    ? 0
                            : type == kOldPacketBlock ? number<std::uint16_t>(body, 0)
                                                      : number<std::uint32_t>(body, 0);
  if (index >= interfaces_.size()) damaged("a packet's interface is not described");
  const Interface& from = interfaces_[index];
  const std::size_t head = simple ? 4 : 20;
  const auto original = number<std::uint32_t>(body, head - 4);
  std::uint32_t captured = from.snap_length > 0 ? std::min(from.snap_length, original) : original;
  if (!simple) {
    captured = number<std::uint32_t>(body, 12);
    last_time_ =
        from.time(0, std::uint64_t{number<std::uint32_t>(body, 4)} << 32U | number<std::uint32_t>(body, 8));
  }
  if (captured > body.size() - head) damaged("a packet is longer than its block");
  return {body.subspan(head, captured), captured < original, from.link, last_time_, index};
}

}  // namespace framecast::files
