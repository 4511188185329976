#include "pipeline/subscriber_core.hpp"

#include <fmt/format.h>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "mcast/transports.hpp"

namespace framecast::pipeline {
namespace {

using engine::fail;
using engine::quote;

constexpr Duration kRetryPause = std::chrono::milliseconds(200);
// A publisher that does not answer may have died. If the registry lists it for longer than this, it has not.
constexpr Duration kPatience = control::kLease + std::chrono::seconds(3);

}  // namespace

SubscriberCore::SubscriberCore(std::shared_ptr<Runtime> runtime, std::string stream,
                               const SubscriberOptions& options)
    : runtime_(std::move(runtime)),
      stream_(std::move(stream)),
      options_(options),
      member_(Runtime::new_member(options.name)),
      device_(runtime_->device(options.memory)) {
  check_positive("silence_limit", options.silence_limit);
  slot_count(options.slots, 0);
  mcast::check_transport(options.transport);
}

control::Grant SubscriberCore::enrol() {
  const auto meter = [this] {
    const std::lock_guard lock(mutex_);
    return feed_ ? feed_->counters() : control::Counters();
  };
  return runtime_->leases().hold({stream_, member_}, meter).grant;
}

void SubscriberCore::open() {
  enrol();
  searcher_ = std::jthread([this](const std::stop_token& stop) { search(stop); });
  std::unique_lock lock(mutex_);
  // A try to join has limits of its own. A daemon that freezes has none, and is awaited in the background.
  wait(changed_, lock, control::kLease, [&] { return settled_; });
  changed_.wait(lock, [&] { return settled_ || !joining_; });
  if (failure_) throw Error(*failure_);
}

void SubscriberCore::close() {
  std::call_once(closing_, [this] {
    settle([&] { closed_ = true; });
    searcher_ = {};
    if (feed_) feed_->close();
    runtime_->leases().drop(member_.id);
  });
}

Result<Feed*> SubscriberCore::await_feed(Timeout timeout) {
  std::unique_lock lock(mutex_);
  const bool woken = wait(changed_, lock, timeout, [&] { return feed_ || failure_ || closed_; });
  if (feed_) return Result(feed_.get());
  if (failure_) return Result<Feed*>(Outcome::failed, failure_->what());
  return Result<Feed*>(woken ? Outcome::ended : Outcome::timed_out);
}

std::optional<Path> SubscriberCore::path() {
  const std::lock_guard lock(mutex_);
  if (!feed_) return std::nullopt;
  Path path = feed_->path();
  path.why += passed_over_;
  return path;
}

void SubscriberCore::settle(const std::function<void()>& change) {
  const std::lock_guard lock(mutex_);
  if (change) change();
  settled_ = true;
  changed_.notify_all();
}

void SubscriberCore::search(const std::stop_token& stop) {
  bool over = false;
  while (!over && !stop.stop_requested()) {
    try {
      runtime_->control().watch(stream_, stop, [&](const control::Stream& stream) {
        over = consider(stream, stop);
        return over;
      });
    } catch (const std::exception& error) {
      engine::log_info(error.what());  // The daemon may come back.
      settle();
      std::this_thread::sleep_for(kRetryPause);
    }
  }
}

// Returns true once the search is over. Only the daemon's failures escape.
bool SubscriberCore::consider(const control::Stream& stream, const std::stop_token& stop) {
  if (!stream.description || stream.publishers.empty() || stream.publishers.front().endpoints.empty()) {
    settle();
    return false;
  }
  const control::Member& publisher = stream.publishers.front();
  const auto still_listed = [&] {
    const std::vector<control::Stream> listed = runtime_->control().list(stream_);
    return !listed.empty() &&
           std::ranges::count(listed.front().publishers, publisher.id, &control::Member::id) > 0;
  };
  const auto give_up = [&](ErrorCode code, std::string_view why) {
    settle([&] { failure_.emplace(code, fmt::format("cannot join {}: {}", stream_, why)); });
    runtime_->leases().drop(member_.id);
    return true;
  };

  joining_ = true;
  const Time deadline = Clock::now() + kPatience;
  do {
    const control::Grant grant = enrol();
    std::optional<std::string> silence;
    try {
      check_suits(publisher, *stream.description);
      silence = join({stream_, member_.name, *stream.description, grant, publisher.id, {}}, publisher, stop);
    } catch (const Error& error) {
      return give_up(error.code(), error.what());
    }
    if (!silence) return true;
    if (Clock::now() > deadline && still_listed()) {
      return give_up(ErrorCode::unreachable,
                     fmt::format("its publisher {} cannot be reached {}; check the firewall",
                                 quote(publisher.name), *silence));
    }
    settle();
    std::this_thread::sleep_for(kRetryPause);
  } while (!stop.stop_requested() && still_listed());
  return false;
}

void SubscriberCore::check_suits(const control::Member& publisher, const Description& description) const {
  control::check_description(description);
  if (options_.dtype.value_or(description.dtype) != description.dtype ||
      options_.shape.value_or(description.shape) != description.shape) {
    fail(ErrorCode::conflict, "the expected frame description, {}[{}], conflicts with the stream's ({})",
         to_string(options_.dtype.value_or(description.dtype)),
         fmt::join(options_.shape.value_or(description.shape), ","), to_string(description));
  }
  if (publisher.endpoints.front().address.is_loopback() && publisher.network != member_.network) {
    fail(ErrorCode::unreachable,
         "its publisher on {} keeps to that host's loopback; give it an interface to send on",
         quote(publisher.host));
  }
}

// Tries each transport that both ends allow, best first. Returns nothing once joined, or who did not answer.
std::optional<std::string> SubscriberCore::join(Feed::Plan plan, const control::Member& publisher,
                                                const std::stop_token& stop) {
  std::optional<Error> error;
  std::optional<std::string> silence;
  std::string passed_over;
  for (const control::Endpoint& endpoint : publisher.endpoints) {
    if (options_.transport != Transport::automatic && options_.transport != endpoint.transport) continue;
    plan.endpoint = endpoint;
    std::string why;
    try {
      auto feed = std::make_unique<Feed>(*runtime_, device_, options_, plan);
      const std::stop_callback cancel(stop, [&, &running = *feed] { running.close(); });
      const std::optional<Feed::Ending> ending = feed->await_start();
      if (!ending) {
        engine::log_info(fmt::format("receiving {} by {} on {}: {}{}", stream_, to_string(endpoint.transport),
                                     feed->path().interface, feed->path().why, passed_over));
        settle([&] {
          feed_ = std::move(feed);
          passed_over_ = passed_over;
        });
        runtime_->leases().report_now();
        return std::nullopt;
      }
      if (ending->cause == mcast::Session::Cause::failed) throw Error(ErrorCode::unreachable, ending->why);
      silence = why = fmt::format("at {} ({})", endpoint.address.text(), ending->why);
    } catch (const Error& failure) {
      why = failure.what();
      error.emplace(failure.code(), why + passed_over);
    }
    if (stop.stop_requested()) return why;
    passed_over += fmt::format("; not {}: {}", to_string(endpoint.transport), why);
  }
  if (silence) return silence;
  if (error) throw Error(*error);
  fail(ErrorCode::unavailable, "its publisher offers {}, not {}",
       to_string(publisher.endpoints.front().transport), to_string(options_.transport));
}

}  // namespace framecast::pipeline
