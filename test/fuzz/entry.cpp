#include <cstdint>

#include "fuzz/input.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls it.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  framecast::test::Input input(std::as_bytes(std::span(data, size)));
  framecast::test::fuzz(input);
  return 0;
}
