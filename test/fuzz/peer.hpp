#pragma once

// A peer that has the key and the ticket, and says anything.

#include "fuzz/input.hpp"
#include "mcast/wire.hpp"

namespace framecast::test {

inline constexpr mcast::Identity kIdentity{1, 2};
inline constexpr mcast::Layout kLayout{.frame_bytes = 200, .control_bytes = 4, .fragment_bytes = 16};

inline std::vector<std::byte> message(const mcast::Body& body, std::uint32_t peer = 1) {
  mcast::MessageBuffer buffer;
  const ConstBytes bytes = encode(kIdentity, peer, body, buffer);
  return {bytes.begin(), bytes.end()};
}

/// A sound prefix, and then whatever the input has.
inline std::vector<std::byte> any_message(Input& input, std::uint32_t peer = 1) {
  std::vector<std::byte> bytes = message(mcast::Ready{}, peer);
  bytes[3] = static_cast<std::byte>(16 + input.below(24));
  const std::vector<std::byte> body = input.bytes(input.below(200));
  bytes.insert(bytes.end(), body.begin(), body.end());
  return bytes;
}

inline mcast::Gap any_gap(Input& input) {
  return {input.number<std::uint64_t>(), input.number<std::uint32_t>(), input.number<std::uint32_t>()};
}

inline Duration any_wait(Input& input) {
  return std::chrono::microseconds(1U << input.below(24));
}

}  // namespace framecast::test
