#pragma once

// Each fuzz target defines `fuzz`, and aborts if a promise is broken. The sanitizers catch the rest.

#include <cstdlib>
#include <cstring>
#include <vector>

#include "engine/basics.hpp"
#include "framecast/core/error.hpp"

namespace framecast::test {

inline void promise(bool kept) {
  if (!kept) std::abort();
}

/// Takes values from the front of a fuzzer's input, and zeros once that is used up.
class Input {
 public:
  explicit Input(ConstBytes bytes) : bytes_(bytes) {}

  [[nodiscard]] bool empty() const { return bytes_.empty(); }

  /// A copy, so that a read beyond either end is caught.
  std::vector<std::byte> bytes(std::size_t most) {
    const ConstBytes taken = bytes_.first(std::min(most, bytes_.size()));
    bytes_ = bytes_.subspan(taken.size());
    return {taken.begin(), taken.end()};
  }

  template <class T>
  T take() {
    T value{};
    copy_bytes(bytes(sizeof value), reinterpret_cast<std::byte*>(&value));
    return value;
  }

  std::uint32_t below(std::uint32_t limit) { return take<std::uint8_t>() % limit; }

  /// Mostly small, as honest values are, but it can be anything.
  template <class T>
  T number() {
    const auto small = take<std::uint8_t>();
    return small < 240 ? T{small} : small < 250 ? static_cast<T>(T{240} - small - 1) : take<T>();
  }

 private:
  ConstBytes bytes_;
};

void fuzz(Input& input);

}  // namespace framecast::test
