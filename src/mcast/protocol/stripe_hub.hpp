#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "mcast/protocol/lane_feed.hpp"
#include "mcast/protocol/packet_batch.hpp"

namespace framecast::mcast {

/// What a lead and its stripes know of one subscriber. Thread-safe.
struct StripedPeer : Immovable {
  /// What one stripe has to say of it, as in `Carrier::Standing`.
  struct alignas(64) Report {
    std::atomic<bool> heard = false;  ///< It has shown that this stripe's packets reach it.
    std::atomic<bool> awaited = false;
    std::atomic<std::uint64_t> progress = 0;
    std::atomic<Duration> over_budget{};
    std::atomic<std::uint64_t> forwarder = 0;  ///< As in `Branch`.
  };

  StripedPeer(const Interest& its_interest, std::shared_ptr<LaneFeed> its_feed, StripeRange its_stripes)
      : interest(its_interest), stripes(its_stripes), own_feed(std::move(its_feed)), reports(stripes.count) {}

  Report& report_of(std::size_t stripe) { return reports[stripe - stripes.first]; }

  const Interest interest;
  const StripeRange stripes;
  const std::shared_ptr<LaneFeed> own_feed;  ///< Null on the shared lane.
  std::atomic<std::uint64_t> start =
      kNoSequence;  ///< Its first lane sequence number, once the lead admits it.
  std::atomic<bool> dismissed = false;
  std::atomic<bool> outrun = false;  ///< As in `Branch`. The lead decides.
  std::vector<Report> reports;       ///< One for each of its stripes.
};

/// Where the senders of one striped transport meet. The lead sends each frame's header, and has the
/// subscribers, the slots and the last word. Each stripe sends its part of the payloads.
class StripeHub : Immovable {
 public:
  virtual ~StripeHub() = default;

  /// For the lead: has the stripes open their links, and gives nothing until all have. Throws if one cannot.
  virtual std::optional<StripePorts> ports() = 0;
  virtual void wake_stripes() = 0;
  virtual void wake_lead() = 0;

  /// Set by the lead, before it first asks for the ports.
  std::shared_ptr<LaneFeed> shared_feed;

  // These take a lock, and are for joining and leaving alone.

  void add(PeerId id, std::shared_ptr<StripedPeer> peer) {
    const std::lock_guard lock(mutex_);
    peers_.emplace(id, std::move(peer));
  }
  void remove(PeerId id) {
    const std::lock_guard lock(mutex_);
    peers_.erase(id);
  }
  /// By its id at the lead. Null if it has gone.
  std::shared_ptr<StripedPeer> find(std::uint64_t id) {
    const std::lock_guard lock(mutex_);
    const auto found = peers_.find(id);
    return found != peers_.end() ? found->second : nullptr;
  }

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<StripedPeer>> peers_;
};

}  // namespace framecast::mcast
