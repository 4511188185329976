#include "mcast/protocol/lane_set.hpp"

#include "engine/fail.hpp"

namespace framecast::mcast {
namespace {

constexpr std::size_t kMaxLatestInFlight = 256;
// In a window of one or two slots, every frame would otherwise be taken back before it could be READ.
constexpr Duration kReadGrace = std::chrono::milliseconds(50);
// With the next heartbeat of the one that has not moved, this is still well within the limit of a join.
constexpr Duration kMoveLimit = std::chrono::milliseconds(500);
constexpr Duration kStaleLoan = std::chrono::seconds(1);

}  // namespace

LaneSet::LaneSet(const SenderConfig& config, Dispatcher& dispatcher, SenderPort& port)
    : Lanes(config, port),
      dispatcher_(dispatcher),
      afforded_at_(config.welcome.slots),
      borrowers_(config.reliable ? config.welcome.slots : 0) {
  if (config.hub != nullptr) config.hub->shared_feed = shared().feed();
}

bool LaneSet::own_cursor(Delivery delivery) const {
  return config().reliable || delivery == Delivery::worker;
}

std::uint64_t LaneSet::lossy_depth(const Interest& interest) const {
  const std::uint64_t depth = Lanes::lossy_depth(interest);
  // Frames that wait to be READ, or for their stripes, keep their slots.
  return config().readable || config().pins()
             ? std::min<std::uint64_t>(depth, std::max(dispatcher_.slot_table().lossy_share(), 1U))
             : depth;
}

// A lone subscriber gains nothing by a tree, which costs the publisher a copy.
void LaneSet::greet(PeerId id, const Hello& hello) {
  if (config().hub != nullptr &&
      (hello.stripes.count == 0 ||
       std::cmp_greater(hello.stripes.first + hello.stripes.count, config().layout.stripes)))
    engine::fail(ErrorCode::conflict, "the subscriber asks for stripes that the publisher lacks");
  const bool likes_tree = config().has_tree && (hello.features & feature::kTree) != 0 &&
                          hello.interest.delivery != Delivery::worker;
  const auto is_company = [&](const auto& entry) {
    const Peer& other = entry.second;
    return other.likes_tree && other.connected && other.interest.subscriber != hello.interest.subscriber;
  };
  const bool joins_tree = likes_tree && ((hello.features & feature::kTreeAtOnce) != 0 ||
                                         std::ranges::any_of(peers(), is_company));
  Peer& peer = add_peer(id, hello, own_cursor(hello.interest.delivery) && !joins_tree);
  peer.likes_tree = likes_tree;
  if (config().reliable && peer.own && hello.interest.delivery == Delivery::latest)
    peer.fed_at.resize(kMaxLatestInFlight);
  if (config().hub == nullptr) return;
  peer.striped =
      std::make_shared<StripedPeer>(hello.interest, peer.own ? peer.own->feed() : nullptr, hello.stripes);
  config().hub->add(id, peer.striped);
}

// A lead admits a subscriber once every stripe's packets have reached it.
bool LaneSet::may_admit(PeerId id) {
  Peer& peer = peers().at(id);
  if (peer.branch && peer.branch->held) return false;
  if (!peer.striped) return true;
  if (const std::optional<StripePorts> ports = peer.told_ports ? std::nullopt : config().hub->ports()) {
    MessageBuffer buffer;
    peer.told_ports = port().tell(id, encode(config().identity, id, *ports, buffer));
  }
  return std::ranges::all_of(peer.striped->reports, [](const auto& report) { return report.heard.load(); });
}

void LaneSet::admit(PeerId id, Reader& reader, Start& start, Time now) {
  Peer& peer = peers().at(id);
  const SlotTable& slot_table = dispatcher_.slot_table();
  dispatcher_.set_sender(reader, peer.branch ? static_cast<const void*>(peer.lane) : this);
  if (!peer.own) {
    const bool firm = !peer.lossy() || dispatcher_.retains();
    if (firm || !shared_cursor_)
      choose_cursor(firm ? Cursor::Kind::firm : Cursor::Kind::lossy, reader.first_ordinal, now);
    const std::uint64_t wanted = slot_table.head() - reader.first_ordinal;
    start.lane_sequence = shared().head() - std::min(wanted, shared().head() - shared().floor());
    if (!peer.lossy() && shared().head() - start.lane_sequence <
                             wanted) {  // The lane no longer has all that the slot table has.
      start.sequence = start.lane_sequence < shared().head()
                           ? std::max(start.sequence, shared().frame(start.lane_sequence).info.sequence)
                           : dispatcher_.next_sequence();
    }
  }
  start_peer(peer, reader, start);
  if (!peer.striped) return;
  show_stripes();
  peer.striped->start = start.lane_sequence;
  config().hub->wake_stripes();
}

// A fresh cursor starts no later than the ordinal `first`.
void LaneSet::choose_cursor(Cursor::Kind kind, std::uint64_t first, Time now) {
  SlotTable& slot_table = dispatcher_.slot_table();
  const bool fresh = !shared_cursor_;
  if (fresh || shared_cursor_->kind() != kind) {
    const std::uint64_t from =
        fresh ? std::min(first, dispatcher_.retained_from()) : shared_cursor_->next_ordinal();
    shared_cursor_ = std::make_unique<Cursor>(slot_table, kind, slot_table.unbroken_from(from), true);
  }
  if (kind != Cursor::Kind::firm) return;
  while (shared().has_room() && shared_cursor_->next_ordinal() < slot_table.head())
    shared().push(*shared_cursor_->take(now));
  if (fresh) shared().pass_to(shared().head());
}

Carrier::Standing LaneSet::standing(PeerId id) const {
  const Peer& peer = peers().at(id);
  const std::uint64_t head = peer.lane->head();
  const std::uint64_t ordinal = peer.own ? Dispatcher::passed(*peer.reader) : shared_cursor_->next_ordinal();
  const std::uint64_t lacked = std::max(peer.status.received_below, peer.lane->oldest());
  const std::uint64_t sent = peer.lane->sent_below();
  Standing standing{.lane_sequence = head,
                    .ordinal = ordinal,
                    .secured = lacked < head ? peer.lane->frame(lacked).ordinal : ordinal,
                    .progress = peer.progress,
                    .has_all = peer.status.received_below >= head,
                    .over_budget = peer.budget.overdrawn()};
  bool stripes_wait = false;
  for (const StripedPeer::Report& report :
       peer.striped ? std::span(peer.striped->reports) : std::span<StripedPeer::Report>()) {
    stripes_wait = stripes_wait || report.awaited;
    standing.progress += report.progress;
    standing.over_budget = std::max(standing.over_budget, report.over_budget.load());
  }
  // What has yet to be sent is the fault only of those whose credit has run out. While stripes lag, the
  // lead's own credit shows nothing, as every subscriber's slots fill with headers.
  const bool stripes_lag = sent < peer.lane->next().lane_sequence;
  const Lane::Credit credit = peer.credit();
  const bool withholds =
      peer.own || (stripes_lag ? stripes_wait : credit.frame_limit <= sent || credit.packets <= 0);
  standing.lag = std::max(withholds ? head : sent, peer.status.received_below) - peer.status.received_below;
  standing.awaited = stripes_lag ? stripes_wait || peer.status.received_below < sent : peer.awaited();
  return standing;
}

void LaneSet::dismiss(PeerId id) {
  part_stripes(peers().at(id));
  Lanes::dismiss(id);
}

void LaneSet::forget(PeerId id) {
  if (const auto peer = peers().find(id); peer != peers().end()) part_stripes(peer->second);
  Lanes::forget(id);
}

void LaneSet::part_stripes(const Peer& peer) {
  if (!peer.striped || peer.striped->dismissed.exchange(true)) return;
  config().hub->remove(peer.id);
  config().hub->wake_stripes();
}

void LaneSet::show_stripes() {
  if (config().hub == nullptr) return;
  bool news = shared().show();
  for (auto& [id, peer] : peers()) news = (peer.own && peer.own->show()) || news;
  for (const std::unique_ptr<Lane>& lane : draining()) news = lane->show() || news;
  if (news) config().hub->wake_stripes();
}

// Lossy subscribers' own lanes share one budget of slots. A frame that one of them has costs the others
// nothing.
bool LaneSet::afford(SlotId slot) {
  if (afforded_at_[slot] == round_) return true;
  if (afforded_ >= std::max(dispatcher_.slot_table().lossy_share(), 1U)) return false;
  afforded_at_[slot] = round_;
  ++afforded_;
  return true;
}

// Whether all that a `latest` reader lacks is merely on its way, so that another frame would wait behind
// none.
bool LaneSet::link_is_idle(const Peer& peer, Time now) const {
  const Lane& lane = *peer.own;
  const std::uint64_t oldest = peer.status.received_below;
  if (lane.head() >= std::min(peer.status.frame_limit, oldest + peer.fed_at.size()) ||
      lane.next().lane_sequence < lane.head())
    return false;
  return peer.reader->cursor->peek(now, peer.reader->freshness()) != nullptr &&
         now - peer.fed_at[oldest % peer.fed_at.size()] < port().clear_round_trip(peer.id) * 5 / 4;
}

void LaneSet::feed_own(Peer& peer, Time now) {
  Lane& lane = *peer.own;
  Reader& reader = *peer.reader;
  const Status& status = peer.status;
  const std::uint64_t limit =
      peer.lossy() ? std::min(status.room_limit(), status.received_below + lossy_depth(peer.interest))
                   : kNoSequence;
  while (lane.has_room() && (lane.head() < limit || (!peer.fed_at.empty() && link_is_idle(peer, now)))) {
    const OutFrame* frame = peer.lossy() ? reader.cursor->peek(now, reader.freshness()) : nullptr;
    if (frame != nullptr && !afford(frame->slot)) return;
    frame = Dispatcher::take(reader, now);
    if (frame == nullptr) return;
    if (!peer.fed_at.empty()) peer.fed_at[lane.head() % peer.fed_at.size()] = now;
    lane.push(*frame);
    last_fed_ = peer.lossy() ? peer.id : last_fed_;
  }
}

// A lossy subscriber keeps a frame that it has yet to READ, or to get by stripes, until the publisher needs
// the slot. A live one does not wait for that, if such frames take more than their share. Returns whether it
// took one back.
bool LaneSet::revoke_contested(Time now) {
  const SlotTable& slot_table = dispatcher_.slot_table();
  const bool live = dispatcher_.config().live;
  if (!slot_table.starved() && (!live || slot_table.free() > 0)) return false;
  const auto for_each_loan = [&](auto act) {
    for (auto& [id, peer] : peers()) {
      const std::uint64_t first = peer.lane->floor();
      for (std::uint64_t lane_sequence = first;
           peer.own && peer.lossy() && lane_sequence < peer.lane->next().lane_sequence; ++lane_sequence)
        act(peer, peer.lane->frame(lane_sequence), lane_sequence == first);
    }
  };
  for_each_loan([&](Peer&, const OutFrame& frame, bool) { ++borrowers_[frame.slot]; });
  // The newest goes first, so that some READ finishes, unless a reader has stopped.
  Peer* victim = nullptr;
  Time victims_time{};
  for_each_loan([&](Peer& peer, const OutFrame& frame, bool first) {
    const Duration age = now - frame.published_at;
    const Time time = age > kStaleLoan ? kNever : frame.published_at;
    if (first && (live || age >= kReadGrace) && time >= victims_time &&
        slot_table.contested(frame, borrowers_[frame.slot])) {
      victim = &peer;
      victims_time = time;
    }
  });
  std::uint32_t lent = 0;
  for_each_loan([&](Peer&, const OutFrame& frame, bool) {
    const int borrowers = std::exchange(borrowers_[frame.slot], 0);
    lent += borrowers > 0 && slot_table.contested(frame, borrowers) ? 1U : 0U;
  });
  const bool within_share = lent <= slot_table.lossy_share() && lent + slot_table.kept() < slot_table.size();
  if (victim == nullptr || (!slot_table.starved() && within_share)) return false;
  port().revoke(victim->id, victim->lane->floor() + 1);
  victim->lane->raise_floor(victim->lane->floor() + 1);
  return true;
}

void LaneSet::tend_own(std::uint64_t finished_batches, Time now) {
  ++round_;
  afforded_ = 0;
  for (auto& [id, peer] : peers()) {
    if (!peer.own) continue;
    Lane& lane = *peer.own;
    // An outage can end even a reliable connection, with all that is on its way.
    const bool keeps = config().pins() || !config().reliable || !peer.lossy();
    lane.raise_floor(keeps ? std::min(lane.next().lane_sequence, peer.status.received_below)
                           : lane.next().lane_sequence);
    lane.release(dispatcher_.slot_table(), finished_batches);
    for (std::uint64_t lane_sequence = config().pins() ? lane.next().lane_sequence : lane.oldest();
         peer.lossy() && lane_sequence < lane.head(); ++lane_sequence) {
      afforded_ += std::exchange(afforded_at_[lane.frame(lane_sequence).slot], round_) != round_ ? 1U : 0U;
    }
  }
  // They take turns to go first, so that each gets its part of the budget.
  auto entry = peers().upper_bound(last_fed_);
  for (std::size_t count = peers().size(); count > 0; --count, ++entry) {
    if (entry == peers().end()) entry = peers().begin();
    if (entry->second.own && entry->second.reader != nullptr) feed_own(entry->second, now);
  }
}

// The one that came alone moves before the next is admitted. Otherwise a publisher that has waited for both
// would start during the move, and send that one its first frames twice.
void LaneSet::gather_tree(Time now) {
  const auto came_alone = [](const auto& entry) {
    const Peer& peer = entry.second;
    return peer.own && peer.likes_tree && peer.connected &&
           (peer.reader == nullptr || !peer.reader->superseded);
  };
  const auto first = std::ranges::find_if(peers(), came_alone);
  Peer* lone = first != peers().end() ? &first->second : nullptr;
  for (auto& [id, peer] : peers()) {
    if (!peer.branch || !peer.connected) continue;
    Branch& branch = *peer.branch;
    const bool beside_lone = lone != nullptr && lone->interest.subscriber != peer.interest.subscriber;
    branch.greeted_at = std::min(branch.greeted_at, now);
    branch.held = beside_lone && now < branch.greeted_at + kMoveLimit;
    if (!beside_lone || lone->invited || lone->reader == nullptr) continue;
    MessageBuffer buffer;
    lone->invited = port().tell(lone->id, encode(config().identity, lone->id, ChangeLane{1}, buffer));
  }
}

void LaneSet::tend_tree() {
  bool news = false;
  for (auto& [id, peer] : peers()) {
    if (peer.reader == nullptr || !peer.branch) continue;
    peer.reader->forwarder =
        peer.striped ? peer.striped->reports.front().forwarder.load() : peer.branch->forwarder;
    if (!peer.striped || peer.striped->outrun == peer.branch->outrun) continue;
    peer.striped->outrun = peer.branch->outrun;
    news = true;
  }
  if (news) config().hub->wake_stripes();
}

// With a lossless subscriber the lane takes every frame. Without one, the fastest lossy subscriber sets the
// pace, and frames that find the lane full are passed over.
void LaneSet::tend_shared(Time now) {
  const SlotTable& slot_table = dispatcher_.slot_table();
  std::uint64_t pinned_from = kNoSequence;
  std::uint64_t slowest_lossy = kNoSequence;
  std::uint64_t slowest_guest = kNoSequence;
  std::uint64_t fastest_lossy = 0;
  Freshness loosest;
  bool lossless = false;
  for (auto& [id, peer] : peers()) {
    if (peer.own) continue;
    if (!peer.lossy()) {
      // Once it holds the whole window the stream waits anyway, and to go on would send it every frame twice.
      peer.catching_up = peer.catching_up && peer.status.room_limit() <= shared().next().lane_sequence &&
                         peer.status.received_below + slot_table.size() > shared().head();
      pinned_from = std::min(pinned_from, peer.status.received_below);
      lossless = lossless || peer.reader != nullptr;
    } else if (peer.reader != nullptr) {
      slowest_lossy = std::min(slowest_lossy, peer.status.received_below);
      fastest_lossy = std::max(fastest_lossy, peer.status.received_below);
      if (peer.guest()) slowest_guest = std::min(slowest_guest, peer.status.received_below);
      loosest.max_age = std::max(loosest.max_age, peer.reader->freshness().max_age);
    }
  }
  if (!lossless && slowest_lossy == kNoSequence) {
    shared_cursor_.reset();
    shared().pass_to(shared().head());
    shared().raise_floor(std::min(pinned_from, shared().head()));
    return;
  }

  // Guests are repaired from as much of the window as the publisher can spare.
  const std::uint64_t guest_share = slowest_guest == kNoSequence ? 0 : guest_slots(slot_table.size());
  const std::uint64_t share = std::max<std::uint64_t>({slot_table.lossy_share(), guest_share, 1});
  const std::uint64_t retained = slot_table.head() - dispatcher_.retained_from();
  const auto newest = [&](std::uint64_t count) { return shared().head() - std::min(shared().head(), count); };
  choose_cursor(lossless || dispatcher_.retains() ? Cursor::Kind::firm : Cursor::Kind::lossy,
                slot_table.head(), now);
  while (shared().head() < fastest_lossy + share && shared().has_room()) {
    const OutFrame* frame = shared_cursor_->take(now, loosest);
    if (frame == nullptr) break;
    shared().push(*frame);
  }
  if (!lossless) shared().pass_to(newest(std::max<std::uint64_t>(share, slot_table.history())));
  const std::uint64_t needed_from = std::min(pinned_from, newest(retained));
  // In stripes, a payload may pass a lossy subscriber before it has found the frame a block. So even a window
  // with no slot to spare keeps its frame for repair, until the publisher asks for the slot.
  const bool lingers = config().layout.stripes > 0 && slot_table.lossy_share() == 0;
  const std::uint64_t wanted_from =
      std::min(std::max(slowest_lossy, newest(lingers ? 1 : slot_table.lossy_share())),
               std::max(slowest_guest, newest(guest_share)));
  shared().raise_floor(std::min({needed_from, wanted_from, shared().next().lane_sequence}));
  if (shared().floor() < needed_from && (!lingers || slot_table.starved()) &&
      slot_table.contested(shared().frame(shared().floor()))) {
    shared().raise_floor(shared().floor() + 1);
  }
}

bool LaneSet::exchange(std::uint64_t finished_batches, Time now) {
  SlotTable& slot_table = dispatcher_.slot_table();
  tend_shared(now);
  shared().release(slot_table, finished_batches);
  tend_own(finished_batches, now);
  if (config().has_tree) gather_tree(now);
  if (config().has_tree) tend_tree();
  const bool revoked = config().pins() && revoke_contested(now);
  std::erase_if(draining(), [&](const std::unique_ptr<Lane>& lane) {
    lane->release(slot_table, finished_batches);
    return lane->empty();
  });
  // Heartbeats then come soon, and draw another Progress in place of one that was lost.
  for (auto& [id, peer] : peers()) {
    peer.unreleased =
        peer.reader != nullptr && peer.interest.role == Role::required && peer.reader->claim->frames() > 0;
  }
  show_stripes();
  return revoked;
}

}  // namespace framecast::mcast
