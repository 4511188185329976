#include "mcast/layout.hpp"

#include "engine/fail.hpp"

namespace framecast::mcast {

Layout Layout::fit(std::size_t packet_bytes, std::size_t alignment) const {
  if (packet_bytes < header_bytes() + kPayloadAlignment) {
    engine::fail(ErrorCode::invalid_argument,
                 "packets of {} B leave no room for a payload after the {} B header; raise the MTU or "
                 "shrink the control block",
                 packet_bytes, header_bytes());
  }
  const std::size_t room = packet_bytes - header_bytes();
  Layout fitted = *this;
  fitted.fragment_bytes =
      static_cast<std::uint32_t>(room - room % (room < alignment ? kPayloadAlignment : alignment));
  return fitted;
}

}  // namespace framecast::mcast
