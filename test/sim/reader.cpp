#include "sim/hosts.hpp"

namespace framecast::test::sim {

using namespace mcast;

Reader::Reader(World& given, std::deque<Run>& runs, std::size_t number)
    : world(given),
      plan(given.scenario.subscribers[number]),
      name(std::to_string(number)),
      up(world, plan, false),
      down(world, plan, true),
      runs_(runs),
      member_(1000 * (number + 1)) {
  world.at(world.zero + plan.joins_at, [this] { join(); });
  for (const auto& [kind, start, lasts] : plan.outages) {
    if (kind != Outage::Kind::crash) continue;
    world.at(world.zero + start, [this] { crash(); });
    world.at(world.zero + start + lasts, [this] { join(); });
  }
}

void Reader::crash() {
  if (over_) return;
  for (Attachment& attachment : attachments) {
    attachment.hang_up();
    attachment.dead = true;
  }
  current_ = trying_ = nullptr;
  ++member_;
}

bool Reader::awaited_by(const Run& run, bool at_start) {
  if (over_) return false;
  if (at_start) return plan.joins_at == Duration() && current_ == nullptr;
  return current_ == nullptr || &current_->publisher != &run || !run.connected(current_->id) ||
         current_->session().state() != Session::State::running || trying_ != nullptr;
}

// A new run is joined only once the old one is known to have gone.
void Reader::join() {
  if (over_ || trying_ != nullptr || world.end_of(Outage::Kind::crash, plan.outages) > world.now) return;
  Interest interest{member_, plan.delivery, plan.slots, 20'000'000, UINT32_MAX, kSimAttempts};
  if (current_ != nullptr && ledger_) {
    interest.resume_sequence = ledger_->counts().first + ledger_->counts().published;
    interest.resume_stream_events = next_stream_event_;
  }
  trying_ =
      &attachments.emplace_back(*this, current_ != nullptr ? current_->publisher : runs_.back(), interest);
}

void Reader::on_start(Attachment& attachment) {
  const Start start = attachment.session().start().value_or(Start());
  Attachment* old = std::exchange(current_, &attachment);
  trying_ = nullptr;
  if (old == nullptr) {
    ledger_.emplace(
        std::max(start.sequence, world.scenario.first_sequence));  // Those before were declared dropped.
    next_stream_event_ = start.stream_events;
    result.first = std::max(start.sequence, world.scenario.first_sequence) - world.scenario.first_sequence;
    result.delivered = result.missed = result.end = 0;
    if (plan.required) unreleased.emplace(plan.slots);
    repeats_below_ = start.repeats_below;
    return;
  }
  ++result.rejoins;
  old->hang_up();
  const std::uint64_t missed = result.missed;
  miss_until(start.sequence);
  world.require(!owed_all() || result.missed <= missed || (result.dropped && !plan.required),
                "a lossless subscriber lost frames that should have been kept for it");
}

void Reader::miss_until(std::uint64_t sequence) {
  if (!ledger_) return;
  const std::uint64_t next = ledger_->counts().first + ledger_->counts().published;
  if (sequence > next) ledger_->miss({next, sequence - next, Missed::Cause::broken});
  result.missed = ledger_->counts().lost;
}

bool Reader::on_frame(Attachment& attachment, const FrameInfo& frame) {
  if (!ledger_) return false;
  const std::uint64_t number = frame.sequence - world.scenario.first_sequence;
  const std::uint64_t next = ledger_->counts().first + ledger_->counts().published;
  world.require(number < attachment.publisher.published, "a frame was made up");
  if (frame.sequence >= next) {
    world.require(!owed_all() || frame.sequence == next, "a frame went missing");
    miss_until(frame.sequence);
    ledger_->deliver();
  } else if (frame.attempt == 1) {
    // A lossy subscriber may be sent frames from just before its join, and any may after joining again.
    const bool early =
        !owed_all() && plan.delivery != Delivery::worker && frame.sequence < ledger_->counts().first;
    world.require(early || result.rejoins > 0, "a frame was out of order");
    if (plan.delivery != Delivery::worker) return false;
  }
  if (plan.required) take_into_custody(attachment.publisher, frame.sequence);
  result.end = std::max(result.end, number + 1);
  ++result.delivered;
  result.stalest = std::max(result.stalest, attachment.publisher.published - 1 - number);
  result.longest_latency = std::max(result.longest_latency, world.now - Time(Duration(frame.capture_ns)));
  return true;
}

void Reader::take_into_custody(Run& run, std::uint64_t sequence) {
  const bool repeat = !run.taken[name].insert(sequence).second;
  world.require(!repeat || sequence < repeats_below_, "a repeat was not flagged");
  result.repeats += repeat ? 1 : 0;
  if (unreleased) unreleased->take(sequence);
}

void Reader::on_release(Attachment& attachment, std::uint64_t sequence) {
  attachment.publisher.released[name].insert(sequence);
  if (!unreleased || current_ == nullptr || &current_->publisher != &attachment.publisher) return;
  unreleased->release(sequence);
  current_->wake_at(world.now);
}

void Reader::on_stream_event(std::uint32_t number) {
  world.require(number <= next_stream_event_, "a marker went missing");
  next_stream_event_ = std::max(next_stream_event_, number + 1);
}

void Reader::on_end(Attachment& attachment) {
  using Cause = Session::Cause;
  const Session& session = attachment.session();
  const Run& run = attachment.publisher;
  const std::uint64_t published = world.scenario.first_sequence + run.published;
  if (trying_ == &attachment) trying_ = nullptr;
  if (current_ == &attachment) {
    result.cause = session.cause();
    result.why = session.why();
    result.counters = attachment.receiver.counters();
    world.require(attachment.receiver.known_below() <= published, "an account has frames that never were");
    over_ = (session.cause() != Cause::broken && session.cause() != Cause::silent) ||
            result.delivered > plan.stalls_after || result.delivered >= plan.leaves_after;
  }
  if (session.cause() == Cause::finished && current_ == &attachment) {
    const std::uint64_t missed = result.missed;
    miss_until(session.end().value_or(End()).sequence);
    world.require(!owed_all() || result.missed == missed, "the last frames went missing");
    world.require(ledger_ && ledger_->counts().first + ledger_->counts().published == published,
                  "an account does not add up");
    world.require(next_stream_event_ == run.stream_events, "the last markers went missing");
  }
  if (session.cause() == Cause::absent && current_ != nullptr) std::exchange(current_, nullptr)->hang_up();
  const bool needed = current_ == nullptr || current_->session().state() == Session::State::closed;
  if (needed)
    world.at(world.now + 100ms, [this, was = current_] {
      if (current_ == was) join();
    });
}

}  // namespace framecast::test::sim
