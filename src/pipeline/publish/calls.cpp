#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/spin.hpp"
#include "engine/text.hpp"
#include "engine/trace.hpp"
#include "pipeline/publish/core.hpp"
#include "pipeline/publish/holders.hpp"

namespace framecast::pipeline {

using engine::fail;

namespace {

// Tries `ready` under the lock until it holds or the deadline passes, and lets other threads run between.
template <class Predicate>
bool spin(std::unique_lock<std::mutex>& lock, Time deadline, Predicate ready) {
  while (Clock::now() < deadline) {
    lock.unlock();
    std::this_thread::yield();
    lock = engine::lock_soon(*lock.mutex());
    if (ready()) return true;
  }
  return false;
}

}  // namespace

Result<> PublisherCore::no_value(bool timed_out, std::optional<std::uint64_t> least_lag) const {
  if (!failure_.empty()) return Result<>(Outcome::failed, failure_);
  if (!timed_out) return Result<>(Outcome::ended);
  if (const std::vector<std::string>& absent = dispatcher_.absent(); !absent.empty()) {
    return Result<>(Outcome::timed_out,
                    fmt::format("the required subscriber {} is missing", engine::quote(absent.front())));
  }
  return Result<>(Outcome::timed_out, least_lag ? Holders::of(dispatcher_, *least_lag).text() : "");
}

void PublisherCore::add_sleepers(int count) {
  sleepers_ += count;
  if (local_ != nullptr) local_->set_dozing(sleepers_ > 0);
}

Result<> PublisherCore::acquire_each(std::size_t most, Timeout timeout,
                                     const std::function<void(mcast::SlotId)>& lend) {
  std::size_t lent = 0;
  const auto take_free = [&] {
    lent += stock_.lend_up_to(most - lent, std::cref(lend));
    for (; lent < most; ++lent) {
      const std::optional<mcast::SlotId> slot = take_free_slot();
      if (!slot) return;
      lend(*slot);
    }
  };
  const auto attempt = [&] {
    if (ending_ || stopped()) return true;
    if (!dispatcher_.absent().empty()) return false;
    take_free();
    if (lent < most && bursts_ && (drain_burst() || pending_.has_slots())) {
      pass_on_pending(Clock::now());  // Frames that nobody must have may free their slots at once.
      take_free();
    }
    if (lent < most && local_ != nullptr) {
      local_->pump(Clock::now());
      take_free();
    }
    if (lent == most && !stopped() && bursts_) {
      drain_burst();
      fill_stock();
    }
    return lent > 0;
  };

  std::unique_lock lock = engine::lock_soon(mutex_);
  policy_.on_acquire(pending_.has_slots());
  bool woken = attempt();
  if (!woken) {
    if (policy_.remote()) loop_.wake(*this);  // Lossy subscribers' lanes may have slots to give up.
    const Time now = Clock::now();
    const Time deadline = deadline_after(now, std::max(timeout, Timeout::zero()));
    const bool worth_spinning = spins_ && !policy_.remote();
    woken =
        spin(lock, policy_.busy_poll() ? deadline : std::min(deadline, worth_spinning ? now + kSpin : now),
             attempt);
    if (!woken && Clock::now() < deadline) {
      add_sleepers(1);
      woken = changed_.wait_until(lock, deadline, attempt);
      add_sleepers(-1);
    }
    spins_ = woken;
  }
  if (lent > 0) return Result<>(std::monostate());
  return no_value(!woken,
                  timeout > Timeout::zero() ? std::optional(1) : std::nullopt);  // A poll allocates nothing.
}

void PublisherCore::check_frame(const FrameOptions& options) const {
  if (options.bytes > description_.frame_bytes) {
    fail(ErrorCode::invalid_argument, "a frame of {} B is too large for {}, whose frame_bytes is {}",
         options.bytes.value_or(0), stream_, description_.frame_bytes);
  }
  if (options.control.size() > description_.control_bytes) {
    fail(ErrorCode::invalid_argument,
         "a control block of {} B is too large for {}, whose control_bytes is {}", options.control.size(),
         stream_, description_.control_bytes);
  }
}

void PublisherCore::check_open() const {
  if (!failure_.empty()) throw Error(ErrorCode::system, failure_);
  if (ending_ || closed_) fail(ErrorCode::invalid_argument, "cannot publish: {} has ended", stream_);
}

void PublisherCore::check_running() {
  const std::lock_guard lock(mutex_);
  check_open();
}

std::uint64_t PublisherCore::publish(std::size_t count,
                                     const std::function<mcast::SlotId(std::size_t)>& slot_at,
                                     engine::StreamOrder& order, std::span<const FrameOptions> options) {
  const engine::Trace trace(publish_trace_);
  for (const FrameOptions& frame : options) check_frame(frame);
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  const bool fenced = pending_.needs_fence(order);
  mcast::local::EarlyRows::Mask signalled = 0;  // A batch has one fence, so it comes to all when it is whole.
  if (early_ && count == 1)
    signalled = fenced ? early_->signal(slot_at(0), order) : early_->signal_now(slot_at(0));
  if (fenced) pending_.fence(slot_at(0), order);
  if (const engine::Signal::Word* failure = order.failure()) pending_.origin(slot_at(0)).void_if(failure);

  const auto describe = [&](mcast::FrameInfo& info, mcast::SlotId slot, std::size_t place,
                            std::uint64_t sequence) {
    static constexpr FrameOptions kDefaults;
    const FrameOptions& given = options.empty() ? kDefaults : options[place];
    const Bytes control = Bytes(controls_).subspan(slot * description_.control_bytes, given.control.size());
    copy_bytes(given.control, control.data());
    info = {.bytes = static_cast<std::uint32_t>(given.bytes.value_or(description_.frame_bytes)),
            .index = given.index.value_or(sequence),
            .capture_ns = given.capture_time.value_or(now).count(),
            .control = control,
            .sequence = sequence,
            .source = given.source.value_or(source_)};
  };
  const auto enqueue = [&](BurstQueue::Entry& entry, std::size_t place, std::uint64_t sequence) {
    entry.slot = slot_at(place);
    describe(entry.info, entry.slot, place, sequence);
  };
  std::uint64_t first = 0;
  if (burst_.push(count, enqueue, first)) return first;

  std::unique_lock lock = engine::lock_soon(mutex_);
  check_open();
  shut_burst();
  const std::uint64_t bytes_before = stats_.bytes;
  first = stats_.published;
  for (std::size_t place = 0; place < count; ++place) {
    const mcast::SlotId slot = slot_at(place);
    mcast::FrameInfo& info = pending_.push(slot, payload(slot), signalled, fenced && place == 0);
    describe(info, slot, place, stats_.published++);
    stats_.bytes += info.bytes;
  }
  hand_over(lock, bursts_ ? clock_.steady(now) : Clock::now(),
            !fenced && stats_.bytes - bytes_before <= kSmallFrame);
  return first;
}

// With no CUDA stream to wait for, or in a burst, this thread itself gives the frames to subscribers on this
// host.
void PublisherCore::pass_on_pending(Time now) try {
  if (stopped()) return;
  pending_.announce(dispatcher_, local_);
  if (policy_.loop_aside() || !pending_.first_fence()) pending_.dispatch(dispatcher_, local_, now);
} catch (const Error& error) {
  break_down(error);
}

// This thread may also send small frames to subscribers on the network.
void PublisherCore::hand_over(std::unique_lock<std::mutex>& lock, Time now, bool small) {
  const bool stream_events = pending_.has_stream_events();
  pass_on_pending(now);
  const bool may_send = policy_.on_hand_over(now);
  if (policy_.dense() && may_queue()) burst_.open(stats_.published);
  const bool more = stream_events || (pending_.has_slots() && !policy_.loop_aside()) || stopped();
  const bool wake = policy_.remote() || more;
  const bool sends = may_send && small && !more;
  const bool notify = sleepers_ > 0;
  lock.unlock();
  if (!(sends && loop_.stand_in(*this, [this](Time time) { return send_now(time); })) && wake)
    loop_.wake(*this);
  if (notify) changed_.notify_all();
}

void PublisherCore::give_back(mcast::SlotId slot, CudaStream stream) noexcept {
  try {
    engine::StreamOrder order(device_, stream);
    const bool fenced = pending_.needs_fence(order);
    if (fenced) pending_.fence(slot, order);
    std::unique_lock lock(mutex_);
    shut_burst();
    pending_.push(PendingQueue::Entry{{{.slot = slot}, false}, fenced});
    hand_over(lock, Clock::now());
  } catch (const Error& error) {
    const std::lock_guard lock(mutex_);
    break_down(error);
    loop_.wake(*this);
  }
}

mcast::local::WindowTail PublisherCore::prepare_tail(CudaStream stream, bool ring) {
  const mcast::local::WindowTail tail{window_.tail, slots()};
  if (tail.data == nullptr) return tail;
  auto* echoes = reinterpret_cast<std::byte*>(tail.echo(0));
  const auto zero = [&](std::byte* from, std::byte* to) {
    const std::vector<std::byte> zeros(static_cast<std::size_t>(to - from));
    device_.copy({from, zeros.data(), zeros.size()}, stream);
  };
  ring ? zero(tail.ring(), echoes) : std::call_once(echoes_zeroed_, zero, echoes, tail.data + tail.bytes());
  return tail;
}

std::uint64_t PublisherCore::begin_resident() {
  const std::lock_guard lock(mutex_);
  refuse_if_resident();
  if (local_ != nullptr) local_->begin_resident();
  resident_ = true;
  return stats_.published;
}

void PublisherCore::end_resident() {
  const std::lock_guard lock(mutex_);
  if (local_ != nullptr) local_->end_resident();
  resident_ = false;
}

void PublisherCore::refuse_if_resident() const {
  if (resident_.load(std::memory_order_relaxed))
    fail(ErrorCode::invalid_argument, "a resident kernel publishes {}, so nothing else can", stream_);
}

void PublisherCore::queue_stream_event(mcast::EventLog::Content content) {
  check_open();
  content.stream_event.sequence = stats_.published;
  if (!pending_.push(std::move(content))) {
    fail(ErrorCode::exhausted, "{} has its limit of {} markers, or {} MiB of them, waiting to be sent",
         stream_, limits::kUnreadMarkers, limits::kUnreadMarkerBytes >> 20U);
  }
}

void PublisherCore::mark(const Marker& marker, std::optional<std::uint64_t> source) {
  control::check_attributes(marker.metadata);
  if (marker.kind > Marker::Kind::remark) fail(ErrorCode::invalid_argument, "the marker is of no known kind");
  post({{.kind = static_cast<std::uint8_t>(marker.kind), .source = source.value_or(source_)},
        mcast::encode(marker.metadata)});
}

void PublisherCore::post(mcast::EventLog::Content content) {
  std::unique_lock lock(mutex_);
  shut_burst();
  queue_stream_event(std::move(content));
  hand_over(lock, Clock::now());
}

void PublisherCore::pass_on(const Event& event) {
  using Kind = Event::Kind;
  if (event.voided) return;  // What was made of those frames is lost already.
  if (event.kind == Kind::marker) {
    mark(event.marker, event.source);
  } else if ((event.kind == Kind::missed || event.kind == Kind::group_missed) && event.missed.lost()) {
    declare_dropped(event.missed.count, event.source, event.missed.cause);
  } else if (event.kind == Kind::upstream_failed || (event.kind == Kind::failed && event.unknown_from)) {
    post({{.kind = mcast::StreamEvent::kUpstreamFailed, .source = event.source},
          mcast::encode(Attributes{
              {"message", std::string(engine::shorten(event.message, limits::kAttributeBytes))}})});
  }
}

void PublisherCore::declare_dropped(std::uint64_t count, std::optional<std::uint64_t> source,
                                    Missed::Cause cause) {
  if (count == 0) return;
  std::unique_lock lock(mutex_);
  shut_burst();
  // A negative count, cast, must not run the sequence numbers out.
  control::check_limit("the number of dropped frames", count, (mcast::kNoSequence - stats_.published) / 4);
  queue_stream_event(
      {{.kind = mcast::StreamEvent::kind_of(cause), .count = count, .source = source.value_or(source_)}, {}});
  stats_.published += count;
  hand_over(lock, Clock::now());
}

Result<> PublisherCore::await(Timeout timeout, const std::function<bool()>& ready) {
  std::unique_lock lock(mutex_);
  const bool woken = wait(changed_, lock, timeout, [&] { return stopped() || ready(); });
  return woken && !stopped() ? Result<>(std::monostate()) : no_value(!woken);
}

Result<> PublisherCore::wait_for_subscribers(std::size_t count, Timeout timeout) {
  if (const std::size_t most = limits::kSubscribers * paths_.size(); count > most) {
    fail(ErrorCode::invalid_argument, "{} subscribers is over the limit of {}", count, most);
  }
  return await(timeout, [&] { return dispatcher_.subscribers() >= count; });
}

Result<> PublisherCore::wait_for(const std::vector<std::string>& names, Timeout timeout) {
  auto missing = names.end();
  Result<> result = await(timeout, [&] {
    missing = std::ranges::find_if(names, [&](const std::string& name) { return !dispatcher_.has(name); });
    return missing == names.end();
  });
  if (result.outcome() != Outcome::timed_out) return result;
  return Result<>(Outcome::timed_out, fmt::format("the subscriber {} is missing", engine::quote(*missing)));
}

Result<> PublisherCore::flush(Timeout timeout) {
  std::unique_lock lock(mutex_);
  drain_burst();
  const std::uint64_t slots_before = pending_.pushed();
  std::optional<std::uint64_t> ordinal;
  const auto flushed = [&] {
    if (!ordinal && pending_.dispatched() >= slots_before) ordinal = dispatcher_.slot_table().head();
    return ordinal && dispatcher_.secured(*ordinal);
  };
  ++flushers_;
  add_sleepers(1);
  loop_.wake(*this);
  const bool woken = wait(changed_, lock, timeout, [&] { return stopped() || flushed(); });
  add_sleepers(-1);
  --flushers_;
  return woken && !stopped() ? Result<>(std::monostate()) : no_value(!woken, 1);
}

Result<> PublisherCore::finish(const mcast::Ending& ending, Timeout timeout) {
  std::unique_lock lock(mutex_);
  if (!ending_) ending_ = ending;
  end_burst();
  changed_.notify_all();
  loop_.wake(*this);
  const bool woken = wait(changed_, lock, timeout, [&] { return done_ || stopped(); });
  if (!done_) return no_value(!woken, 1);
  const std::string unmet = unmet_;
  lock.unlock();
  close();
  if (timeout > Timeout::zero()) engine::flush_log();  // So that its last warnings come before what follows.
  return unmet.empty() ? Result<>(std::monostate()) : Result<>(Outcome::failed, unmet);
}

bool PublisherCore::was_told_to_end() {
  const std::lock_guard lock(mutex_);
  return ending_.has_value();
}

PublisherStats PublisherCore::stats() {
  const std::lock_guard lock(mutex_);
  drain_burst();
  stats_.given_up = dispatcher_.given_up();
  return stats_;
}

std::uint64_t PublisherCore::safe_frames() {
  const std::lock_guard lock(mutex_);
  return dispatcher_.safe_below();
}

std::vector<GroupAccount> PublisherCore::groups() {
  const std::lock_guard lock(mutex_);
  return dispatcher_.group_accounts();
}

control::Counters PublisherCore::counters() {
  const std::lock_guard lock(mutex_);
  drain_burst();
  control::Counters counters{.frames = stats_.published,
                             .bytes = stats_.bytes,
                             .backlog = slots() - dispatcher_.slot_table().free() - stock_.size(),
                             .paths = paths_,
                             .fragments = stats_.fragments,
                             .repairs = stats_.repair_fragments,
                             .dropped_subscribers = stats_.dropped_subscribers,
                             .given_up = dispatcher_.given_up()};
  for (const mcast::Reader& reader : dispatcher_.readers()) {
    if (reader.lag > 0) counters.lags[reader.interest.subscriber] = reader.lag;
    if (reader.forwarder != 0) counters.forwarders[reader.interest.subscriber] = reader.forwarder;
  }
  Holders holders = Holders::of(dispatcher_, divide_up(slots(), 2));
  counters.holders = std::move(holders.names);
  counters.lag = holders.lag;
  return counters;
}

}  // namespace framecast::pipeline
