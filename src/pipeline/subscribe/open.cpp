#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "pipeline/subscribe/core.hpp"

namespace framecast::pipeline {

StreamCore::StreamCore(std::shared_ptr<Runtime> runtime, std::string stream, const SubscriberOptions& options,
                       LandingPlan landing)
    : SubscriberCore(runtime->device(options.memory), options),
      plan_{std::move(runtime),
            std::make_shared<Inbox>(),
            options,
            Runtime::new_member(options.name),
            landing.shareable,
            stream,
            std::make_shared<Pools>(std::move(landing.reservations))},
      inbox_(*plan_.inbox),
      stream_(std::move(stream)) {}

control::Admission StreamCore::enrol(control::MemberId publisher) {
  control::Member member = plan_.subscriber;
  member.counters = counters();
  {
    const std::lock_guard lock(inviting_);
    member.invitations = invitations_;
  }
  const auto admitted = [this](const control::Admission& admission) {
    const auto lock = inbox_.lock();
    if (delivery() == Delivery::lossless && !complete_) missed_runs_.review(admission.past_runs);
  };
  control::Admission admission = plan_.runtime->leases().hold(
      {.stream = stream_, .member = member, .wanted = publisher}, [this] { return counters(); },
      {nullptr, admitted, std::bind_front(&StreamCore::on_expelled, this)});
  admitted(admission);
  return admission;
}

std::optional<bool> StreamCore::try_to_enrol(control::MemberId publisher) try {
  return enrol(publisher).grants.contains(publisher);
} catch (const Error& error) {
  engine::log_info(error.what());
  return std::nullopt;
}

std::optional<bool> StreamCore::invite(const control::Invitation& invitation) {
  {
    const std::lock_guard lock(inviting_);
    std::erase_if(invitations_,
                  [&](const control::Invitation& old) { return old.publisher == invitation.publisher; });
    if (invitation.address.port != 0) invitations_.push_back(invitation);
  }
  return try_to_enrol(invitation.publisher);
}

void StreamCore::open(const std::optional<Parent>& parent) {
  if (parent) {
    plan_.subscriber.id = control::member_for(parent->id, stream_);
    const auto lock = inbox_.lock();
    missed_runs_.on_subscribed(parent->subscribed_at);  // So that runs since then count as missed.
  }
  plan_.runtime->leases().recall_publishers(stream_);
  enrol();
  auto lock = inbox_.lock();
  if (!parent) missed_runs_.on_subscribed(Clock::now());
  searcher_ = std::jthread([this] { search(); });
  // A try to join has limits of its own. A registry that freezes has none, and is awaited in the background.
  inbox_.wait_aside(lock, control::kLease, [&] { return looked_; });
  inbox_.wait_aside(lock, kForever, [&] { return first_tries_ == 0; });
  if (refusal_ && !description_) throw Error(*refusal_);
}

void StreamCore::close(bool failed) {
  std::call_once(closing_, [this, failed] {
    {
      const auto lock = inbox_.lock();
      closed_ = complete_ = true;
      missed_runs_.close();
      inbox_.notify_all();
    }
    // Nothing else touches these once it is closed.
    for (const Delivered& frame : std::exchange(put_back_, {}))
      frame.connection->release_now(frame.id, false);
    stop_.request_stop();
    searcher_ = {};
    errands_.await_all();
    std::vector<std::shared_ptr<Connection>> connections;
    {
      auto lock = inbox_.lock();
      for (Sequencer& sequencer : sequencers_.all()) sequencer.close();
      connections.swap(sequencers_.retired());
      for (const std::shared_ptr<Connection>& connection : connections) {
        if (!failed) connection->part_in_good_order();
        connection->leave();
      }
      inbox_.wait_aside(lock, 3 * mcast::kLinger, [&] {
        return std::ranges::all_of(
            connections, [](const auto& connection) { return connection->news().ending.has_value(); });
      });
    }
    plan_.runtime->leases().drop(plan_.subscriber.id);
  });
}

void StreamCore::stop_joining() {
  {
    const auto lock = inbox_.lock();
    complete_ = true;
  }
  // One that has only just come must not wait for a reader that has ended.
  if (has_publishers()) return close(true);
  plan_.runtime->leases().drop(plan_.subscriber.id);
}

}  // namespace framecast::pipeline
