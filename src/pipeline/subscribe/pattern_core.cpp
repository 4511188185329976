#include "pipeline/subscribe/pattern_core.hpp"

#include <fmt/ranges.h>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"

namespace framecast::pipeline {
namespace {

// A new stream's publisher waits for about so long.
constexpr Duration kLookInterval = std::chrono::milliseconds(200);
constexpr std::uint64_t kNewsTag = UINT64_MAX;
constexpr std::size_t kMaxFollowedStreams = 256;

}  // namespace

PatternCore::PatternCore(std::shared_ptr<Runtime> runtime, std::string pattern,
                         const SubscriberOptions& options)
    : SubscriberCore(runtime->device(options.memory), options),
      runtime_(std::move(runtime)),
      pattern_(std::move(pattern)),
      options_(options),
      member_(Runtime::new_member(options.name)) {
  poller_.add(news_.fd(), kNewsTag);
}

void PatternCore::enrol() {
  const auto counters = [this] {
    control::Counters none;
    none.delivery = delivery();
    return none;
  };
  const auto expelled = [this](const Error& why) {
    const std::lock_guard lock(mutex_);
    end_ = Result<>(Outcome::failed, why.what(), ErrorCause::no_right);
    news_.notify();
  };
  control::Member member = member_;
  member.counters = counters();
  review(runtime_->leases().hold(
      {.stream = pattern_, .member = member}, counters,
      {.readmitted = std::bind_front(&PatternCore::review, this), .expelled = expelled}));
}

// A stream that it follows learns of its own past runs.
void PatternCore::review(const control::Admission& admission) {
  const std::lock_guard lock(mutex_);
  const Time now = Clock::now();
  if (subscribed_at_ == kNever) subscribed_at_ = now;
  if (delivery() != Delivery::lossless) return;
  for (const control::PastRun& run : admission.past_runs) {
    if (run.age < now - subscribed_at_ && control::matches(pattern_, run.stream) &&
        !places_.contains(run.stream) && unseen_.size() < limits::kPublishers)
      unseen_.try_emplace(run.publisher, run, now);
  }
}

std::string PatternCore::unseen_loss(Time heard_by) {
  constexpr std::size_t kMostNamed = 4;
  std::vector<std::string> losses;
  for (auto& [publisher, entry] : unseen_) {
    auto& [run, heard_at] = entry;
    const auto place = places_.find(run.stream);
    if (heard_at != kNever && place != places_.end() &&
        std::ranges::count(streams_[place->second]->accounts(), publisher, &Account::epoch) > 0)
      heard_at = kNever;
    if (heard_at <= heard_by && losses.size() < kMostNamed)
      losses.push_back(describe_missed_run(run.stream, run));
  }
  return fmt::to_string(fmt::join(losses, "; "));
}

void PatternCore::open() {
  enrol();
  look();
  for (auto& [name, joining] : std::exchange(joining_, {})) joining.get();
  if (!refusals_.empty()) throw Error(refusals_.begin()->second);
  following_ = true;
  follower_ = std::jthread(std::bind_front(&PatternCore::follow, this));
}

void PatternCore::follow(const std::stop_token& stop) {
  for (std::unique_lock lock(mutex_); !stop.stop_requested();) {
    changed_.wait_for(lock, stop, kLookInterval,
                      [&] { return quiet_since_ != kNever && looked_at_ < quiet_since_; });
    if (stop.stop_requested()) return;
    const Time started = Clock::now();
    const bool ending = quiet_since_ != kNever && looked_at_ < quiet_since_;
    lock.unlock();
    try {
      if (ending) enrol();  // The registry may know of streams that came and went meanwhile.
      look();
    } catch (const std::exception& error) {
      engine::log_info(error.what());  // The registry may come back.
    }
    lock.lock();
    looked_at_ = started;
    if (quiet_since_ != kNever) news_.notify();
  }
}

// Joins go on side by side, as each publisher waits for only so long.
void PatternCore::look() {
  std::erase_if(joining_,
                [](const auto& one) { return one.second.wait_for(Duration()) == std::future_status::ready; });
  const std::vector<control::Stream> listed = runtime_->control().list(pattern_);
  const std::lock_guard lock(mutex_);
  for (const control::Stream& stream : listed) {
    if (stream.publishers.empty() || places_.contains(stream.name) || joining_.contains(stream.name))
      continue;
    if (streams_.size() + joins_ < kMaxFollowedStreams) {
      joining_.emplace(stream.name, std::async(std::launch::async, &PatternCore::join, this, stream.name));
      ++joins_;
    } else if (!end_) {
      end_ = Result<>(Outcome::failed, fmt::format("{} matches more streams than the limit of {}", pattern_,
                                                   kMaxFollowedStreams));
      news_.notify();
    }
  }
}

// A stream whose publishers refuse it is kept, and gives their failures. After any other error, it is tried
// again.
void PatternCore::join(const std::string& name) {
  SubscriberOptions options = options_;
  options.persistent = true;
  options.publishers = 1;
  std::shared_ptr<StreamCore> stream;
  std::optional<Error> refusal;
  try {
    stream = std::make_shared<StreamCore>(runtime_, name, options);
    stream->open(StreamCore::Parent{member_.id, subscribed_at_});
  } catch (const Error& error) {
    if (stream && !stream->has_publishers()) stream.reset();
    refusal = stream ? error : Error(error.code(), fmt::format("cannot join {}: {}", name, error.what()));
  } catch (const std::exception& error) {
    stream.reset();
    refusal = Error(ErrorCode::system, fmt::format("cannot join {}: {}", name, error.what()));
  }
  const std::lock_guard lock(mutex_);
  --joins_;
  if (!refusal) {
    refusals_.erase(name);
  } else if (refusals_.insert_or_assign(name, *refusal).second && following_) {
    engine::log_warning(refusal->what());
  }
  news_.notify();
  if (!stream) return;
  poller_.add(stream->fd(), streams_.size());
  places_.emplace(name, streams_.size());
  streams_.push_back(std::move(stream));
  changed_.notify_all();
}

void PatternCore::stop_following() {
  std::call_once(leaving_, [&] {
    follower_ = {};
    runtime_->leases().drop(member_.id);
    joining_.clear();
  });
}

void PatternCore::close(bool failed) {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    end_ = Result<>(Outcome::ended);
    news_.notify();
    changed_.notify_all();
  }
  stop_following();
  for (const std::shared_ptr<StreamCore>& stream : streams()) stream->close(failed);
}

