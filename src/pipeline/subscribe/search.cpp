#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "pipeline/subscribe/core.hpp"

namespace framecast::pipeline {
namespace {

using engine::fail;

constexpr Duration kRetryPause = std::chrono::milliseconds(200);
// A publisher that does not answer may have died. If the registry lists it for longer than this, it has not.
constexpr Duration kPatience = control::kLease + std::chrono::seconds(3);
// A new publisher may have stopped waiting by then, as word of it may have been late too.
constexpr Duration kSlowJoin = kWelcomeLimit - 2 * control::kReportInterval;

// A publisher with no descriptor left cannot answer, but still reports to the registry.
std::optional<std::string> shortage_of(const JoinPlan& plan) {
  const std::optional<control::Member> publisher = look_up_publisher(plan);
  if (!publisher || publisher->counters.descriptor_limit == 0) return std::nullopt;
  return fmt::format("its publisher {} has reached its limit of {} open files; raise ulimit -n there",
                     engine::quote(publisher->name), publisher->counters.descriptor_limit);
}

}  // namespace

void StreamCore::pause(Duration time) {
  auto lock = inbox_.lock();
  inbox_.wait_aside(lock, time, [&] { return closed_; });
}

void StreamCore::search() {
  bool left = false;
  bool over = false;
  // Once it has left the registry, it still follows the addresses of publishers that have frames for it.
  const auto watcher = [&](const control::Stream& stream) {
    if (consider(stream) && !std::exchange(left, true)) plan_.runtime->leases().drop(plan_.subscriber.id);
    const auto lock = inbox_.lock();
    return over = left && plans_.empty();
  };
  Time retried_at{};
  for (bool again = false; !over && !stop_.stop_requested(); again = true) {
    try {
      if (again && !left) {
        enrol();  // The registry may be a new one.
        const auto lock = inbox_.lock();
        missed_runs_.on_returned();
      }
      plan_.runtime->control().watch(stream_, stop_.get_token(), watcher);
    } catch (const std::exception& error) {
      engine::log_info(error.what());
      {
        const auto lock = inbox_.lock();
        opening_ = false;
        looked_ = looked_ || again;
        inbox_.notify_all();
      }
      // The first time, another process may be taking over, and a new publisher may be about to count us.
      if (Clock::now() < std::exchange(retried_at, Clock::now()) + 2 * kRetryPause) pause(kRetryPause);
    }
  }
}

// Whether all the publishers that it expects have come, and none will send more.
bool StreamCore::at_rest() const {
  return publishers_ever_ >= std::max<std::size_t>(plan_.options.publishers, 1) && !unsettled() &&
         !opening_ && std::ranges::all_of(sequencers_.active(), [](const Sequencer* one) {
           return one->failover().concluded();
         });
}

bool StreamCore::complete() {
  if (!complete_ && delivery() == Delivery::lossless && at_rest())
    missed_runs_.catch_up([this] { try_to_enrol(0); });
  complete_ = complete_ || (!plan_.options.persistent && at_rest());
  return complete_;
}

void StreamCore::warn_of_shared_sources(const control::Stream& stream) {
  std::map<std::uint64_t, const control::Member*> by_source;
  for (const control::Member& publisher : stream.publishers) {
    const control::Member& first = *by_source.try_emplace(publisher.source, &publisher).first->second;
    if (first.process == publisher.process || std::exchange(warned_of_sources_, true)) continue;
    engine::log_warning(fmt::format(
        "{}: the publishers {} and {} have the same source id, {}; only epochs tell their frames apart",
        stream_, engine::quote(first.name), engine::quote(publisher.name), publisher.source));
  }
}

// Returns true once it takes no more publishers.
bool StreamCore::consider(const control::Stream& stream) {
  const auto lock = inbox_.lock();
  key_ids_.clear();
  for (const control::Member& publisher : stream.publishers) {
    if (publisher.key_id != 0) key_ids_[publisher.id] = publisher.key_id;
    follow_key(publisher.id);
    if (const auto joined = plans_.find(publisher.id); joined != plans_.end() && !publisher.endpoints.empty())
      joined->second.publisher.endpoints = publisher.endpoints;
  }
  if (complete()) return true;
  if (!stream.publishers.empty() && !stream.description) {
    engine::log_warning(fmt::format("cannot join {}: its element type needs a newer Framecast", stream_));
  }
  warn_of_shared_sources(stream);
  listed_.clear();
  opening_ = false;
  for (const control::Member& publisher : stream.publishers) {
    listed_[publisher.id] = publisher.endpoints;
    opening_ = opening_ || publisher.endpoints.empty();
    const std::optional<Description>& description = stream.description_of(publisher);
    if (publisher.endpoints.empty() || !description || sequencers_.find(publisher.id) != nullptr) continue;
    if (!courted_.insert(publisher.id).second) continue;
    ++first_tries_;
    ++awaited_joins_;
    JoinPlan plan = plan_;
    plan.publisher = publisher;
    plan.publishers = stream.publishers.size();
    plan.interest = interest_of(plan.options, plan.subscriber.id, description->frame_bytes);
    plan.run =
        std::make_shared<Run>(*description, plan.interest.slots, publisher.shares_process(plan.subscriber));
    missed_runs_.on_listed(publisher.id);
    const bool owed = looked_ && plan.options.delivery == Delivery::lossless;
    errands_.run([this, plan, owed] { court(plan, owed); });
  }
  looked_ = true;
  inbox_.notify_all();
  return complete();
}

// Tries to join one publisher, for as long as the registry lists it. Its frames are `owed` if it came later
// than this subscriber. It waits for a while for one that reports to the registry, so only a lapse in that,
// late word of it, or a try that was slow or not answered can cost a whole run.
void StreamCore::court(JoinPlan plan, bool owed) {
  const Time heard_at = Clock::now();
  const Time awaited_until = heard_at + kPatience;
  Time last_try = awaited_until;
  bool awaited = true;
  bool found_gone = false;
  Time gone_by = heard_at;
  bool too_late = false;
  for (bool first = true;; first = false) {
    const Try outcome = try_to_join(plan, Clock::now() > last_try);
    const bool decided = outcome == Try::decided;
    const bool slow = !found_gone && Clock::now() - heard_at > kSlowJoin;
    too_late = too_late || slow || outcome == Try::unanswered;
    if (!found_gone) gone_by = Clock::now();
    found_gone = found_gone || outcome == Try::gone;
    if (outcome == Try::no_grant)
      last_try = Clock::now() + kPatience;  // This host may be the one that is cut off.
    auto lock = inbox_.lock();
    // The stream may end as soon as this join is no longer awaited, so any suspicion comes first.
    const auto settle = [&] {
      const bool lapsed = missed_runs_.away_until() + control::kReportInterval > heard_at;
      if (!decided && !complete_ && owed && (lapsed || too_late)) {
        owed = false;
        missed_runs_.suspect({plan.publisher.id, plan.publisher.name, plan.publisher.source});
      } else if (!decided && !complete_ && owed && awaited) {
        errands_.run_before_end([this, id = plan.publisher.id, gone_by] { check_lifetime(id, gone_by); });
      }
      awaited_joins_ -= std::exchange(awaited, false) ? 1U : 0U;
    };
    first_tries_ -= first ? 1 : 0;
    if (decided || outcome == Try::gone || Clock::now() > awaited_until + kPatience) settle();
    inbox_.notify_all();
    if (!decided) inbox_.wait_aside(lock, kRetryPause, [&] { return closed_; });
    if (decided || complete() || !listed_.contains(plan.publisher.id)) {
      settle();
      courted_.erase(plan.publisher.id);
      inbox_.notify_all();
      const bool over = complete() && !closed_;
      lock.unlock();
      if (over) plan_.runtime->leases().drop(plan_.subscriber.id);
      return;
    }
    if (const auto& endpoints = listed_.at(plan.publisher.id); !endpoints.empty())
      plan.publisher.endpoints = endpoints;
  }
}

// For a publisher that went before it could be joined. Only the registry knows whether word of it came late,
// so that it had time to publish.
void StreamCore::check_lifetime(control::MemberId publisher, Time gone_by) try {
  auto lock = inbox_.lock();
  inbox_.wait_aside(lock, control::kReportInterval, [&] { return closed_ || !listed_.contains(publisher); });
  if (closed_) return;
  lock.unlock();
  const std::vector<control::PastRun> runs = enrol().past_runs;
  lock = inbox_.lock();
  for (const control::PastRun& run : runs) {
    if (run.publisher == publisher && gone_by - (Clock::now() - run.age) > kSlowJoin)
      missed_runs_.suspect(run);
  }
} catch (const Error& error) {
  engine::log_info(error.what());
}

template <class Start>
Sequencer& StreamCore::add_sequencer(const control::Member& publisher, Start start, bool from_first) {
  missed_runs_.on_accounted(publisher.id);
  ++publishers_ever_;
  return sequencers_.add({stream_, publisher.name, publisher.id, plan_.options.delivery, from_first,
                          plan_.options.sources, plan_.options.ordered},
                         std::move(start));
}

// Once it is decided, the publisher has a sequencer, whether it was joined or not.
StreamCore::Try StreamCore::try_to_join(JoinPlan& plan, bool last_try) {
  bool granted = false;
  try {
    const control::Admission admission = enrol(plan.publisher.id);
    if (!admission.grants.contains(plan.publisher.id))
      fail(ErrorCode::unreachable, "its publisher has left the registry");
    plan.grant = admission.grants.at(plan.publisher.id);
    plan.keys = plan.grant.keyring();
    granted = true;

    if (const Description& frames = plan.run->description; plan.options.rows || plan.options.bytes)
      plan.run->cut = Cut::of(frames, frames.frame_bytes, plan.options.rows, plan.options.bytes);
    plan.on_complaint = [this, epoch = plan.publisher.id](mcast::Complaint complaint) {
      start_rejoin(epoch, complaint);
    };
    plan.invite = std::bind_front(&StreamCore::invite, this);

    Joined joined = join(plan, stop_.get_token());
    if (!joined.connection && !last_try) return joined.gone ? Try::gone : Try::unanswered;
    if (!joined.connection) {
      fail(ErrorCode::unreachable, "its publisher {} cannot be reached {}; check the firewall",
           engine::quote(plan.publisher.name), joined.silence);
    }
    const Path& path = joined.connection->path();
    const auto log = path.transport == Transport::tcp && plan.options.transport == Transport::automatic &&
                             plan.publisher.endpoints.size() > 1 && !plan.grant.no_multicast
                         ? engine::log_warning
                         : engine::log_info;
    log(fmt::format("receiving {} by {}: {}", stream_, describe_way(path), path.why));
    plan.runtime->leases().report_soon(plan.subscriber.id);
    const auto lock = inbox_.lock();
    description_ = plan.run->shown();
    slots_ = plan.interest.slots;
    const Duration subscribed_for = joined.asked_at - missed_runs_.subscribed_at();
    const mcast::Welcome& welcome = joined.connection->welcome();
    const bool from_first =
        plan.options.delivery == Delivery::lossless && welcome.role != mcast::Role::required &&
        std::cmp_less(welcome.age_ms, std::chrono::floor<std::chrono::milliseconds>(subscribed_for).count());
    Sequencer& newcomer = add_sequencer(plan.publisher, std::move(joined.connection), from_first);
    plan.called = joined.called;
    plan.via = joined.via;
    plans_.emplace(plan.publisher.id, plan);
    follow_key(plan.publisher.id);
    if (!expulsion_.empty()) newcomer.failover().give_up();
    fill_vacancy(newcomer);
  } catch (const std::exception& error) {
    if (!granted) return Try::no_grant;  // The registry may come back, and know it again.
    const auto* known = dynamic_cast<const Error*>(&error);
    const bool unanswered = known != nullptr && known->code() == ErrorCode::unreachable;
    const Error refusal(known != nullptr ? known->code() : ErrorCode::system,
                        fmt::format("cannot join {}: {}", stream_,
                                    unanswered ? shortage_of(plan).value_or(error.what()) : error.what()),
                        known != nullptr ? known->cause() : ErrorCause::other);
    const auto lock = inbox_.lock();
    if (listed_.size() > 1)
      engine::log_warning(refusal.what());  // The others' frames will hide it until the end.
    if (!refusal_) refusal_ = refusal;
    add_sequencer(plan.publisher, std::string(refusal.what()));
  }
  return Try::decided;
}

}  // namespace framecast::pipeline
