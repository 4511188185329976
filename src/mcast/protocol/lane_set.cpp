#include "mcast/protocol/lane_set.hpp"

namespace framecast::mcast {
namespace {

// A lossy subscriber's own lane is sent whole frames regardless of packet credit, so that a slow link pins no
// slot. A best-effort one may have this many bytes of them unacknowledged, or two frames.
constexpr std::size_t kLossyBytes = 2U << 20U;
constexpr std::uint32_t kMaxRingEntries = 65536;
constexpr std::size_t kMaxLatestInFlight = 256;
// In a window of one or two slots, every frame would otherwise be taken back before it could be READ.
constexpr Duration kReadGrace = std::chrono::milliseconds(50);
constexpr Duration kStaleLoan = std::chrono::seconds(1);

}  // namespace

LaneSet::LaneSet(const SenderConfig& config, Dispatcher& dispatcher, SenderPort& port)
    : config_(config),
      dispatcher_(dispatcher),
      port_(port),
      // Twice the window, as frames of the history may enter again before their first lane sequence numbers
      // are released.
      shared_(kEveryone, config.identity, config.layout, config.reliable ? 1 : 2 * config.welcome.slots,
              config.first_packet),
      afforded_at_(config.welcome.slots),
      borrowers_(config.reliable ? config.welcome.slots : 0) {}

bool LaneSet::own_cursor(Delivery delivery) const {
  return config_.reliable || delivery == Delivery::worker;
}

std::uint64_t LaneSet::lossy_depth(const Interest& interest) const {
  if (interest.delivery == Delivery::latest) return 1;
  const auto depth =
      std::max<std::size_t>(2, kLossyBytes / (config_.layout.header_bytes() + config_.layout.frame_bytes));
  // Frames that wait to be READ keep their slots.
  return config_.readable ? std::min<std::size_t>(depth, std::max(dispatcher_.slot_table().lossy_share(), 1U))
                          : depth;
}

void LaneSet::greet(PeerId id, const Hello& hello) {
  const Layout& layout = config_.layout;
  const bool lossy = is_lossy(hello.interest.delivery);
  std::unique_ptr<Lane> own;
  if (own_cursor(hello.interest.delivery)) {
    own = std::make_unique<Lane>(id, config_.identity, layout, config_.welcome.slots, config_.first_packet);
  }
  // A READ pins its slot for as long as the reader likes, so lossy subscribers get none.
  const bool reads = hello.can_read != 0 && config_.readable && !lossy;
  const std::uint32_t ring_entries = std::min(hello.ring_entries, kMaxRingEntries);
  const std::size_t packets =
      own && lossy ? lossy_depth(hello.interest) * layout.fragments(layout.frame_bytes) : ring_entries;
  if (own || !reads) {
    port_.route(id, hello.repair_port,
                packets * (layout.header_bytes() + std::min(layout.fragment_bytes, layout.frame_bytes)));
    if (hello.probe_port != 0) port_.use_segments(id, hello.probe_port);
  }
  Lane* lane = own ? own.get() : &shared_;
  Peer& peer =
      peers_.emplace(id, Peer{id, std::move(own), lane, hello.interest, ring_entries, reads}).first->second;
  if (config_.reliable && hello.interest.delivery == Delivery::latest) peer.fed_at.resize(kMaxLatestInFlight);
  newcomers_ = true;
}

// It starts with no credit, so no frame of its own goes out until it knows where it starts.
void LaneSet::admit(PeerId id, Reader& reader, Start& start, Time now) {
  Peer& peer = peers_.at(id);
  const SlotTable& slot_table = dispatcher_.slot_table();
  if (!peer.own) {
    const bool firm = !peer.lossy() || dispatcher_.retains();
    if (firm || !shared_cursor_)
      choose_cursor(firm ? Cursor::Kind::firm : Cursor::Kind::lossy, reader.first_ordinal, now);
    const std::uint64_t wanted = slot_table.head() - reader.first_ordinal;
    start.lane_sequence = shared_.head() - std::min(wanted, shared_.head() - shared_.floor());
    start.begun_below = shared_.next().lane_sequence + 1;
    if (!peer.lossy() && shared_.head() - start.lane_sequence <
                             wanted) {  // The lane no longer has all that the slot table has.
      start.sequence = start.lane_sequence < shared_.head()
                           ? std::max(start.sequence, shared_.frame(start.lane_sequence).info.sequence)
                           : dispatcher_.next_sequence();
    }
  }
  std::uint64_t owed = 0;
  for (std::uint64_t lane_sequence = start.lane_sequence;
       lane_sequence < std::min(start.begun_below, peer.lane->head()); ++lane_sequence) {
    owed += config_.layout.fragments(peer.lane->frame(lane_sequence).info.bytes);
  }
  peer.budget = {config_.repair_budget, owed};
  if (!peer.own && !peer.lossy() && start.lane_sequence < shared_.next().lane_sequence) {
    peer.catching_up = true;
    peer.history_below = shared_.next().lane_sequence;
  }
  start.packet = peer.lane->next_packet();
  peer.reader = &reader;
  peer.status = {start.lane_sequence, start.lane_sequence, start.packet};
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
  while (shared_.has_room() && shared_cursor_->next_ordinal() < slot_table.head())
    shared_.push(*shared_cursor_->take(now));
  if (fresh) shared_.pass_to(shared_.head());
}

Carrier::Standing LaneSet::standing(PeerId id) const {
  const Peer& peer = peers_.at(id);
  const std::uint64_t head = peer.lane->head();
  const std::uint64_t ordinal = peer.own ? Dispatcher::passed(*peer.reader) : shared_cursor_->next_ordinal();
  const std::uint64_t lacked = std::max(peer.status.received_below, peer.lane->oldest());
  // On the shared lane, what has yet to be sent is the fault only of those whose credit has run out.
  const Lane::Credit credit = peer.credit();
  const bool withholds =
      peer.own || credit.frame_limit <= peer.lane->next().lane_sequence || credit.packets <= 0;
  const std::uint64_t owed_below =
      std::max(withholds ? head : peer.lane->next().lane_sequence, peer.status.received_below);
  return {.lane_sequence = head,
          .ordinal = ordinal,
          .secured = lacked < head ? peer.lane->frame(lacked).ordinal : ordinal,
          .progress = peer.progress,
          .lag = owed_below - peer.status.received_below,
          .has_all = peer.status.received_below >= head,
          .awaited = peer.awaited(),
          .over_budget = peer.budget.overdrawn()};
}

void LaneSet::dismiss(PeerId id) {
  Peer& peer = peers_.at(id);
  peer.reader = nullptr;
  peer.repairs.clear();
}

void LaneSet::forget(PeerId id) {
  auto peer = peers_.extract(id);
  if (peer.empty() || !peer.mapped().own) return;
  Lane& lane = *draining_.emplace_back(std::move(peer.mapped().own));
  lane.raise_floor(lane.head());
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
         now - peer.fed_at[oldest % peer.fed_at.size()] < port_.clear_round_trip(peer.id) * 5 / 4;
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

// A lossy subscriber keeps a frame that it has yet to READ until the publisher needs the slot. A live one
// does not wait for that, if such frames take more than their share. Returns whether it took one back.
bool LaneSet::revoke_contested(Time now) {
  const SlotTable& slot_table = dispatcher_.slot_table();
  const bool live = dispatcher_.config().live;
  if (!slot_table.starved() && (!live || slot_table.free() > 0)) return false;
  const auto for_each_loan = [&](auto act) {
    for (auto& [id, peer] : peers_) {
      const std::uint64_t first = peer.lane->floor();
      for (std::uint64_t lane_sequence = first;
           peer.lossy() && lane_sequence < peer.lane->next().lane_sequence; ++lane_sequence)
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
  port_.revoke(victim->id, victim->lane->floor() + 1);
  victim->lane->raise_floor(victim->lane->floor() + 1);
  return true;
}

void LaneSet::tend_own(std::uint64_t finished_batches, Time now) {
  ++round_;
  afforded_ = 0;
  for (auto& [id, peer] : peers_) {
    if (!peer.own) continue;
    Lane& lane = *peer.own;
    // An outage can end even a reliable connection, with all that is on its way.
    const bool keeps = config_.lends() || !config_.reliable || !peer.lossy();
    lane.raise_floor(keeps ? std::min(lane.next().lane_sequence, peer.status.received_below)
                           : lane.next().lane_sequence);
    lane.release(dispatcher_.slot_table(), finished_batches);
    for (std::uint64_t lane_sequence = config_.lends() ? lane.next().lane_sequence : lane.oldest();
         peer.lossy() && lane_sequence < lane.head(); ++lane_sequence) {
      afforded_ += std::exchange(afforded_at_[lane.frame(lane_sequence).slot], round_) != round_ ? 1U : 0U;
    }
  }
  // They take turns to go first, so that each gets its part of the budget.
  auto entry = peers_.upper_bound(last_fed_);
  for (std::size_t count = peers_.size(); count > 0; --count, ++entry) {
    if (entry == peers_.end()) entry = peers_.begin();
    if (entry->second.own && entry->second.reader != nullptr) feed_own(entry->second, now);
  }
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
  for (auto& [id, peer] : peers_) {
    if (peer.own) continue;
    if (!peer.lossy()) {
      // Once it holds the whole window the stream waits anyway, and to go on would send it every frame twice.
      peer.catching_up = peer.catching_up && peer.status.room_limit() <= shared_.next().lane_sequence &&
                         peer.status.received_below + slot_table.size() > shared_.head();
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
    shared_.pass_to(shared_.head());
    shared_.raise_floor(std::min(pinned_from, shared_.head()));
    return;
  }

  // Guests are repaired from as much of the window as the publisher can spare.
  const std::uint64_t guest_share = slowest_guest == kNoSequence ? 0 : guest_slots(slot_table.size());
  const std::uint64_t share = std::max<std::uint64_t>({slot_table.lossy_share(), guest_share, 1});
  const std::uint64_t retained = slot_table.head() - dispatcher_.retained_from();
  const auto newest = [&](std::uint64_t count) { return shared_.head() - std::min(shared_.head(), count); };
  choose_cursor(lossless || dispatcher_.retains() ? Cursor::Kind::firm : Cursor::Kind::lossy,
                slot_table.head(), now);
  while (shared_.head() < fastest_lossy + share && shared_.has_room()) {
    const OutFrame* frame = shared_cursor_->take(now, loosest);
    if (frame == nullptr) break;
    shared_.push(*frame);
  }
  if (!lossless) shared_.pass_to(newest(std::max<std::uint64_t>(share, slot_table.history())));
  const std::uint64_t needed_from = std::min(pinned_from, newest(retained));
  const std::uint64_t wanted_from = std::min(std::max(slowest_lossy, newest(slot_table.lossy_share())),
                                             std::max(slowest_guest, newest(guest_share)));
  shared_.raise_floor(std::min({needed_from, wanted_from, shared_.next().lane_sequence}));
  if (shared_.floor() < needed_from && slot_table.contested(shared_.frame(shared_.floor()))) {
    shared_.raise_floor(shared_.floor() + 1);
  }
}

bool LaneSet::exchange(std::uint64_t finished_batches, Time now) {
  SlotTable& slot_table = dispatcher_.slot_table();
  tend_shared(now);
  shared_.release(slot_table, finished_batches);
  tend_own(finished_batches, now);
  const bool revoked = config_.lends() && revoke_contested(now);
  std::erase_if(draining_, [&](const std::unique_ptr<Lane>& lane) {
    lane->release(slot_table, finished_batches);
    return lane->empty();
  });
  // Heartbeats then come soon, and draw another Progress in place of one that was lost.
  for (auto& [id, peer] : peers_) {
    peer.unreleased =
        peer.reader != nullptr && peer.interest.role == Role::required && peer.reader->claim->frames() > 0;
  }
  return revoked;
}

bool LaneSet::drained() const {
  return draining_.empty() && shared_.empty() && std::ranges::all_of(peers_, [](const auto& peer) {
           return peer.second.status.received_below == kNoSequence;
         });
}

}  // namespace framecast::mcast
