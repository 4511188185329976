#include "mcast/protocol/congestion.hpp"

namespace framecast::mcast {
namespace {

using namespace std::chrono_literals;

constexpr double kFirstWindow = 64;
constexpr std::int64_t kRoundPackets = 64;
// Above the 30% that a noisy link may lose at any speed.
constexpr double kBadShare = 0.4;
// One bad round may be a single outage. After this many, slowing down has not helped.
constexpr int kHopelessRounds = 6;
constexpr Duration kLongestPatience = 5ms;

double packets_in(std::size_t bytes, std::size_t packet_bytes, std::size_t least, std::size_t most) {
  return static_cast<double>(std::clamp(bytes / packet_bytes, least, most));
}

}  // namespace

Congestion::Congestion(std::uint32_t ring_entries, std::size_t packet_bytes)
    : most_(ring_entries),
      least_(std::min(most_, packets_in(24'000, packet_bytes, 4, 16))),
      step_(packets_in(6'000, packet_bytes, 1, 4)),
      window_(std::min(most_, kFirstWindow)) {}

void Congestion::resize(double change) {
  window_ = std::clamp(window_ + change, least_, most_);
}

// The window doubles with each windowful until the first loss. From then on it grows by a step, or by an
// eighth once four have come whole.
void Congestion::on_arrival(Time now) {
  const bool clear = static_cast<double>(++since_loss_) > 4 * window_;
  if (window_ < most_) resize(starting_ ? 1 : std::max(step_ / window_, clear ? 0.125 : 0));
  ++round_.arrived;
  review(now);
}

void Congestion::on_skip(std::uint32_t packets, Time now) {
  resize(-static_cast<double>(packets));
  starting_ = false;
  since_loss_ = 0;
  round_.lost += packets;
  review(now);
}

void Congestion::on_late() {
  resize(1);
  --round_.lost;
  ++round_.arrived;
  round_.reordered = true;
  patience_ = std::clamp<Duration>(patience_ + patience_ / 8, 50us, kLongestPatience);
}

void Congestion::review(Time now) {
  round_.began = std::min(round_.began, now);
  const std::int64_t sent = round_.arrived + round_.lost;
  if (sent < kRoundPackets) return;
  const Round round = std::exchange(round_, {now});
  if (!round.reordered) patience_ = patience_ < 10us ? Duration() : patience_ / 2;

  const bool bad = static_cast<double>(round.lost) > kBadShare * static_cast<double>(sent);
  bad_rounds_ = bad ? std::min(bad_rounds_ + 1, kHopelessRounds) : 0;
  if (!bad) {
    spacing_ -= spacing_ / (round.lost > 0 ? 16 : 4);
  } else if (bad_rounds_ > 1) {  // To the rate at which packets did arrive.
    const Duration delivered = (now - round.began) / std::max<std::int64_t>(round.arrived + round.repairs, 1);
    spacing_ = std::min(delivered, kLongestSpacing);
  }
  if (bad_rounds_ == kHopelessRounds || spacing_ < 100ns) spacing_ = {};
}

}  // namespace framecast::mcast
