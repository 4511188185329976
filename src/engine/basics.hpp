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

inline constexpr Time kNever = Time::max();

/// `now + timeout`, where a timeout too long to add means never.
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
