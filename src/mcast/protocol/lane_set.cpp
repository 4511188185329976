#include "mcast/protocol/lane_set.hpp"

namespace framecast::mcast {
namespace {

// A lossy subscriber's own lane is sent whole frames regardless of packet credit, so that a slow link pins no
// slot. A best-effort one may have this many bytes of them unacknowledged, or two frames.
constexpr std::size_t kLossyBytes = 2U << 20U;
constexpr std::uint32_t kMostRingEntries = 65536;
constexpr std::size_t kMostLatestInFlight = 256;
// In a window of one or two slots, every frame would otherwise be taken back before it could be READ.
constexpr Duration kReadGrace = std::chrono::milliseconds(50);
constexpr Duration kStaleLoan = std::chrono::seconds(1);

}  // namespace

LaneSet::LaneSet(const SenderConfig& config, Dispatcher& dispatcher, SenderPort& port)
    : config_(config),
      dispatcher_(dispatcher),
      port_(port),
      // Twice the window, as frames of the history may enter again before their first turns are released.
      shared_(kEveryone, config.identity, config.layout, config.reliable ? 1 : 2 * config.welcome.slots,
              config.first_packet),
      afforded_at_(config.welcome.slots),
      borrowers_(config.reliable ? config.welcome.slots : 0) {}

bool LaneSet::own_tap(Delivery delivery) const {
  return config_.reliable || delivery == Delivery::worker;
}

std::uint64_t LaneSet::lossy_depth(const Interest& interest) const {
  if (interest.delivery == Delivery::latest) return 1;
  const auto depth =
      std::max<std::size_t>(2, kLossyBytes / (config_.layout.header_bytes() + config_.layout.frame_bytes));
  // Frames that wait to be READ keep their slots.
  return config_.readable ? std::min<std::size_t>(depth, std::max(dispatcher_.shelf().lossy_share(), 1U))
                          : depth;
}

void LaneSet::greet(PeerId id, const Hello& hello) {
  const Layout& layout = config_.layout;
  const bool lossy = is_lossy(hello.interest.delivery);
  std::unique_ptr<Lane> own;
  if (own_tap(hello.interest.delivery)) {
    own = std::make_unique<Lane>(id, config_.identity, layout, config_.welcome.slots, config_.first_packet);
  }
  // A READ pins its slot for as long as the reader likes, so lossy subscribers get none.
  const bool reads = hello.can_read != 0 && config_.readable && !lossy;
  const std::uint32_t ring_entries = std::min(hello.ring_entries, kMostRingEntries);
  const std::size_t packets =
      own && lossy ? lossy_depth(hello.interest) * layout.fragments(layout.frame_bytes) : ring_entries;
  if (own || !reads) {
    port_.route(id, hello.repair_port,
                packets * (layout.header_bytes() + std::min(layout.fragment_bytes, layout.frame_bytes)));
  }
  Lane* lane = own ? own.get() : &shared_;
  Seat& seat =
      seats_.emplace(id, Seat{id, std::move(own), lane, hello.interest, ring_entries, reads}).first->second;
  if (config_.reliable && hello.interest.delivery == Delivery::latest)
    seat.fed_at.resize(kMostLatestInFlight);
  newcomers_ = true;
}

// It starts with no credit, so no frame of its own goes out until it knows where it starts.
void LaneSet::seat(PeerId id, Reader& reader, Start& start, Time now) {
  Seat& seat = seats_.at(id);
  const Shelf& shelf = dispatcher_.shelf();
  if (!seat.own) {
    const bool firm = !seat.lossy() || dispatcher_.retains();
    if (firm || !shared_tap_)
      choose_tap(firm ? Tap::Kind::firm : Tap::Kind::lossy, reader.first_ordinal, now);
    const std::uint64_t wanted = shelf.head() - reader.first_ordinal;
    start.turn = shared_.head() - std::min(wanted, shared_.head() - shared_.floor());
    start.begun_below = shared_.next().turn + 1;
    if (!seat.lossy() &&
        shared_.head() - start.turn < wanted) {  // The lane no longer has all that the shelf has.
      start.sequence = start.turn < shared_.head()
                           ? std::max(start.sequence, shared_.frame(start.turn).info.sequence)
                           : dispatcher_.next_sequence();
    }
  }
  std::uint64_t owed = 0;
  for (std::uint64_t turn = start.turn; turn < std::min(start.begun_below, seat.lane->head()); ++turn) {
    owed += config_.layout.fragments(seat.lane->frame(turn).info.bytes);
  }
  seat.budget = {config_.repair_budget, owed};
  if (!seat.own && !seat.lossy() && start.turn < shared_.next().turn) {
    seat.catching_up = true;
    seat.history_below = shared_.next().turn;
  }
  start.packet = seat.lane->next_packet();
  seat.reader = &reader;
  seat.status = {start.turn, start.turn, start.packet};
}

// A fresh tap starts no later than the ordinal `first`.
void LaneSet::choose_tap(Tap::Kind kind, std::uint64_t first, Time now) {
  Shelf& shelf = dispatcher_.shelf();
  const bool fresh = !shared_tap_;
  if (fresh || shared_tap_->kind() != kind) {
    const std::uint64_t from = fresh ? std::min(first, dispatcher_.retained_from()) : shared_tap_->cursor();
    shared_tap_ = std::make_unique<Tap>(shelf, kind, shelf.unbroken_from(from), true);
  }
  if (kind != Tap::Kind::firm) return;
  while (shared_.has_room() && shared_tap_->cursor() < shelf.head()) shared_.push(*shared_tap_->take(now));
  if (fresh) shared_.pass_to(shared_.head());
}

Carrier::Standing LaneSet::standing(PeerId id) const {
  const Seat& seat = seats_.at(id);
  const std::uint64_t head = seat.lane->head();
  const std::uint64_t ordinal = seat.own ? Dispatcher::passed(*seat.reader) : shared_tap_->cursor();
  const std::uint64_t lacked = std::max(seat.status.received_below, seat.lane->oldest());
  // On the shared lane, what has yet to be sent is the fault only of those whose credit has run out.
  const Lane::Credit credit = seat.credit();
  const bool withholds = seat.own || credit.turn_limit <= seat.lane->next().turn || credit.packets <= 0;
  const std::uint64_t owed_below =
      std::max(withholds ? head : seat.lane->next().turn, seat.status.received_below);
  return {.turn = head,
          .ordinal = ordinal,
          .secured = lacked < head ? seat.lane->frame(lacked).ordinal : ordinal,
          .progress = seat.progress,
          .lag = owed_below - seat.status.received_below,
          .has_all = seat.status.received_below >= head,
          .awaited = seat.awaited(),
          .over_budget = seat.budget.overdrawn()};
}

void LaneSet::unseat(PeerId id) {
  Seat& seat = seats_.at(id);
  seat.reader = nullptr;
  seat.repairs.clear();
}

void LaneSet::forget(PeerId id) {
  auto seat = seats_.extract(id);
  if (seat.empty() || !seat.mapped().own) return;
  Lane& lane = *draining_.emplace_back(std::move(seat.mapped().own));
  lane.raise_floor(lane.head());
}

// Lossy subscribers' own lanes share one budget of slots. A frame that one of them has costs the others
// nothing.
bool LaneSet::afford(SlotId slot) {
  if (afforded_at_[slot] == round_) return true;
  if (afforded_ >= std::max(dispatcher_.shelf().lossy_share(), 1U)) return false;
  afforded_at_[slot] = round_;
  ++afforded_;
  return true;
}

// Whether all that a `latest` reader lacks is merely on its way, so that another frame would wait behind
// none.
bool LaneSet::link_is_idle(const Seat& seat, Time now) const {
  const Lane& lane = *seat.own;
  const std::uint64_t oldest = seat.status.received_below;
  if (lane.head() >= std::min(seat.status.turn_limit, oldest + seat.fed_at.size()) ||
      lane.next().turn < lane.head())
    return false;
  return seat.reader->tap->peek(now, seat.reader->deadline()) != nullptr &&
         now - seat.fed_at[oldest % seat.fed_at.size()] < port_.clear_round_trip(seat.id) * 5 / 4;
}

void LaneSet::feed_own(Seat& seat, Time now) {
  Lane& lane = *seat.own;
  Reader& reader = *seat.reader;
  const Status& status = seat.status;
  const std::uint64_t limit =
      seat.lossy() ? std::min(status.turn_limit, status.received_below + lossy_depth(seat.interest))
                   : kNoSequence;
  while (lane.has_room() && (lane.head() < limit || (!seat.fed_at.empty() && link_is_idle(seat, now)))) {
    const OutFrame* frame = seat.lossy() ? reader.tap->peek(now, reader.deadline()) : nullptr;
    if (frame != nullptr && !afford(frame->slot)) return;
    frame = Dispatcher::take(reader, now);
    if (frame == nullptr) return;
    if (!seat.fed_at.empty()) seat.fed_at[lane.head() % seat.fed_at.size()] = now;
    lane.push(*frame);
    last_fed_ = seat.lossy() ? seat.id : last_fed_;
  }
}

// A lossy subscriber keeps a frame that it has yet to READ until the publisher needs the slot. A live one
// does not wait for that, if such frames take more than their share. Returns whether it took one back.
bool LaneSet::revoke_contested(Time now) {
  const Shelf& shelf = dispatcher_.shelf();
  const bool live = dispatcher_.config().live;
  if (!shelf.starved() && (!live || shelf.free() > 0)) return false;
  const auto for_each_loan = [&](auto act) {
    for (auto& [id, seat] : seats_) {
      const std::uint64_t first = seat.lane->floor();
      for (std::uint64_t turn = first; seat.lossy() && turn < seat.lane->next().turn; ++turn)
        act(seat, seat.lane->frame(turn), turn == first);
    }
  };
  for_each_loan([&](Seat&, const OutFrame& frame, bool) { ++borrowers_[frame.slot]; });
  // The newest goes first, so that some READ finishes, unless a reader has stopped.
  Seat* victim = nullptr;
  Time victims_time{};
  for_each_loan([&](Seat& seat, const OutFrame& frame, bool first) {
    const Duration age = now - frame.published_at;
    const Time time = age > kStaleLoan ? kNever : frame.published_at;
    if (first && (live || age >= kReadGrace) && time >= victims_time &&
        shelf.contested(frame, borrowers_[frame.slot])) {
      victim = &seat;
      victims_time = time;
    }
  });
  std::uint32_t lent = 0;
  for_each_loan([&](Seat&, const OutFrame& frame, bool) {
    const int borrowers = std::exchange(borrowers_[frame.slot], 0);
    lent += borrowers > 0 && shelf.contested(frame, borrowers) ? 1U : 0U;
  });
  const bool within_share = lent <= shelf.lossy_share() && lent + shelf.kept() < shelf.size();
  if (victim == nullptr || (!shelf.starved() && within_share)) return false;
  port_.revoke(victim->id, victim->lane->floor() + 1);
  victim->lane->raise_floor(victim->lane->floor() + 1);
  return true;
}

void LaneSet::tend_own(std::uint64_t finished_batches, Time now) {
  ++round_;
  afforded_ = 0;
  for (auto& [id, seat] : seats_) {
    if (!seat.own) continue;
    Lane& lane = *seat.own;
    // An outage can end even a reliable connection, with all that is on its way.
    const bool keeps = config_.lends() || !config_.reliable || !seat.lossy();
    lane.raise_floor(keeps ? std::min(lane.next().turn, seat.status.received_below) : lane.next().turn);
    lane.release(dispatcher_.shelf(), finished_batches);
    for (std::uint64_t turn = config_.lends() ? lane.next().turn : lane.oldest();
         seat.lossy() && turn < lane.head(); ++turn) {
      afforded_ += std::exchange(afforded_at_[lane.frame(turn).slot], round_) != round_ ? 1U : 0U;
    }
  }
  // They take turns to go first, so that each gets its part of the budget.
  auto entry = seats_.upper_bound(last_fed_);
  for (std::size_t count = seats_.size(); count > 0; --count, ++entry) {
    if (entry == seats_.end()) entry = seats_.begin();
    if (entry->second.own && entry->second.reader != nullptr) feed_own(entry->second, now);
  }
}

// With a lossless subscriber the lane takes every frame. Without one, the fastest lossy subscriber sets the
// pace, and frames that find the lane full are passed over.
void LaneSet::tend_shared(Time now) {
  const Shelf& shelf = dispatcher_.shelf();
  std::uint64_t pinned_from = kNoSequence;
  std::uint64_t slowest_lossy = kNoSequence;
  std::uint64_t slowest_guest = kNoSequence;
  std::uint64_t fastest_lossy = 0;
  Duration deadline{};
  bool lossless = false;
  for (auto& [id, seat] : seats_) {
    if (seat.own) continue;
    if (!seat.lossy()) {
      // Once it holds the whole window the stream waits anyway, and to go on would send it every frame twice.
      seat.catching_up = seat.catching_up && seat.status.turn_limit <= shared_.next().turn &&
                         seat.status.received_below + shelf.size() > shared_.head();
      pinned_from = std::min(pinned_from, seat.status.received_below);
      lossless = lossless || seat.reader != nullptr;
    } else if (seat.reader != nullptr) {
      slowest_lossy = std::min(slowest_lossy, seat.status.received_below);
      fastest_lossy = std::max(fastest_lossy, seat.status.received_below);
      if (seat.guest()) slowest_guest = std::min(slowest_guest, seat.status.received_below);
      deadline = std::max(deadline, seat.reader->deadline());
    }
  }
  if (!lossless && slowest_lossy == kNoSequence) {
    shared_tap_.reset();
    shared_.pass_to(shared_.head());
    shared_.raise_floor(std::min(pinned_from, shared_.head()));
    return;
  }

  // Guests are repaired from as much of the window as the publisher can spare.
  const std::uint64_t guest_share = slowest_guest == kNoSequence ? 0 : guest_slots(shelf.size());
  const std::uint64_t share = std::max<std::uint64_t>({shelf.lossy_share(), guest_share, 1});
  const std::uint64_t retained = shelf.head() - dispatcher_.retained_from();
  const auto newest = [&](std::uint64_t count) { return shared_.head() - std::min(shared_.head(), count); };
  choose_tap(lossless || dispatcher_.retains() ? Tap::Kind::firm : Tap::Kind::lossy, shelf.head(), now);
  while (shared_.head() < fastest_lossy + share && shared_.has_room()) {
    const OutFrame* frame = shared_tap_->take(now, deadline);
    if (frame == nullptr) break;
    shared_.push(*frame);
  }
  if (!lossless) shared_.pass_to(newest(std::max<std::uint64_t>(share, shelf.history())));
  const std::uint64_t needed_from = std::min(pinned_from, newest(retained));
  const std::uint64_t wanted_from = std::min(std::max(slowest_lossy, newest(shelf.lossy_share())),
                                             std::max(slowest_guest, newest(guest_share)));
  shared_.raise_floor(std::min({needed_from, wanted_from, shared_.next().turn}));
  if (shared_.floor() < needed_from && shelf.contested(shared_.frame(shared_.floor()))) {
    shared_.raise_floor(shared_.floor() + 1);
  }
}

bool LaneSet::exchange(std::uint64_t finished_batches, Time now) {
  Shelf& shelf = dispatcher_.shelf();
  tend_shared(now);
  shared_.release(shelf, finished_batches);
  tend_own(finished_batches, now);
  const bool revoked = config_.lends() && revoke_contested(now);
  std::erase_if(draining_, [&](const std::unique_ptr<Lane>& lane) {
    lane->release(shelf, finished_batches);
    return lane->empty();
  });
  // Heartbeats then come soon, and draw another Progress in place of one that was lost.
  for (auto& [id, seat] : seats_) {
    seat.unreleased =
        seat.reader != nullptr && seat.interest.role == Role::required && seat.reader->claim->frames() > 0;
  }
  return revoked;
}

bool LaneSet::drained() const {
  return draining_.empty() && shared_.empty() && std::ranges::all_of(seats_, [](const auto& seat) {
           return seat.second.status.received_below == kNoSequence;
         });
}

}  // namespace framecast::mcast
