#pragma once

#include <fmt/ranges.h>

#include "control/counters.hpp"
#include "framecast/subscriber.hpp"
#include "mcast/delivery/ledger.hpp"
#include "mcast/transport_receiver.hpp"

namespace framecast::pipeline {

/// When a call takes its frames. It reads the system clock once, and only if there is a frame.
class TakeTime {
 public:
  std::chrono::nanoseconds get() {
    if (!std::exchange(known_, true)) time_ = std::chrono::system_clock::now().time_since_epoch();
    return time_;
  }

 private:
  std::chrono::nanoseconds time_{};
  bool known_ = false;
};

/// What one subscriber has had of one run of a publisher, and what it has missed.
class RunAccount {
 public:
  explicit RunAccount(std::uint64_t first_sequence) : ledger_(first_sequence) {}

  /// The frame that comes next in order. A worker may also be given one from before it.
  [[nodiscard]] std::uint64_t next_sequence() const { return counts().first + counts().published; }
  [[nodiscard]] const Tally& counts() const { return ledger_.counts(); }
  [[nodiscard]] Tally tally() const { return ledger_.tally(); }
  /// Without those that the source has declared.
  [[nodiscard]] std::uint64_t lost_on_the_way() const { return lost_.all() - lost_.source; }

  void deliver(const mcast::TransportReceiver::Arrival& arrival, unsigned attempt,
               std::chrono::nanoseconds now) {
    if (arrival.info->sequence == next_sequence()) ledger_.deliver();
    constexpr double kNanosecond = 1e-9;  // In doubles, as a capture time can be anything.
    latency_.add((static_cast<double>(now.count()) - static_cast<double>(arrival.info->capture_ns)) *
                 kNanosecond);
    bytes_ += arrival.info->bytes;
    redelivered_ += attempt > 1 ? 1 : 0;
    copied_ += arrival.copied ? 1 : 0;
  }

  void miss(const Missed& missed) {
    ledger_.miss(missed);
    if (missed.lost()) lost_[missed.cause] += missed.count;
  }

  /// For frames that were delivered, and are void.
  void revoke(const Missed& voided) {
    ledger_.revoke(voided);
    lost_[voided.cause] += voided.count;
  }

  /// No `miss` may follow.
  void seal() { ledger_.seal(); }

  /// The first few ranges that were lost on the way, each with its cause.
  [[nodiscard]] std::string lost_ranges() const {
    constexpr std::size_t kMaxNamed = 8;
    std::vector<std::string> ranges;
    std::uint64_t listed = 0;
    for (const Missed& missed : tally().missed) {
      if (!missed.lost() || missed.cause == Missed::Cause::source || ranges.size() == kMaxNamed) continue;
      const std::string last = missed.count > 1 ? fmt::format("-{}", missed.first + missed.count - 1) : "";
      ranges.push_back(fmt::format("{}{} ({})", missed.first, last, to_string(missed.cause)));
      listed += missed.count;
    }
    if (listed < lost_on_the_way()) ranges.push_back(fmt::format("and {} more", lost_on_the_way() - listed));
    return fmt::format("{}", fmt::join(ranges, ", "));
  }

  void add_to(SubscriberStats& stats) const {
    stats.published += counts().published;
    stats.delivered += counts().delivered;
    stats.skipped += counts().skipped;
    stats.lost += counts().lost;
    stats.bytes += bytes_;
    stats.redelivered += redelivered_;
    stats.copied += copied_;
  }

  /// Its losses and latency.
  void add_to(control::Counters& counters) const {
    for (control::Losses lost = lost_; const Missed::Cause cause : control::kLosses)
      counters.lost[cause] += lost[cause];
    counters.latency.seconds += latency_.seconds;
    std::ranges::transform(counters.latency.counts, latency_.counts, counters.latency.counts.begin(),
                           std::plus());
  }

 private:
  mcast::Ledger ledger_;
  control::Losses lost_;
  control::Latency latency_;
  std::uint64_t bytes_ = 0;
  std::uint64_t redelivered_ = 0;
  std::uint64_t copied_ = 0;
};

}  // namespace framecast::pipeline
