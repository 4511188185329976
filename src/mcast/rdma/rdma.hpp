#pragma once

#include "engine/verbs/connection.hpp"
#include "mcast/link.hpp"

/// UD multicast, with an RC queue pair a subscriber for everything else. Repairs are granted READs. They
/// are UD unicast packets for a lossy subscriber, in stripes, and where either end stages, with nothing
/// stable to READ from or into.
namespace framecast::mcast::rdma {

std::unique_ptr<SendLink> open_send_link(const LinkSetup& setup, std::size_t mtu);
std::unique_ptr<ReceiveLink> open_receive_link(const LinkSetup& setup, const Endpoint& publisher);

inline constexpr const char* kOverRc = ", over RC, as there is no multicast between the two";

/// For each link's poller.
enum Tag : std::uint8_t { kCompletionTag, kConnectionTag, kGroupTag };

inline Hangup hangup_of(const engine::verbs::Connection& connection) {
  return mcast::hangup_of(connection.refused(), connection.cut_off());
}

inline Path describe(const LinkSetup& setup, const Layout& layout, const engine::verbs::Port& port,
                     const engine::verbs::Registration* registration, unsigned copies) {
  const std::string unreached =
      port.name() + " reaches the GPU neither by dma-buf nor by nvidia-peermem, or BAR1 is full";
  const bool staged = registration == nullptr && !setup.device->cpu_accessible();
  const std::string why = registration != nullptr
                              ? fmt::format("{} on {}", registration->means, port.name())
                              : fmt::format("{}, as {}", staged ? "staged through pinned memory" : "copied",
                                            setup.staging.empty() ? unreached : setup.staging);
  return {.transport = Transport::rdma,
          .interface = setup.interface.name,
          .fragment_bytes = layout.fragment_bytes,
          .staged = staged,
          .copies = copies,
          .why = why + (setup.distance.empty() ? "" : fmt::format(" ({} from the GPU)", setup.distance)) +
                 (setup.unicast ? kOverRc : ""),
          .stripes = std::max(layout.stripes, 1U),
          .sealed = setup.keys != nullptr};
}

}  // namespace framecast::mcast::rdma
