#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/spin.hpp"
#include "engine/trace.hpp"
#include "pipeline/publish/core.hpp"
#include "pipeline/publish/holders.hpp"

namespace framecast::pipeline {
namespace {

// With no subscriber on the network, descriptors bring only joins and leaves, which can wait this long.
constexpr Duration kListenEvery = std::chrono::microseconds(50);
// After its last frame, a publisher that polls keeps the loop awake for so long.
constexpr Duration kPollingAlert = std::chrono::milliseconds(100);

}  // namespace

void PublisherCore::watch(std::vector<pollfd>& descriptors) const {
  for (const auto& sender : senders_) descriptors.push_back({sender->fd(), POLLIN, 0});
}

Time PublisherCore::run(Time now) noexcept {
  const Time listen_at = listen_at_;
  return now >= listen_at ? guarded_poll(now, true) : std::min(guarded_poll(now, false), listen_at);
}

// The second poll finds that there is no more to send, and so when the loop is needed.
Time PublisherCore::send_now(Time now) noexcept {
  const Time due = guarded_poll(now, false);
  const Time later = due <= now ? guarded_poll(now, false) : due;
  const std::lock_guard lock(mutex_);
  policy_.on_sent(Clock::now());
  return senders_.empty() ? now : later;
}

Time PublisherCore::guarded_poll(Time now, bool listens) noexcept {
  if (senders_.empty()) return kNever;
  try {
    const engine::Trace trace(send_trace_);
    return poll(now, listens);
  } catch (const std::exception& error) {
    const std::lock_guard lock(mutex_);
    break_down(error);
    senders_.clear();
    return kNever;
  }
}

void PublisherCore::break_down(const std::exception& error) {
  if (failure_.empty()) failure_ = fmt::format("publishing {} failed: {}", stream_, error.what());
  end_burst();
  local_ = nullptr;
  stats_.subscribers = 0;
  stats_.lossless_subscribers = 0;
  changed_.notify_all();
}

// Sockets and queue pairs are served without the lock, so that `publish` never waits for them.
Time PublisherCore::poll(Time now, bool listens) {
  reach_.act(now);
  const bool passed = awaited_fence_ && pending_.passed(*awaited_fence_);
  if (now < listen_at_ && (awaited_fence_ ? !passed : policy_.stays_aside(now))) return now;
  Time deadline = kNever;
  for (const auto& sender : std::span(senders_).first(listens ? senders_.size() : 0))
    deadline = std::min(deadline, sender->receive(now));
  {
    const std::unique_lock lock = engine::lock_soon(mutex_);
    if (!failure_.empty()) throw Error(ErrorCode::system, failure_);
    if (burst_.is_open() && drain_burst()) policy_.on_queued(now);
    if (passed) pending_.mark_first_passed();
    const bool moved = pending_.dispatch(dispatcher_, local_, now);
    const bool aside = policy_.step_aside(now);
    awaited_fence_ = !aside && pending_.awaits_gpu() ? pending_.first_fence() : std::nullopt;
    if (moved || burst_.is_open()) stay_alert(now + (policy_.busy_poll() ? kPollingAlert : kSpin));
    const Time look_at =
        gpu_wait_.next(now, pending_.awaits_gpu() || aside, moved || policy_.busy_poll() || aside);
    if (policy_.remote() || (pending_.awaits_gpu() && look_at > now)) {
      listen_at_ = {};
    } else if (listens) {
      listen_at_ = now + kListenEvery;
    }
    deadline = std::min({deadline, look_at, announce_end(now)});
    for (const auto& sender : senders_) deadline = std::min(deadline, sender->exchange(now));
    deadline = std::min(deadline, dispatcher_.advance(now));
    settle();
    deadline = std::min(deadline, tend_burst(now));
  }
  for (const auto& sender : senders_) deadline = std::min(deadline, sender->send(now));
  return deadline;
}

// Frames that wait for a required subscriber get the stall limit.
Time PublisherCore::announce_end(Time now) {
  if (!ending_ || dispatcher_.ending()) return kNever;
  const std::vector<std::string>& absent = dispatcher_.absent();
  if (!pending_.has_slots() && (!pending_.has_stream_events() || stats_.published == 0)) {
    pending_.drop_stream_events();
    dispatcher_.finish(*ending_);
    return kNever;
  }
  absent_since_ = absent.empty() ? kNever : std::min(absent_since_, now);
  const Time expiry = deadline_after(absent_since_, dispatcher_.config().stall_limit);
  if (now < expiry) return expiry;
  unmet_ = fmt::format("the last frames of {} were not sent, as its required subscriber {} is missing",
                       stream_, Holders::quoted(absent));
  pending_.drop_stream_events();
  dispatcher_.finish({unmet_});
  dispatcher_.forfeit();
  return now;
}

// A worker that never calls `done` would otherwise lose every frame with no word.
void PublisherCore::warn_of_frames_given_up() {
  for (const GroupAccount& account : dispatcher_.group_accounts()) {
    if (std::ranges::count(account.missed, Missed::Cause::attempts, &Missed::cause) == 0) continue;
    engine::log_warning(
        fmt::format("{}: frames that no worker of {} marked done were given up; it lost {} of {}", stream_,
                    engine::quote(account.group), account.lost, account.published));
  }
}

// Shows the user's threads how things stand.
void PublisherCore::settle() {
  PublisherStats sum{.published = stats_.published,
                     .bytes = stats_.bytes,
                     .subscribers = dispatcher_.subscribers(),
                     .dropped_subscribers = stats_.dropped_subscribers,
                     .joined = dispatcher_.admitted(),
                     .abandoned_subscribers = stats_.abandoned_subscribers,
                     .lossless_subscribers = dispatcher_.lossless_subscribers()};
  bool done = dispatcher_.ending() && dispatcher_.settled() && dispatcher_.absent().empty();
  bool remote = false;
  for (const auto& sender : senders_) {
    for (const mcast::Departure& departure : sender->membership().take_departures()) {
      engine::log_warning(fmt::format("{} lost its subscriber {}: {}", stream_, engine::quote(departure.name),
                                      departure.cause));
      ++sum.dropped_subscribers;
      sum.abandoned_subscribers += departure.abandoned ? 1 : 0;
    }
    done = done && sender->done();
    remote = remote || sender->wants_polls();
    const mcast::SenderCounters counters = sender->counters();
    sum.fragments += counters.fragments;
    sum.repair_fragments += counters.repair_fragments;
    sum.shared_repair_fragments += counters.shared_repair_fragments;
    sum.sent_bytes += counters.sent_bytes;
    sum.rejected_packets += counters.rejected;
  }
  policy_.set_remote(remote);
  if (done && !dispatcher_.forfeited().empty() && unmet_.empty()) {
    unmet_ = fmt::format("{} ended without its required subscriber {}", stream_,
                         Holders::quoted(dispatcher_.forfeited()));
  }
  const bool news = sum.joined != stats_.joined || sum.subscribers > stats_.subscribers || (done && !done_) ||
                    flushers_ > 0 || (sleepers_ > 0 && dispatcher_.slot_table().free() > 0);
  if (sum.joined != stats_.joined) reach_.check_for_double_multicast();
  if (done && !done_) warn_of_frames_given_up();
  done_ = done_ || done;
  stats_ = sum;
  if (news) changed_.notify_all();
}

}  // namespace framecast::pipeline
