// What a subscriber does when a publisher's feed breaks, or the publisher dies.
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "pipeline/subscribe/core.hpp"

namespace framecast::pipeline {
namespace {

constexpr Duration kRejoinPause = std::chrono::milliseconds(100);

void learn(JoinPlan& next, const Joined& joined, const std::optional<control::Member>& listed) {
  if (listed && !listed->endpoints.empty()) next.publisher.endpoints = listed->endpoints;
  if (!joined.feed) return;
  next.called = joined.called;
  next.via = joined.via;
}

}  // namespace

// With no complaint, the feed has broken and has nothing more to give.
void SubscriberCore::start_rejoin(std::uint64_t epoch, std::optional<mcast::Complaint> complaint) {
  const Source* source = closed_ ? nullptr : source_of(epoch);
  if (source == nullptr || !source->can_rejoin() || !courted_.insert(epoch).second) return;
  JoinPlan plan = plans_.at(epoch);
  source->resume_in(plan.interest);
  plan.hung_up = !complaint;
  const Transport used = source->path().transport;
  if (complaint && complaint->needs_tcp) {
    plan.options.transport = Transport::tcp;
    plan.passed_over = fmt::format("; not {}: {}", to_string(used), complaint->why);
  } else {
    std::vector<control::Endpoint>& endpoints = plan.publisher.endpoints;
    const auto same = std::ranges::find(endpoints, used, &control::Endpoint::transport);
    if (same != endpoints.end()) endpoints.erase(endpoints.begin(), same);
  }
  const bool outage = !complaint || !complaint->needs_tcp;
  run_errand([this, plan, outage, why = complaint ? complaint->why : source->trouble()] {
    rejoin(plan, outage, why);
  });
}

// One try, which needs no registry unless the publisher has to call. An old feed that still runs stays until
// the new one has started, so the publisher keeps every frame that it lacks.
void SubscriberCore::rejoin(const JoinPlan& plan, bool outage, const std::string& why) {
  Joined joined;
  try {
    joined = join(plan, stop_.get_token());
    if (!joined.feed)
      engine::log_info(fmt::format("no answer from the publisher of {} {}", stream_, joined.silence));
  } catch (const std::exception& error) {
    engine::log_info(fmt::format("cannot join {} again: {}", stream_, error.what()));
  }
  if (joined.feed) {
    const Path& path = joined.feed->path();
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
  Source* source = source_of(plan.publisher.id);
  if (source != nullptr && joined.feed) {
    source->move_to(std::move(joined.feed), outage);
  } else if (source != nullptr && outage) {
    source->rejoin_failed(joined.gone && !listed, plan.options.silence_limit);
    inbox_.notify_all();
    inbox_.wait_aside(lock, kRejoinPause, [&] { return closed_; });
  }
  courted_.erase(plan.publisher.id);
  inbox_.notify_all();
}

// A crash is made good by a later publisher of the same source, which may have come already.
void SubscriberCore::note_crash(const Crash& crash) {
  for (Source& other : sources_) {
    if (!other.succeeds(crash)) continue;
    --sources_ever_;
    return;
  }
  if (vacancies_.size() == limits::kPublishers) {
    if (failure_.empty()) failure_ = vacancies_.front().message;
    vacancies_.pop_front();
  }
  vacancies_.push_back(crash);
  engine::log_info(crash.message);
  ++unsettled_;
  run_errand([this, epoch = crash.epoch] {
    auto lock = inbox_.lock();
    inbox_.wait_aside(lock, plan_.options.restart_limit,
                      [&] { return closed_ || std::ranges::count(vacancies_, epoch, &Crash::epoch) == 0; });
    --unsettled_;
    inbox_.notify_all();
  });
}

void SubscriberCore::fill_vacancy(Source& newcomer) {
  const auto vacancy =
      std::ranges::find_if(vacancies_, [&](const Crash& crash) { return newcomer.succeeds(crash); });
  if (vacancy == vacancies_.end()) return;
  vacancies_.erase(vacancy);
  --sources_ever_;
}

}  // namespace framecast::pipeline
