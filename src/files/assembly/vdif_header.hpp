#pragma once

#include <array>

#include "files/assembly/packet_format.hpp"

namespace framecast::files {

/// The header of a data frame, in version 1.1.1 of the VLBI Data Interchange Format.
class VdifHeader {
 public:
  static constexpr std::size_t kLegacyBytes = 16;

  /// From at least `kLegacyBytes`.
  explicit VdifHeader(ConstBytes start) {
    for (std::size_t word = 0; word < std::min(words_.size(), start.size() / 4); ++word)
      words_.at(word) = read_number(start.subspan(4 * word, 4), false);
  }

  [[nodiscard]] bool invalid() const { return field(0, 31, 1) != 0; }
  [[nodiscard]] std::size_t header_bytes() const { return field(0, 30, 1) != 0 ? kLegacyBytes : 32; }
  /// With the header.
  [[nodiscard]] std::size_t frame_bytes() const { return 8 * field(2, 0, 24); }
  [[nodiscard]] bool plausible() const { return field(2, 29, 3) <= 1 && frame_bytes() > header_bytes(); }
  /// Within its second.
  [[nodiscard]] std::uint64_t frame() const { return field(1, 0, 24); }
  [[nodiscard]] std::uint64_t thread() const { return field(3, 16, 10); }
  [[nodiscard]] std::uint64_t station() const { return field(3, 0, 16); }
  [[nodiscard]] std::uint64_t channels() const { return std::uint64_t{1} << field(2, 24, 5); }
  /// Of a real sample, or of each part of a complex one.
  [[nodiscard]] std::uint64_t bits() const { return field(3, 26, 5) + 1; }
  [[nodiscard]] bool complex() const { return field(3, 31, 1) != 0; }

  /// Since the start of 2000, with leap seconds.
  [[nodiscard]] std::uint64_t second() const { return start_of(field(1, 24, 6)) + field(0, 0, 30); }
  /// The same as the system clock has it: since 1970, without them.
  [[nodiscard]] std::chrono::seconds unix_second() const {
    const auto leaps = std::ranges::count_if(
        kEpochsAfterLeaps, [now = second()](std::uint64_t epoch) { return start_of(epoch) <= now; });
    return kYear2000.time_since_epoch() + std::chrono::seconds(static_cast<std::int64_t>(second()) - leaps);
  }

  /// Extended data versions 1 and 3 have a rate, which for real samples is half of theirs.
  [[nodiscard]] std::optional<std::uint64_t> frames_per_second() const {
    const std::uint64_t version = header_bytes() == kLegacyBytes ? 0 : field(4, 24, 8);
    const std::uint64_t parts = complex() ? 2 : 1;
    const std::uint64_t values = field(4, 0, 23) * (field(4, 23, 1) != 0 ? 1'000'000 : 1000) * 2;
    const std::uint64_t per_frame =
        (frame_bytes() - header_bytes()) / 4 * (32 / bits() / parts) * parts / channels();
    if ((version != 1 && version != 3) || values == 0 || per_frame == 0 || values % per_frame != 0)
      return std::nullopt;
    return values / per_frame;
  }

 private:
  static constexpr std::chrono::sys_days kYear2000{std::chrono::year(2000) / 1 / 1};
  /// An epoch is a half year, counted from 2000. A leap second came just before each of these.
  static constexpr std::array<std::uint64_t, 5> kEpochsAfterLeaps{12, 18, 25, 31, 34};

  static std::uint64_t start_of(std::uint64_t epoch) {
    const std::chrono::sys_days day(std::chrono::year(2000 + static_cast<int>(epoch / 2)) /
                                    (epoch % 2 == 0 ? 1 : 7) / 1);
    const auto leaps = std::ranges::upper_bound(kEpochsAfterLeaps, epoch) - kEpochsAfterLeaps.begin();
    return static_cast<std::uint64_t>(std::chrono::seconds(day - kYear2000).count() + leaps);
  }

  [[nodiscard]] std::uint64_t field(std::size_t word, unsigned shift, unsigned bits) const {
    return words_.at(word) >> shift & low_bits(bits);
  }

  std::array<std::uint64_t, 5> words_{};
};

}  // namespace framecast::files
