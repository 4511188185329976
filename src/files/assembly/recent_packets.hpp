#pragma once

#include "files/assembly/packet_format.hpp"

namespace framecast::files {

/// Remembers the digests of about the last 130,000 pieces, to tell one that came twice from a new one with
/// the same numbers.
class RecentPackets {
 public:
  /// Indices rise by `step`.
  explicit RecentPackets(std::uint64_t step) : step_(step) {}

  void add(std::uint64_t run, std::uint64_t index, const Piece& piece) {
    entries_[place_of(run, index, piece)] = {run, index, static_cast<std::uint32_t>(piece.offset),
                                             piece.digest};
  }
  /// Whether the run has had another piece in this one's place, as far as it remembers.
  [[nodiscard]] bool clashes(std::uint64_t run, std::uint64_t index, const Piece& piece) const {
    const Entry& entry = entries_[place_of(run, index, piece)];
    return entry.run == run && entry.index == index && entry.offset == piece.offset &&
           entry.digest != piece.digest;
  }

 private:
  static constexpr std::size_t kEntries = std::size_t{1} << 17U;

  struct Entry {
    std::uint64_t run = UINT64_MAX;
    std::uint64_t index = 0;
    std::uint32_t offset = 0;
    std::uint32_t digest = 0;
  };

  // A run's pieces follow each other, so that none pushes out a recent one. The golden ratio spreads the
  // runs.
  [[nodiscard]] std::size_t place_of(std::uint64_t run, std::uint64_t index, const Piece& piece) const {
    const std::size_t bytes = std::max<std::size_t>(piece.payload.size(), 1);
    const std::uint64_t start = run * 0x9E3779B97F4A7C15 >> 47U;
    return (start + index / step_ * divide_up(piece.frame_bytes, bytes) + piece.offset / bytes) % kEntries;
  }

  std::uint64_t step_;
  std::vector<Entry> entries_ = std::vector<Entry>(kEntries);
};

}  // namespace framecast::files
