#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "engine/basics.hpp"

namespace framecast::pipeline {

/// Finds the UDP datagrams in captured packets, over IPv4 and IPv6, and joins their IP fragments.
class PacketDecoder {
 public:
  enum class Link : std::uint8_t { ethernet, cooked, cooked2, loopback, ip };

  struct Datagram {
    std::uint16_t port;  ///< Its destination's.
    ConstBytes payload;  ///< Valid until the next call, and as long as the packet.
    bool cut;            ///< The capture holds only its start, and `payload` is empty.
  };

  explicit PacketDecoder(Link link) : link_(link) {}

  /// Passes over whatever is not UDP, or is malformed.
  std::optional<Datagram> decode(ConstBytes packet);
  /// How many datagrams so far lack a fragment, and may have been to this port.
  [[nodiscard]] std::uint64_t incomplete(std::optional<std::uint16_t> port) const;

 private:
  static constexpr std::size_t kMostBytes = 65535;
  static constexpr std::size_t kUnit = 8;

  /// What follows the IP headers.
  struct Piece {
    ConstBytes captured;
    std::size_t bytes;
    std::size_t offset = 0;
    bool more = false;
    std::array<std::byte, 36> key{};  ///< Both addresses, and the identification.
  };

  struct Partial {
    std::array<std::byte, 36> key;
    std::uint64_t number;
    std::vector<std::byte> bytes{};
    std::bitset<kMostBytes / kUnit + 1> units{};
    std::optional<std::size_t> total{};
    std::optional<std::uint16_t> port{};
    bool cut = false;
  };

  static std::optional<Piece> ipv4(ConstBytes packet);
  static std::optional<Piece> ipv6(ConstBytes packet);
  [[nodiscard]] ConstBytes past_link(ConstBytes packet) const;
  std::optional<Datagram> join(const Piece& piece);

  Link link_;
  std::list<Partial> partials_;
  std::deque<std::array<std::byte, 36>> lately_joined_;
  std::uint64_t begun_ = 0;
  std::map<std::optional<std::uint16_t>, std::uint64_t> abandoned_;
  std::vector<std::byte> joined_;
};

}  // namespace framecast::pipeline
