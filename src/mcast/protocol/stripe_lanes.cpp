#include "mcast/protocol/stripe_lanes.hpp"

#include "engine/fail.hpp"

namespace framecast::mcast {
namespace {

// To store a value that is there already would take its cache line from the lead.
template <class Value>
void update(std::atomic<Value>& shared, Value value) {
  if (shared.load(std::memory_order_relaxed) != value) shared.store(value, std::memory_order_relaxed);
}

}  // namespace

StripeLanes::StripeLanes(const SenderConfig& config, SenderPort& port)
    : Lanes(config, port), hub_(*config.hub), stripe_(config.stripe.value_or(Stripe()).number) {
  attach(shared(), hub_.shared_feed);
}

StripeLanes::~StripeLanes() {
  for (const auto& [lane, feed] : feeds_) feed->detach(stripe_);
}

void StripeLanes::attach(Lane& lane, std::shared_ptr<LaneFeed> feed) {
  lane.follow_from(feed->attach(stripe_));
  feeds_.emplace(&lane, std::move(feed));
}

void StripeLanes::follow(Lane& lane, const LaneFeed& feed) const {
  const LaneFeed::Marks marks = feed.marks();
  const Stripe stripe = config().stripe.value_or(Stripe());
  while (lane.head() < marks.head) {
    const ConstBytes payload = feed.payload(lane.head());
    const Stripe::Part part = stripe.part_of(static_cast<std::uint32_t>(payload.size()));
    lane.push({{.bytes = part.bytes}, payload.data() + part.offset});
  }
  lane.pass_to(marks.passed);
  lane.raise_floor(marks.floor);
}

// Its hello gives its id at the lead in place of its member id.
void StripeLanes::greet(PeerId id, const Hello& hello) {
  std::shared_ptr<StripedPeer> known = hub_.find(hello.interest.subscriber);
  if (!known || !known->stripes.has(stripe_) || known->report_of(stripe_).heard)
    engine::fail(ErrorCode::conflict, "the publisher does not expect it on this stripe");
  if (std::ranges::count(peers(), known, [](const auto& entry) { return entry.second.striped; }) > 0)
    engine::fail(ErrorCode::conflict, "it has called this stripe twice");
  Hello agreed = hello;
  agreed.interest = known->interest;
  Peer& peer = add_peer(id, agreed, known->own_feed != nullptr);
  if (peer.own) attach(*peer.own, known->own_feed);
  peer.striped = std::move(known);
}

bool StripeLanes::may_admit(PeerId id) {
  StripedPeer& known = *peers().at(id).striped;
  if (!known.report_of(stripe_).heard.exchange(true)) hub_.wake_lead();
  return known.start != kNoSequence;
}

// It may start at a frame that the lead has yet to show. A lossy one's first frames may be gone already.
void StripeLanes::admit(PeerId id, Reader& reader, Start& start, Time /*now*/) {
  Peer& peer = peers().at(id);
  follow(*peer.lane, *feeds_.at(peer.lane));
  start.lane_sequence = std::max(peer.striped->start.load(), peer.lane->floor());
  start_peer(peer, reader, start);
}

bool StripeLanes::unwanted(PeerId id) const {
  const auto peer = peers().find(id);
  return peer != peers().end() && peer->second.striped->dismissed;
}

void StripeLanes::forget(PeerId id) {
  // The lead waits for it from now on, until it has joined again or has stalled.
  if (const auto peer = peers().find(id); peer != peers().end())
    peer->second.striped->report_of(stripe_).awaited = true;
  Lanes::forget(id);
}

bool StripeLanes::exchange(std::uint64_t finished_batches, Time /*now*/) {
  bool members = false;
  for (auto& [id, peer] : peers()) {
    if (peer.own) follow(*peer.own, *feeds_.at(peer.own.get()));
    members = members || (!peer.own && peer.striped->start != kNoSequence);
    // A stripe has room only for frames whose headers have come, so it need have none for the next.
    peer.catching_up = peer.catching_up && peer.status.room_limit() < shared().next().lane_sequence &&
                       peer.status.received_below + config().welcome.slots > shared().head();
    if (peer.branch) peer.branch->outrun = peer.striped->outrun;
  }
  follow(shared(), *hub_.shared_feed);
  if (!members) shared().pass_to(shared().head());
  for (const auto& [id, peer] : peers()) {
    if (peer.reader == nullptr) continue;
    StripedPeer::Report& report = peer.striped->report_of(stripe_);
    update(report.awaited, peer.awaited());
    update(report.progress, peer.progress);
    update(report.over_budget, peer.budget.overdrawn());
    if (peer.branch) update(report.forwarder, peer.branch->forwarder);
  }

  bool released = false;
  for (const auto& [lane, feed] : feeds_) {
    lane->release(finished_batches);
    released = feed->report(stripe_, lane->next().lane_sequence, lane->oldest()) || released;
  }
  std::erase_if(draining(), [&](const std::unique_ptr<Lane>& lane) {
    if (!lane->empty()) return false;
    feeds_.extract(lane.get()).mapped()->detach(stripe_);
    return released = true;
  });
  if (released) hub_.wake_lead();
  return false;
}

}  // namespace framecast::mcast
