// What a subscriber does when a publisher's connection breaks, or the publisher dies.
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "pipeline/subscribe/core.hpp"

namespace framecast::pipeline {
namespace {

constexpr Duration kRejoinPause = std::chrono::milliseconds(100);
constexpr Duration kLately = 4 * mcast::kIdleHeartbeat;

void learn(JoinPlan& next, const Joined& joined, const std::optional<control::Member>& listed) {
  if (listed && !listed->endpoints.empty()) next.publisher.endpoints = listed->endpoints;
  if (!joined.connection) return;
  next.called = joined.called;
  next.via = joined.via;
}

}  // namespace

// With no complaint, the connection has broken and has nothing more to give.
void StreamCore::start_rejoin(std::uint64_t epoch, std::optional<mcast::Complaint> complaint) {
  const Sequencer* sequencer = closed_ ? nullptr : sequencers_.find(epoch);
  if (sequencer == nullptr || !sequencer->failover().can_rejoin() || !courted_.insert(epoch).second) return;
  JoinPlan plan = plans_.at(epoch);
  sequencer->resume_in(plan.interest);
  plan.hung_up = !complaint;
  const Transport used = sequencer->path().transport;
  using Remedy = mcast::Complaint::Remedy;
  const Remedy remedy = complaint ? complaint->remedy : Remedy::rejoin;
  if (complaint && remedy == Remedy::tcp) {
    plan.options.transport = Transport::tcp;
    plan.own_lane = used == Transport::tcp;
    plan.passed_over =
        fmt::format("; not {}: {}", plan.own_lane ? "in a tree" : to_string(used), complaint->why);
  } else {
    std::vector<control::Endpoint>& endpoints = plan.publisher.endpoints;
    const auto same = std::ranges::find(endpoints, used, &control::Endpoint::transport);
    if (same != endpoints.end()) endpoints.erase(endpoints.begin(), same);
  }
  const bool outage = remedy == Remedy::rejoin;
  plan.needs_all_rails = remedy == Remedy::all_rails;
  Connection& old = *sequencer->failover().current();
  const Connection::News& news = old.news();
  // The publisher may only have paused, and a worker would never return to a rail that it has left.
  const bool suspects = news.culprit || plan.interest.delivery != Delivery::worker;
  if (outage && suspects && !(news.ending && news.ending->dropped)) plan.suspect_rail = old.suspect_rail();
  plan.still_heard = complaint && news.alive_until + kLately > old.time();
  // Its way stays as it was, and so do the reasons for that.
  if (remedy == Remedy::tree) {
    plan.passed_over = old.passed_over();
    plan.multicast_blocked = old.path().multicast_blocked;
  }
  errands_.run([this, plan, remedy, why = complaint ? complaint->why : sequencer->failover().trouble()] {
    rejoin(plan, remedy, why);
  });
}

// One try, which needs no registry unless the publisher has to call. An old connection that still runs stays
// until the new one has started, so the publisher keeps every frame that it lacks.
void StreamCore::rejoin(const JoinPlan& plan, mcast::Complaint::Remedy remedy, const std::string& why) {
  const bool outage = remedy == mcast::Complaint::Remedy::rejoin;
  Joined joined;
  try {
    joined = join(plan, stop_.get_token());
    if (!joined.connection)
      engine::log_info(fmt::format("no answer from the publisher of {} {}", stream_, joined.silence));
  } catch (const std::exception& error) {
    engine::log_info(fmt::format("cannot join {} again: {}", stream_, error.what()));
  }
  if (joined.connection && remedy != mcast::Complaint::Remedy::tree) {
    const Path& path = joined.connection->path();
    engine::log_warning(
        outage ? fmt::format("joined {} again by {}, as {}", stream_, describe_way(path), why)
               : fmt::format("now receiving {} by {}: {}", stream_, describe_way(path), path.why));
  }
  // A card that has just come back refuses calls, until its publisher listens again.
  const bool by_rdma = plan.publisher.endpoints.front().transport == Transport::rdma;
  const std::optional<control::Member> listed =
      joined.gone && by_rdma ? look_up_publisher(plan) : std::nullopt;
  auto lock = inbox_.lock();
  if (const auto next = plans_.find(plan.publisher.id); next != plans_.end())
    learn(next->second, joined, listed);
  Sequencer* sequencer = sequencers_.find(plan.publisher.id);
  if (sequencer != nullptr && joined.connection) {
    sequencer->move_to(std::move(joined.connection), outage);
  } else if (sequencer != nullptr && outage) {
    sequencer->failover().rejoin_failed(joined.gone && !listed && !plan.still_heard,
                                        plan.options.silence_limit);
    inbox_.notify_all();
    inbox_.wait_aside(lock, kRejoinPause, [&] { return closed_; });
  }
  courted_.erase(plan.publisher.id);
  inbox_.notify_all();
}

// A crash is made good by a later publisher of the same source, which may have come already.
void StreamCore::note_crash(const Crash& crash) {
  for (Sequencer& other : sequencers_.all()) {
    if (!other.succeeds(crash)) continue;
    --publishers_ever_;
    return;
  }
  if (vacancies_.size() == limits::kPublishers) {
    if (failure_.message.empty()) failure_ = vacancies_.front().failure;
    vacancies_.pop_front();
  }
  vacancies_.push_back(crash);
  engine::log_info(crash.failure.message);
  errands_.run_before_end([this, epoch = crash.epoch] {
    auto lock = inbox_.lock();
    inbox_.wait_aside(lock, plan_.options.restart_limit,
                      [&] { return closed_ || std::ranges::count(vacancies_, epoch, &Crash::epoch) == 0; });
  });
}

// What a dead worker had not finished has gone to the others, if one of those has finished since.
void StreamCore::excuse_workers() {
  static constexpr Duration kNoticeTime = std::chrono::seconds(1);
  const auto excuse = [this](const Crash& crash) {
    return crash.failure.cause != ErrorCause::frames_lost && crash.time - kNoticeTime <= finished_at_;
  };
  if (std::erase_if(vacancies_, excuse) > 0) inbox_.notify_all();
}

void StreamCore::fill_vacancy(Sequencer& newcomer) {
  const auto vacancy =
      std::ranges::find_if(vacancies_, [&](const Crash& crash) { return newcomer.succeeds(crash); });
  if (vacancy == vacancies_.end()) return;
  vacancies_.erase(vacancy);
  --publishers_ever_;
}

}  // namespace framecast::pipeline
