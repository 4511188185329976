#pragma once

// Finds UDP inside captured packets.

#include <array>
#include <string>
#include <variant>

#include "files/capture_reader.hpp"

namespace framecast::files {

inline constexpr std::size_t kUdpHeaderBytes = 8;

/// A big-endian field. What lies past the end reads as zero.
inline std::uint16_t word_at(ConstBytes bytes, std::size_t offset) {
  const auto octet = [&](std::size_t at) {
    return at < bytes.size() ? std::to_integer<unsigned>(bytes[at]) : 0;
  };
  return static_cast<std::uint16_t>(octet(offset) << 8U | octet(offset + 1));
}

/// A UDP datagram with its header, or an IP fragment of one.
struct UdpPiece {
  ConstBytes captured;
  std::size_t bytes = 0;  ///< On the wire.
  std::size_t offset = 0;
  bool more = false;
  std::array<std::byte, 32> addresses{};  ///< The source's and the destination's, and then zeros.
  std::uint32_t identification = 0;
  std::uint64_t network =
      0;  ///< A hash of its interface and VLANs, on which addresses may be the same as on others.

  [[nodiscard]] bool cut() const { return captured.size() < bytes; }
};

/// A packet that may hold a datagram, and cannot be read.
struct Unreadable {
  std::string why;  ///< It follows "packets".
};

/// Gives neither for a packet that plainly has no UDP, such as TCP or ARP.
using Finding = std::variant<std::monostate, UdpPiece, Unreadable>;
Finding find_udp(const CapturedPacket& packet);

}  // namespace framecast::files
