#pragma once

// Simulated time, chance and wires. Nothing here knows the protocol.

#include <deque>
#include <functional>
#include <map>
#include <random>

#include "engine/fail.hpp"
#include "sim/simulator.hpp"
#include "support/worker.hpp"

namespace framecast::test::sim {

using namespace std::chrono_literals;
using Packet = std::vector<std::byte>;
using Action = std::function<void()>;

/// The clock, the dice, and the frames that every host knows to expect.
class World {
 public:
  explicit World(const Scenario& given)
      : scenario(given),
        zero(given.clock),
        random_(given.seed),
        bytes_(random_bytes(given.layout.frame_bytes + given.frames + 256, given.seed)) {
    for (std::uint64_t i = 0; i < scenario.frames; ++i) {
      const std::uint32_t most = scenario.layout.frame_bytes;
      const std::array<std::uint64_t, 4> sizes{0, most, below(most + 1),
                                               std::min(most, scenario.layout.fragment_bytes)};
      sizes_.push_back(scenario.varying_sizes ? sizes[below(sizes.size())] : most);
    }
  }

  void at(Time time, Action event) { events_.emplace(std::max(time, now), std::move(event)); }

  bool step() {
    if (events_.empty()) return false;
    const auto event = events_.extract(events_.begin());
    now = event.key();
    require(now < zero + 10min && ++steps_ < 100'000'000, "the run did not end");
    require(events_.size() < 100'000 + 1000 * scenario.subscribers.size(), "traffic grows without bound");
    event.mapped()();
    return true;
  }

  void require(bool condition, std::string_view fault) const {
    if (!condition) engine::fail(ErrorCode::system, "seed {}: {}", scenario.seed, fault);
  }

  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }
  Duration up_to(Duration most) { return Duration(below(static_cast<std::uint64_t>(most.count()) + 1)); }
  bool happens(double chance) { return chance > 0 && static_cast<double>(below(1'000'000)) < chance * 1e6; }

  /// When the outage of this kind that is going on will end. With none, now.
  [[nodiscard]] Time end_of(Outage::Kind kind, const std::vector<Outage>& outages) const {
    for (const auto& [its_kind, start, lasts] : outages) {
      if (its_kind == kind && now >= zero + start && now < zero + start + lasts) return zero + start + lasts;
    }
    return now;
  }

  /// For how long such an outage has been going on.
  [[nodiscard]] Duration age_of(Outage::Kind kind, const std::vector<Outage>& outages) const {
    for (const auto& [its_kind, start, lasts] : outages) {
      if (its_kind == kind && now >= zero + start && now < zero + start + lasts) return now - zero - start;
    }
    return {};
  }

  /// Frames differ from one epoch to the next.
  [[nodiscard]] ConstBytes payload(std::uint64_t epoch, std::uint64_t number) const {
    return ConstBytes(bytes_).subspan(number + epoch, sizes_.at(number));
  }
  [[nodiscard]] ConstBytes control(std::uint64_t number) const {
    return ConstBytes(bytes_).subspan(number, number % (scenario.layout.control_bytes + 1));
  }

  const Scenario& scenario;
  const Time zero;
  Time now = zero;

 private:
  std::mt19937_64 random_;
  Packet bytes_;
  std::vector<std::size_t> sizes_;
  std::multimap<Time, Action> events_;
  std::uint64_t steps_ = 0;
};

/// One direction of a subscriber's link, for datagrams.
class Wire {
 public:
  Wire(World& world, const SimSubscriber& plan, bool has_bottleneck)
      : world_(world), plan_(plan), packet_time_(has_bottleneck ? plan.link.packet_time : Duration()) {}

  /// `share` is the packet's size over that of a full one.
  void send(const Action& arrive, double share = 0) {
    const Scenario& scenario = world_.scenario;
    const Time now = world_.now;
    losing_ = world_.happens(plan_.link.loss.value_or(scenario.loss)) ||
              (losing_ && world_.happens(scenario.burstiness));
    if (losing_ || world_.end_of(Outage::Kind::partition, plan_.outages) > now) return;
    if (busy_until_ > now + plan_.link.queue * packet_time_) return;
    busy_until_ = std::max(busy_until_, now) + std::chrono::duration_cast<Duration>(share * packet_time_);
    for (int copies = world_.happens(scenario.duplication) ? 2 : 1; copies > 0; --copies) {
      world_.at(busy_until_ + scenario.latency + world_.up_to(scenario.jitter), arrive);
    }
  }

 private:
  World& world_;
  const SimSubscriber& plan_;
  Duration packet_time_;
  bool losing_ = false;
  Time busy_until_;
};

/// One direction of a reliable connection. Loss shows as delay, and a partition as retries that back off.
class Stream {
 public:
  /// It is a queue pair if there is a `cut_off`, which tells the sending end that it has given up.
  Stream(World& world, const SimSubscriber& plan, Action cut_off = nullptr)
      : world_(world), plan_(plan), cut_off_(std::move(cut_off)) {}

  void send(Action arrive) {
    const Scenario& scenario = world_.scenario;
    const Duration blocked = world_.end_of(Outage::Kind::partition, plan_.outages) - world_.now;
    if (cut_off_ && blocked > 1s && !std::exchange(broken_, true)) world_.at(world_.now + 1s, cut_off_);
    if (broken_) return;
    const Duration retry = blocked + world_.up_to(std::min<Duration>(blocked, cut_off_ ? 130ms : 1min)) +
                           (world_.happens(plan_.link.loss.value_or(scenario.loss)) ? 5ms : 0ms);
    last_ = std::max(last_, world_.now + scenario.latency + retry + world_.up_to(scenario.jitter));
    world_.at(last_, std::move(arrive));
  }

  [[nodiscard]] bool backed_off() const { return last_ > world_.now + 1s; }

 private:
  World& world_;
  const SimSubscriber& plan_;
  Action cut_off_;
  Time last_;
  bool broken_ = false;
};

/// A process that runs when something reaches it or its deadline comes, unless it is paused or dead.
class Host : Immovable {
 public:
  Host(World& given, const std::vector<Outage>& outages) : world(given), outages_(outages) {}
  virtual ~Host() = default;

  void wake_at(Time time) {
    time = std::max(time, world.now);
    if (time >= wake_ || dead) return;
    wake_ = time;
    world.at(time, [this, time] {
      if (wake_ != time || dead) return;
      wake_ = kNever;
      const Time resumed = world.end_of(Outage::Kind::pause, outages_);
      for (; resumed == world.now && !inbox_.empty(); inbox_.pop_front()) inbox_.front()();
      wake_at(resumed == world.now ? run() : resumed);
    });
  }

  /// Has the process do this when it next runs.
  void post(Action action) {
    inbox_.push_back(std::move(action));
    wake_at(world.now);
  }

  World& world;
  bool dead = false;

 protected:
  virtual Time run() = 0;

 private:
  const std::vector<Outage>& outages_;
  std::deque<Action> inbox_;
  Time wake_ = kNever;
};

}  // namespace framecast::test::sim
