#include "sim/hosts.hpp"

namespace framecast::test::sim {

using namespace mcast;

namespace {

constexpr Duration kJoinPause = 100ms;

}  // namespace

Reader::Reader(World& given, std::deque<Run>& runs, std::size_t number)
    : Host(given, given.scenario.subscribers[number].outages),
      plan(given.scenario.subscribers[number]),
      name(std::to_string(number)),
      up(world, plan, false),
      down(world, plan, true),
      runs_(runs),
      member_(1000 * (number + 1)),
      pause_until_(world.zero + plan.joins_at),
      by_tcp_(world.scenario.reliable) {
  wake_at(pause_until_);
  for (const auto& [kind, start, lasts] : plan.outages) {
    if (kind == Outage::Kind::crash) world.at(world.zero + start, [this] { crash(); });
  }
}

void Reader::crash() {
  if (over_) return;
  for (Attachment& attachment : attachments) {
    attachment.die();
    attachment.connection->listen(nullptr);
  }
  sequencer_.reset();
  retired_.clear();
  current_ = trying_ = nullptr;
  ++member_;
  pause_until_ = std::max(pause_until_, world.end_of(Outage::Kind::crash, plan.outages));
  wake_at(world.now);
}

bool Reader::awaited_by(const Run& run, bool at_start) {
  if (over_) return false;
  if (at_start) return plan.joins_at == Duration() && current_ == nullptr;
  // One that has gone deaf is back only once it has moved to tcp.
  if (current_ != nullptr && plan.deaf_at && plan.delivery != Delivery::worker && !current_->reliable)
    return true;
  return current_ == nullptr || &current_->port.run != &run || !current_->port.connected(current_->id) ||
         current_->session().state() != Session::State::running || trying_ != nullptr ||
         current_->backed_off();
}

Interest Reader::interest() const {
  const std::uint32_t slots = is_lossy(plan.delivery) ? std::max(plan.slots, 4U) : plan.slots;
  return {member_, plan.delivery, slots, 20'000'000, UINT32_MAX, kSimAttempts};
}

// A new run is joined only once the old one is known to have gone.
void Reader::join() {
  shared = std::make_shared<pipeline::Run>(Description(), plan.slots, false);
  if (plan.bytes) shared->cut = pipeline::Cut::of({}, world.scenario.layout.frame_bytes, {}, plan.bytes);
  trying_ = &attachments.emplace_back(*this, runs_.back(), interest(), by_tcp_);
}

void Reader::rejoin(std::optional<Complaint> complaint) {
  const bool stalled = result.delivered > plan.stalls_after;
  if (!sequencer_ || !sequencer_->failover().can_rejoin() || trying_ != nullptr || world.now < pause_until_ ||
      stalled)
    return;
  Interest resumed = interest();
  sequencer_->resume_in(resumed);
  outage_ = !complaint || complaint->remedy == Complaint::Remedy::rejoin;
  const bool own_lane = complaint && complaint->remedy == Complaint::Remedy::tcp && current_->reliable;
  // After an outage, a join that hears no multicast goes on to tcp.
  trying_ = &attachments.emplace_back(*this, current_->port.run, resumed,
                                      current_->reliable || !outage_ || by_tcp_, own_lane);
}

void Reader::settle_try() {
  Attachment& tried = *trying_;
  const pipeline::Connection::News& news = tried.connection->news();
  if (!news.start && !news.ending) return;
  trying_ = nullptr;
  if (news.start) return begin(tried);
  tried.hang_up();
  const Session::Cause cause = tried.session().cause();
  by_tcp_ = by_tcp_ || (cause == Session::Cause::silent && plan.can_move);
  if (sequencer_ && outage_)
    sequencer_->failover().rejoin_failed(cause == Session::Cause::absent, kSimSilenceLimit);
  pause_until_ = world.now + kJoinPause;
}

void Reader::begin(Attachment& attachment) {
  if (sequencer_) {
    if (sequencer_->failover().can_rejoin()) current_ = &attachment;
    sequencer_->move_to(attachment.connection, outage_);
    ++result.rejoins;
    return;
  }
  current_ = &attachment;
  sequencer_ = std::make_unique<pipeline::Sequencer>(
      pipeline::Sequencer::Identity{"simulated", "", attachment.port.run.epoch, plan.delivery},
      attachment.connection, retired_);
  round_robin_ = std::make_unique<pipeline::RoundRobin<pipeline::Sequencer>>();
  round_robin_->add(*sequencer_);
  const Start start = attachment.connection->start();
  next_sequence_ = start.sequence;
  next_marker_ = std::max(start.stream_events, 1U);  // The first stream event is no marker.
  result.first = std::max(start.sequence, world.scenario.first_sequence) - world.scenario.first_sequence;
  result.delivered = result.missed = result.end = 0;
}

void Reader::leave_run() {
  sequencer_->close();
  sequencer_.reset();
  if (trying_ != nullptr) std::exchange(trying_, nullptr)->connection->leave();
}

Time Reader::run() {
  if (trying_ != nullptr) settle_try();
  while (sequencer_ && world.now >= busy_until_) {
    if (result.delivered >= plan.leaves_after) {
      over_ = true;
      leave_run();
      break;
    }
    pipeline::TakeTime time;
    const std::optional<pipeline::Delivered> item =
        round_robin_->next([&](pipeline::Sequencer& sequencer) { return sequencer.next(time); });
    if (!item) break;
    item->event ? on_event(*item->event) : on_frame(*item);
  }
  if (sequencer_ && sequencer_->failover().stranded()) rejoin(std::nullopt);
  if (current_ != nullptr) {
    result.cause = finished_ ? Session::Cause::finished : current_->session().cause();
    result.why = current_->session().why();
    result.counters = current_->connection->receiver().counters();
    result.reliable = current_->reliable;
    result.in_tree = current_->session().in_tree();
    over_ = over_ || (result.delivered > plan.stalls_after && current_->connection->news().ending);
  }
  for (Attachment& attachment : attachments) {
    if (attachment.connection->idle() && std::erase(retired_, attachment.connection) > 0)
      attachment.hang_up();
  }
  const Time free_at = world.now < busy_until_ ? busy_until_ : kNever;
  if (world.now < pause_until_) return std::min(pause_until_, free_at);
  if (!over_ && !sequencer_ && trying_ == nullptr) join();
  return free_at;
}

void Reader::on_frame(const pipeline::Delivered& frame) {
  const FrameInfo& info = *frame.connection->held(frame.id).info;
  Run& run = current_->port.run;
  const std::uint64_t number = info.sequence - world.scenario.first_sequence;
  world.require(number < run.published, "a frame was made up");
  const bool again = plan.delivery == Delivery::worker && info.sequence < next_sequence_;
  world.require(again || info.sequence == next_sequence_++,
                "a frame was out of order, or one went missing unannounced");
  world.require(!again || info.attempt > 1 || result.rejoins > 0, "a worker's frame was out of order");
  if (plan.required) {
    const bool repeat = !run.taken[name].insert(info.sequence).second;
    world.require(!repeat || frame.connection->attempt(frame.id) > 1, "a repeat was not flagged");
    result.repeats += repeat ? 1 : 0;
  }
  result.end = std::max(result.end, number + 1);
  ++result.delivered;
  busy_until_ = world.now + plan.busy_for;
  if (last_frame_at_ != kNever)
    result.longest_pause = std::max(result.longest_pause, world.now - last_frame_at_);
  last_frame_at_ = world.now;
  result.stalest = std::max(result.stalest, run.published - 1 - number);
  result.longest_latency = std::max(result.longest_latency, world.now - Time(Duration(info.capture_ns)));
  verify(*frame.connection, frame.id, info.sequence);
  if (result.delivered <= plan.stalls_after) hold(frame, info.sequence);
}

void Reader::verify(const pipeline::Connection& connection, SlotId id, std::uint64_t sequence) const {
  const TransportReceiver::Arrival& arrival = connection.held(id);
  const FrameInfo& info = *arrival.info;
  const std::uint64_t number = sequence - world.scenario.first_sequence;
  world.require(info.sequence == sequence, "a frame changed while it was held");
  world.require(info.index == ~sequence && std::ranges::equal(info.control, world.control(number)),
                "a frame's header or control block was wrong");
  const auto whole = world.payload(connection.epoch(), number);
  const Range kept = plan.bytes.value_or(Range());
  const ConstBytes expected = ConstBytes(whole)
                                  .first(std::min(whole.size(), kept.end.value_or(SIZE_MAX)))
                                  .subspan(std::min(whole.size(), kept.first));
  world.require(std::ranges::equal(ConstBytes(arrival.payload, info.bytes), expected),
                "a frame's payload was wrong");
}

void Reader::hold(const pipeline::Delivered& frame, std::uint64_t sequence) {
  const auto release = [this, &connection = *frame.connection, id = frame.id, sequence, life = member_,
                        &run = current_->port.run] {
    if (life != member_) return;
    verify(connection, id, sequence);
    const bool done = !world.happens(plan.rejections);
    const bool heard = connection.receiver().session().state() == Session::State::running;
    if (plan.delivery == Delivery::worker && done && heard) run.done.insert(sequence);
    if (plan.required) run.released[name].insert(sequence);
    connection.release(1, [&](std::size_t) { return id; }, nullptr, done);
  };
  world.at(world.now + world.up_to(plan.longest_hold), [this, release] { post(release); });
}

void Reader::on_event(const Event& event) {
  using Kind = Event::Kind;
  Run& run = current_->port.run;
  if (event.kind == Kind::marker) {
    world.require(event.source == next_marker_++, "a marker was out of order, or went missing");
    // The first marker comes before the eighth frame.
    const std::uint64_t place = world.scenario.first_sequence + 8 * event.source - 1;
    const bool may_be_late = !owed_all() || result.dropped;  // But only after frames that it has missed.
    world.require(next_sequence_ == place || (next_sequence_ > place && may_be_late),
                  "a marker was out of place");
  } else if (event.kind == Kind::missed) {
    world.require(event.missed.first == next_sequence_ && event.missed.count > 0,
                  "an account has a hole or an overlap");
    // The frames before the scenario's first were declared dropped.
    const std::uint64_t from = std::max(next_sequence_, world.scenario.first_sequence);
    next_sequence_ += event.missed.count;
    world.require(next_sequence_ <= world.scenario.first_sequence + run.published,
                  "an account has frames that never were");
    if (next_sequence_ <= from) return;
    result.missed += next_sequence_ - from;
    world.require(!owed_all() || run.dead || (result.dropped && !plan.required),
                  "a lossless subscriber lost frames that should have been kept for it");
  } else if (event.kind == Kind::group_missed) {
    run.result.reported += event.missed.count;
  } else if (event.kind == Kind::finished || event.kind == Kind::failed) {
    on_end(event);
  }
}

void Reader::on_end(const Event& event) {
  const Run& run = current_->port.run;
  if (event.kind == Event::Kind::finished) {
    world.require(next_sequence_ == world.scenario.first_sequence + run.published,
                  "an account does not add up");
    world.require(next_marker_ == run.stream_events, "the last markers went missing");
  }
  const Account account = sequencer_->account();
  world.require(account.first + account.published == next_sequence_ && account.delivered <= result.delivered,
                "the account differs from what the program was given");
  leave_run();
  finished_ = event.kind == Event::Kind::finished && !run.dead;
  over_ = !run.dead;
  if (over_) return;
  current_ = nullptr;
  pause_until_ = world.now + kJoinPause;
}

}  // namespace framecast::test::sim
