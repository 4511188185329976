#pragma once

// What two doctors agree on. One serves the streams doctor/NAME/TRANSPORT/MTU, and the other subscribes.

#include <fmt/format.h>

#include <random>

#include "doctor/checks.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::doctor {

/// Frames of random bytes, which both ends can make. Neighbours differ, so that stale memory shows.
class TestFrames {
 public:
  static constexpr std::size_t kBytes = 1U << 20U;
  static constexpr std::size_t kSlots = 8;

  TestFrames() : words_((kBytes + kStep * kKinds) / sizeof(std::uint64_t)) {
    std::ranges::generate(words_, std::mt19937_64());
  }

  [[nodiscard]] ConstBytes at(std::uint64_t index) const {
    return std::as_bytes(std::span(words_)).subspan(index % kKinds * kStep, kBytes);
  }

 private:
  static constexpr std::size_t kStep = 64;
  static constexpr std::size_t kKinds = 1021;

  std::vector<std::uint64_t> words_;
};

inline std::string test_streams(const std::string& name, Transport transport) {
  return fmt::format("doctor/{}/{}/", name, to_string(transport));
}

inline Memory memory_of(const cli::DoctorArguments& arguments) {
  return arguments.memory.value_or(cuda_device_count() > 0 ? Memory::cuda(0) : Memory::host());
}

inline std::string gpu_of(const Client& client, Memory memory) {
  return pipeline::Runtime::of(client)->device(memory).bus_address();
}

}  // namespace framecast::doctor
