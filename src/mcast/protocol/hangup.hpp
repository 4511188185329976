#pragma once

#include <cstdint>

namespace framecast::mcast {

/// How a reliable connection ended.
enum class Hangup : std::uint8_t {
  closed,   ///< By the peer, or by its death.
  cut_off,  ///< By the network or the card. The peer may well be alive.
  refused,  ///< Nobody listens there.
};

constexpr Hangup hangup_of(bool refused, bool cut_off) {
  if (refused) return Hangup::refused;
  return cut_off ? Hangup::cut_off : Hangup::closed;
}

}  // namespace framecast::mcast
