#pragma once

#include "engine/net/tcp.hpp"
#include "engine/verbs/rc_stream.hpp"
#include "mcast/rdma/rdma.hpp"
#include "mcast/sockets/sockets.hpp"
#include "mcast/tcp/call_back.hpp"

/// Two TCP connections for each subscriber. Packets and credit have one to themselves, so that markers and
/// the end never wait behind a frame that a stopped reader has not taken. With `unicast`, RC queue pairs take
/// the place of TCP, and if the window is `readable`, packets only say where to READ each frame.
namespace framecast::mcast::tcp {

inline constexpr std::size_t kMaxFragmentBytes = 65536;
/// For streams of small frames, which share packets. Not over RC, whose packets must keep their size if
/// the card comes back with no GPUDirect.
inline constexpr std::size_t kPackedFragmentBytes = 16384;
inline constexpr std::size_t kMaxPacketBytes =
    kFixedHeaderBytes + limits::kControlBytes + kMaxExtensionBytes + kMaxFragmentBytes;

inline constexpr std::size_t kMaxCredit = 4096;
/// The most that waits unsent in the socket towards a child. The rest waits in the ring, and so is not sent
/// in vain if the child moves.
inline constexpr std::size_t kTreeQueueBytes = 256U << 10U;

/// In packets. A tree's rings hold as many, and so all that a lossless subscriber can lack.
inline std::size_t credit_for(const Layout& layout) {
  constexpr std::size_t kCreditBytes = 4U << 20U;
  return std::min(kCreditBytes / layout.packet_bytes(), kMaxCredit);
}

/// For a subscriber's end of a connection that brings packets.
inline engine::FramedConnection::Setup for_packets(engine::Poller& poller, std::uint64_t tag,
                                                   const LinkSetup& setup) {
  return {.poller = poller,
          .tag = tag,
          .largest_input = kMaxPacketBytes,
          .passes_damaged = true,
          .sealing = subscribers_terms(setup.keys)};
}

std::unique_ptr<SendLink> open_send_link(const LinkSetup& setup);
std::unique_ptr<ReceiveLink> open_receive_link(const LinkSetup& setup, const Endpoint& publisher);

inline Layout layout_for(const LinkSetup& setup) {
  if (!setup.unicast && setup.frame_bytes <= kMaxPackedFrameBytes) return setup.layout(kPackedFragmentBytes);
  const std::size_t fragment_bytes =
      std::max(round_up(setup.frame_bytes, kPayloadAlignment), kPayloadAlignment);
  return setup.layout(setup.readable ? fragment_bytes : std::min(fragment_bytes, kMaxFragmentBytes));
}

/// READs go by the connection for messages, whose end is what frees a subscriber's slots.
inline engine::verbs::RcTerms terms_for(Purpose purpose, const LinkSetup& setup,
                                        const engine::verbs::Port* memory = nullptr) {
  if (purpose == Purpose::messages) return {setup.ticket, 2048, true, memory};
  return {setup.ticket, setup.readable ? 8192U : 16384U};
}

inline std::unique_ptr<engine::ByteStream> connect_for(Purpose purpose, const LinkSetup& setup,
                                                       engine::Address to) {
  if (setup.calls) return std::move(setup.calls->streams.at(static_cast<std::size_t>(purpose)));
  return setup.unicast ? engine::verbs::connect_rc(setup.interface, to, terms_for(purpose, setup))
                       : engine::connect_tcp(setup.interface, to);
}

inline Path describe(const LinkSetup& setup, const Layout& layout, unsigned host_copies) {
  Path path = sockets::describe(setup, layout, host_copies + (setup.unicast ? 1 : 0));
  if (setup.unicast)
    path.why = std::string(path.staged ? "staged through pinned memory" : "copied") + rdma::kOverRc;
  return path;
}

}  // namespace framecast::mcast::tcp
