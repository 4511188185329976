#include "mcast/protocol/lanes.hpp"

namespace framecast::mcast {
namespace {

// A lossy subscriber's own lane is sent whole frames regardless of packet credit, so that a slow link pins no
// slot. A best-effort one may have this many bytes of them unacknowledged, or two frames.
constexpr std::size_t kLossyBytes = 2U << 20U;
constexpr std::uint32_t kMaxRingEntries = 65536;

}  // namespace

Lanes::Lanes(const SenderConfig& config, SenderPort& port)
    : config_(config),
      port_(port),
      // Twice the window, as frames of the history may enter again before their first lane sequence numbers
      // are released.
      shared_(kEveryone, config.identity, config.layout,
              config.reliable && !config.has_tree ? 1 : 2 * config.welcome.slots, config.first_packet) {}

std::uint64_t Lanes::lossy_depth(const Interest& interest) const {
  if (interest.delivery == Delivery::latest) return 1;
  return std::max<std::size_t>(2, kLossyBytes / (config_.layout.header_bytes() + config_.layout.frame_bytes));
}

Peer& Lanes::add_peer(PeerId id, const Hello& hello, bool own_lane) {
  const Layout& layout = config_.layout;
  const bool lossy = is_lossy(hello.interest.delivery);
  std::unique_ptr<Lane> own;
  if (own_lane)
    own = std::make_unique<Lane>(id, config_.identity, layout, config_.welcome.slots, config_.first_packet);
  // A READ pins its slot for as long as the reader likes, so lossy subscribers get none.
  const bool reads = hello.can_read != 0 && config_.readable && !lossy;
  const std::uint32_t ring_entries = std::min(hello.ring_entries, kMaxRingEntries);
  const std::size_t packets =
      own && lossy ? lossy_depth(hello.interest) * layout.fragments(layout.frame_bytes) : ring_entries;
  if (own || !reads) {
    const std::size_t in_frame = layout.fragments(layout.frame_bytes) * layout.header_bytes() +
                                 padded(layout.carried(layout.frame_bytes));
    port_.route(id, hello.repair_port,
                std::min(packets * (layout.header_bytes() + layout.largest_payload()),
                         hello.interest.slots * in_frame));
    if (hello.probe_port != 0) port_.use_segments(id, hello.probe_port);
  }
  Lane* lane = own ? own.get() : &shared_;
  newcomers_ = true;
  Peer& peer =
      peers_.emplace(id, Peer{id, std::move(own), lane, hello.interest, ring_entries, reads}).first->second;
  if (config_.reliable && !own_lane) peer.branch = std::make_unique<Branch>();
  return peer;
}

// It starts with no credit, so no frame of its own goes out until it knows where it starts.
void Lanes::start_peer(Peer& peer, Reader& reader, Start& start) const {
  const Lane& lane = *peer.lane;
  if (!peer.own) start.begun_below = lane.next().lane_sequence + 1;
  std::uint64_t owed = 0;
  for (std::uint64_t lane_sequence = start.lane_sequence;
       lane_sequence < std::min(start.begun_below, lane.head()); ++lane_sequence) {
    owed += config_.layout.fragments(lane.frame(lane_sequence).info.bytes);
  }
  peer.budget = {config_.repair_budget, owed};
  if (!peer.own && !peer.lossy() && start.lane_sequence < lane.next().lane_sequence) {
    peer.catching_up = true;
    peer.history_below = lane.next().lane_sequence;
  }
  start.packet = lane.next_packet();
  if (peer.branch) peer.branch->next_packet = start.packet;
  peer.reader = &reader;
  peer.status = {start.lane_sequence, start.lane_sequence, start.packet};
}

void Lanes::dismiss(PeerId id) {
  Peer& peer = peers_.at(id);
  peer.reader = nullptr;
  peer.repairs.clear();
}

void Lanes::forget(PeerId id) {
  auto peer = peers_.extract(id);
  if (peer.empty() || !peer.mapped().own) return;
  Lane& lane = *draining_.emplace_back(std::move(peer.mapped().own));
  lane.raise_floor(lane.head());
}

bool Lanes::drained() const {
  return draining_.empty() && shared_.empty() && std::ranges::all_of(peers_, [](const auto& peer) {
           return peer.second.status.received_below == kNoSequence;
         });
}

}  // namespace framecast::mcast
