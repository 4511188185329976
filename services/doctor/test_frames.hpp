#pragma once

// What two doctors agree on. One serves the streams doctor/NAME/TRANSPORT/MTU and
// doctor/NAME/small/TRANSPORT, and the other subscribes.

#include <fmt/format.h>

#include <cstring>
#include <random>

#include "doctor/checks.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::doctor {

/// Frames of random bytes, which both ends can make. Neighbours differ, so that stale memory shows.
class TestFrames {
 public:
  static constexpr std::size_t kBytes = 1U << 20U;
  static constexpr std::size_t kSlots = 8;
  /// Those of the small stream, in turn: from what a card may put in its completion, to a few packets.
  static constexpr std::array<std::size_t, 7> kSmallBytes{8, 32, 64, 200, 800, 6000, 12000};
  static constexpr std::size_t kSmallSlots = 64;
  static constexpr std::size_t kSmallHistory = 2 * kSmallBytes.size();

  TestFrames() : words_((kBytes + kStep * kKinds) / sizeof(std::uint64_t)) {
    std::ranges::generate(words_, std::mt19937_64());
  }

  [[nodiscard]] ConstBytes at(std::uint64_t index) const {
    return std::as_bytes(std::span(words_)).subspan(index % kKinds * kStep, kBytes);
  }
  [[nodiscard]] ConstBytes small_at(std::uint64_t index) const {
    return at(index).first(kSmallBytes.at(index % kSmallBytes.size()));
  }

 private:
  static constexpr std::size_t kStep = 64;
  static constexpr std::size_t kKinds = 1021;

  std::vector<std::uint64_t> words_;
};

inline std::string test_streams(const std::string& name, Transport transport) {
  return fmt::format("doctor/{}/{}/", name, to_string(transport));
}

inline std::string small_stream(const std::string& name, Transport transport) {
  return fmt::format("doctor/{}/small/{}", name, to_string(transport));
}

/// How long a subscriber waits for a frame.
inline constexpr Timeout kFrameWait = std::chrono::seconds(10);

/// Whether the frame has exactly those bytes. `copy` is room to read it into.
inline bool is_intact(const Frame& frame, ConstBytes expected, std::vector<std::byte>& copy) {
  if (frame.size() != expected.size()) return false;
  copy.resize(frame.size());
  frame.read(copy);
  return std::memcmp(copy.data(), expected.data(), copy.size()) == 0;
}

inline bool is_over_rc(const Path& path) {
  return path.why.find("over RC") != std::string::npos;
}

inline bool is_gpu_direct(Memory memory, const Path& path) {
  return memory.kind == Memory::Kind::cuda && path.transport == Transport::rdma && !path.staged;
}

/// What to do about a frame with wrong bytes.
inline const char* fix_for_damage(Memory memory, const Path& path) {
  return is_gpu_direct(memory, path)
             ? "turn off PCIe ACS and pass through the IOMMU; until then, set both GPUDirect limits to 0"
             : "serve with --memory host: if that mends it, check the peer's PCIe ACS; if not, the cards' "
               "offloads";
}

inline Memory memory_of(const cli::DoctorArguments& arguments) {
  return arguments.memory.value_or(cuda_device_count() > 0 ? Memory::cuda(0) : Memory::host());
}

inline std::string gpu_of(const Client& client, Memory memory) {
  return pipeline::Runtime::of(client)->device(memory).bus_address();
}

}  // namespace framecast::doctor
