// What a subscriber does when the daemon's rights change: it fetches its publishers' new keys, or ends.
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "pipeline/subscribe/core.hpp"

namespace framecast::pipeline {
namespace {

constexpr Duration kFetchPause = std::chrono::milliseconds(200);

}  // namespace

void StreamCore::follow_key(control::MemberId publisher) {
  const auto plan = plans_.find(publisher);
  const auto listed = key_ids_.find(publisher);
  if (closed_ || plan == plans_.end() || listed == key_ids_.end()) return;
  const std::shared_ptr<engine::Keyring>& keys = plan->second.keys;
  if (keys && !keys->has_had(listed->second) && rekeying_.insert(publisher).second)
    errands_.run([this, publisher, keys] { fetch_key(publisher, *keys); });
}

// If the key comes late, the connection breaks, and is joined again as after an outage.
void StreamCore::fetch_key(control::MemberId publisher, engine::Keyring& keys) {
  for (;;) {
    std::optional<std::uint64_t> ticket;
    try {
      const control::Admission admission = enrol(publisher);
      if (const auto grant = admission.grants.find(publisher);
          grant != admission.grants.end() && !grant->second.keys.empty()) {
        keys.add(grant->second.keys.back(), Clock::now());
        ticket = grant->second.ticket;
      }
    } catch (const Error& error) {
      if (error.cause() == ErrorCause::no_right) on_expelled(error);
      engine::log_info(fmt::format("{} has no new key yet: {}", stream_, error.what()));
    }
    auto lock = inbox_.lock();
    if (const auto plan = plans_.find(publisher);
        ticket && plan != plans_.end() && std::exchange(plan->second.grant.ticket, *ticket) != *ticket)
      start_rejoin(publisher,
                   mcast::Complaint{mcast::Complaint::Remedy::rejoin, "its client has a new name"});
    const auto over = [&] {
      return closed_ || !expulsion_.empty() || !plans_.contains(publisher) || !key_ids_.contains(publisher) ||
             keys.has_had(key_ids_.at(publisher));
    };
    if (!inbox_.wait_aside(lock, kFetchPause, over)) continue;
    rekeying_.erase(publisher);
    const bool had_left = complete_;
    lock.unlock();
    if (had_left) plan_.runtime->leases().drop(plan_.subscriber.id);
    return;
  }
}

// A sealed publisher drops it too, but one in the clear cannot tell it from the others.
void StreamCore::on_expelled(const Error& why) {
  const auto lock = inbox_.lock();
  if (closed_ || !expulsion_.empty()) return;
  expulsion_ = fmt::format("{}: this subscriber has lost its right: {}", stream_, why.what());
  complete_ = true;
  for (Sequencer* sequencer : sequencers_.active()) sequencer->failover().give_up();
  inbox_.notify_all();
}

}  // namespace framecast::pipeline