bool PatternCore::closed() {
  const std::lock_guard lock(mutex_);
  return closed_;
}

PatternCore::Streams PatternCore::streams() {
  const std::lock_guard lock(mutex_);
  return streams_;
}

void PatternCore::fail(const Failure& failure) {
  if (failure_.message.empty() ||
      (failure_.cause == ErrorCause::frames_lost && failure.cause != failure_.cause))
    failure_ = failure;
}

std::size_t PatternCore::take(std::size_t number, std::size_t most, bool events, const Accept& accept) {
  std::size_t count = 0;
  StreamCore& stream = *streams_[number];
  const Result<> got = stream.receive(most, events, {}, [&](Delivered&& item) {
    ++count;
    accept(std::move(item));
  });
  if (got) quiet_since_ = kNever;
  if (got.outcome() != Outcome::timed_out && std::exchange(concluded_, false)) {
    losses_.clear();
    last_unseen_loss_.clear();
  }
  if (got.outcome() == Outcome::timed_out && got.cause() == ErrorCause::holds_all_frames)
    awaited_ = got.message();
  if (got.outcome() <= Outcome::timed_out) return count;
  any_ended_ = true;
  if (got.outcome() == Outcome::failed) fail({got.message(), got.cause()});
  if (const std::string lost = stream.loss(); !lost.empty()) losses_.try_emplace(number, lost);
  return count;
}

// Each that is ready has a turn before any has another.
std::size_t PatternCore::take_ready(std::size_t most, bool events, const Accept& accept) {
  std::size_t count = 0;
  for (bool fresh = false; count < most && !(fresh && turns_.empty());) {
    if (turns_.empty()) {
      fresh = true;
      std::ranges::copy(poller_.ready(), std::back_inserter(turns_));
      continue;
    }
    const std::uint64_t tag = turns_.back();
    turns_.pop_back();
    if (tag == kNewsTag) {
      news_.clear();
    } else {
      count += take(tag, most - count, events, accept);
    }
  }
  return count;
}

