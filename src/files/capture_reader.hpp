#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "engine/basics.hpp"

namespace framecast::files {

struct CapturedPacket {
  ConstBytes bytes;
  bool snapped = false;    ///< It was longer on the wire.
  std::uint32_t link = 0;  ///< A LINKTYPE_ number.
  std::chrono::nanoseconds time{};
  std::size_t interface = 0;
};

/// Reads the packets of a pcap or pcapng file. libpcap cannot, where its interfaces differ in their link
/// types or snap lengths. Throws with the cause, but not the file's name.
class CaptureReader {
 public:
  /// Fills what it can of a span, and returns the count.
  using Fill = std::function<std::size_t(Bytes)>;

  /// Whether a file that starts with these 4 bytes is for it.
  static bool knows(std::string_view start);

  explicit CaptureReader(Fill fill);

  /// Valid until the next call. Gives nothing at the end.
  std::optional<CapturedPacket> next();

 private:
  struct Interface {
    std::uint32_t link;
    std::uint32_t snap_length = 0;
    std::uint64_t ticks_per_second = 1'000'000;
    std::uint64_t offset_seconds = 0;

    [[nodiscard]] std::chrono::nanoseconds time(std::uint64_t seconds, std::uint64_t ticks) const;
  };

  std::optional<CapturedPacket> next_record();
  std::optional<CapturedPacket> next_block();
  ConstBytes load_block(bool section);
  void add_interface(ConstBytes body);
  [[nodiscard]] CapturedPacket packet_in(std::uint32_t type, ConstBytes body);

  ConstBytes load(std::size_t bytes, bool may_end = false);
  template <class Number>
  [[nodiscard]] Number number(ConstBytes bytes, std::size_t offset) const;
  [[noreturn]] void damaged(std::string_view what) const;

  Fill fill_;
  std::vector<std::byte> loaded_;
  bool swapped_ = false;
  std::size_t record_head_bytes_ = 0;  // Zero for pcapng.
  std::vector<Interface> interfaces_;
  std::uint64_t packets_ = 0;
  std::chrono::nanoseconds last_time_{};
};

}  // namespace framecast::files
