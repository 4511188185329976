#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <span>
#include <utility>

namespace framecast {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

/// Well short of the clock's end. Some builds of libstdc++, such as conda-forge's, turn a condition
/// variable's deadline into wall-clock time, and spin with the lock held if that overflows.
inline constexpr Time kNever{std::chrono::years(150)};

/// `now + timeout`, but no later than kNever.
constexpr Time deadline_after(Time now, Duration timeout) {
  return timeout >= kNever - now ? kNever : now + timeout;
}

constexpr double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

constexpr std::size_t divide_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit;
}

constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return divide_up(value, unit) * unit;
}

/// Returns the end of the copy. GCC 12 compiles std::ranges::copy of a span into a loop over single bytes.
inline std::byte* copy_bytes(ConstBytes from, std::byte* to) {
  return std::copy_n(from.data(), from.size(), to);
}

/// A base for types that stay where they were made, because something else points at them.
class Immovable {
 public:
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;

 protected:
  Immovable() = default;
  ~Immovable() = default;
};

}  // namespace framecast