// The run is over once its streams have all ended, and the registry has since shown no new one.
std::optional<Result<>> PatternCore::conclude(std::size_t& count, std::size_t most, bool events,
                                              const Accept& accept) {
  const auto busy = [](const std::shared_ptr<StreamCore>& stream) { return stream->standing().busy; };
  if (!any_ended_ || std::ranges::any_of(streams_, busy)) {
    quiet_since_ = kNever;
    return std::nullopt;
  }
  std::size_t runs = 0;
  for (std::size_t number = 0; number < streams_.size() && count == 0; ++number) {
    count = take(number, most, events, accept);
    runs += streams_[number]->standing().publishers;
  }
  if (count > 0 || runs - runs_before_ < options_.publishers) return std::nullopt;
  if (quiet_since_ == kNever) {
    quiet_since_ = Clock::now();
    changed_.notify_all();
  }
  if (looked_at_ < quiet_since_ || joins_ > 0) return std::nullopt;
  for (const auto& [name, refusal] : std::exchange(refusals_, {})) fail({refusal.what(), refusal.cause()});
  // A stream that has had no publisher gives no outcome, though it may have missed whole runs.
  for (std::size_t number = 0; number < streams_.size(); ++number) {
    const std::string lost = streams_[number]->standing().loss;
    if (lost.empty()) continue;
    streams_[number]->write_off();
    losses_.try_emplace(number, lost);
    fail({lost, ErrorCause::frames_lost});
  }
  last_unseen_loss_ = unseen_loss(Clock::now());
  if (!last_unseen_loss_.empty()) fail({last_unseen_loss_, ErrorCause::frames_lost});
  for (auto& [publisher, entry] : unseen_) entry.second = kNever;
  const Failure why = std::exchange(failure_, {});
  Result<> outcome =
      why.message.empty() ? Result<>(Outcome::ended) : Result<>(Outcome::failed, why.message, why.cause);
  runs_before_ = runs;
  any_ended_ = false;
  quiet_since_ = kNever;
  concluded_ = true;
  if (!options_.persistent) end_ = outcome;
  return outcome;
}

Result<> PatternCore::receive_each(std::size_t most, bool events, Timeout timeout, const Accept& accept) {
  const Time limit = deadline_in(timeout);
  for (std::unique_lock lock(mutex_);; lock.lock()) {
    std::size_t count = 0;
    awaited_.clear();
    if (!end_) count = take_ready(most, events, accept);
    const std::optional<Result<>> outcome = end_ || count > 0 ? end_ : conclude(count, most, events, accept);
    if (count > 0) return Result<>(std::monostate());
    if (outcome) {
      if (!end_ || closed_) return *outcome;
      news_.notify();  // Other threads' waits are over too.
      lock.unlock();
      stop_following();
      for (const std::shared_ptr<StreamCore>& stream : streams()) stream->stop_joining();
      return *outcome;
    }
    if (Clock::now() >= limit) return timed_out();
    lock.unlock();
    pollfd watched{poller_.fd(), POLLIN, 0};
    if (!options_.busy_poll) engine::poll_until({&watched, 1}, limit);
  }
}

Result<> PatternCore::timed_out() const {
  if (!awaited_.empty()) return Result<>(Outcome::timed_out, awaited_, ErrorCause::holds_all_frames);
  return Result<>(Outcome::timed_out,
                  streams_.empty() ? "no stream that matches has come to " + runtime_->control().name() : "");
}

void PatternCore::put_back(Delivered frame) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<StreamCore> stream = streams_[places_.at(frame.connection->stream())];
  lock.unlock();
  stream->put_back(std::move(frame));
}

// A stream is listed before its publisher can be joined, and nothing says when that has been.
Result<Description> PatternCore::description(Timeout timeout) {
  constexpr Duration kRecheck = std::chrono::milliseconds(20);
  const Time limit = deadline_in(timeout);
  for (std::unique_lock lock(mutex_);; changed_.wait_until(lock, std::min(limit, Clock::now() + kRecheck))) {
    for (std::size_t place = streams_.size(); place-- > 0;) {
      if (Result<Description> found = streams_[place]->description({})) return found;
    }
    if (end_) return end_->retyped<Description>();
    if (Clock::now() >= limit) return timed_out().retyped<Description>();
  }
}

std::optional<Path> PatternCore::path() {
  for (const std::shared_ptr<StreamCore>& stream : streams()) {
    if (std::optional<Path> found = stream->path()) return found;
  }
  return std::nullopt;
}

SubscriberStats PatternCore::stats() {
  using Stats = SubscriberStats;
  Stats sum;
  for (const std::shared_ptr<StreamCore>& stream : streams()) {
    const Stats one = stream->stats();
    for (const auto field :
         {&Stats::published, &Stats::delivered, &Stats::skipped, &Stats::lost, &Stats::bytes,
          &Stats::fragments, &Stats::repair_fragments, &Stats::duplicate_packets, &Stats::rejected_packets,
          &Stats::redelivered, &Stats::copied})
      sum.*field += one.*field;
  }
  return sum;
}

std::vector<Account> PatternCore::accounts() {
  std::vector<Account> all;
  for (const std::shared_ptr<StreamCore>& stream : streams())
    std::ranges::move(stream->accounts(), std::back_inserter(all));
  return all;
}

std::string PatternCore::loss() {
  const std::lock_guard lock(mutex_);
  std::set losses{last_unseen_loss_, unseen_loss(Clock::now() - kWelcomeLimit)};
  for (const auto& [place, lost] : losses_) losses.insert(lost);
  for (const std::shared_ptr<StreamCore>& stream : streams_) losses.insert(stream->standing().loss);
  losses.erase("");
  return fmt::to_string(fmt::join(losses, "; "));
}

}  // namespace framecast::pipeline
