#pragma once

#include "mcast/link.hpp"

/// Two TCP connections for each subscriber. Packets and credit have one to themselves, so that markers and
/// the end never wait behind a frame that a stopped reader has not taken.
namespace framecast::mcast::tcp {

inline constexpr std::size_t kMostFragmentBytes = 65536;
inline constexpr std::size_t kMostPacketBytes =
    kFixedHeaderBytes + limits::kControlBytes + kMostFragmentBytes;

std::unique_ptr<SendLink> open_send_link(const LinkSetup& setup);
std::unique_ptr<ReceiveLink> open_receive_link(const LinkSetup& setup, const Endpoint& publisher);

inline Layout layout_for(const LinkSetup& setup) {
  return {static_cast<std::uint32_t>(setup.frame_bytes), static_cast<std::uint32_t>(setup.control_bytes),
          static_cast<std::uint32_t>(std::clamp(round_up(setup.frame_bytes, kPayloadAlignment),
                                                kPayloadAlignment, kMostFragmentBytes))};
}

}  // namespace framecast::mcast::tcp
