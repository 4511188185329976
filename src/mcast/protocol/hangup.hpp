#pragma once

#include <chrono>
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

/// In the refusal of a join, where the doctor looks for it.
inline constexpr const char* kNoMulticast = "the publisher answers, but its multicast does not arrive";

/// How soon to try again to send a message that found no room.
inline constexpr std::chrono::milliseconds kTellRetry{5};

}  // namespace framecast::mcast
