#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace framecast::engine {

/// A struct of 64-bit counters that one thread keeps up to date, and others read with no lock. A reader may
/// get some of them from one moment and some from the next.
template <class Counters>
class alignas(64) Shown {
 public:
  void store(const Counters& counters) {
    const auto words = std::bit_cast<Words>(counters);
    for (std::size_t place = 0; place < kWords; ++place)
      words_.at(place).store(words.at(place), std::memory_order_relaxed);
  }

  /// Adds each counter to its like.
  void add_to(Counters& sum) const {
    auto words = std::bit_cast<Words>(sum);
    for (std::size_t place = 0; place < kWords; ++place)
      words.at(place) += words_.at(place).load(std::memory_order_relaxed);
    sum = std::bit_cast<Counters>(words);
  }

 private:
  static constexpr std::size_t kWords = sizeof(Counters) / sizeof(std::uint64_t);
  using Words = std::array<std::uint64_t, kWords>;

  std::array<std::atomic<std::uint64_t>, kWords> words_{};
};

}  // namespace framecast::engine
