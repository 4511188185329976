#pragma once

// Simulated time, chance and wires. Nothing here knows the protocol.

#include <functional>
#include <map>
#include <random>
#include <set>

#include "engine/fail.hpp"
#include "sim/simulator.hpp"
#include "support/worker.hpp"

namespace framecast::test::sim {

using std::chrono::microseconds;
using Packet = std::vector<std::byte>;

inline constexpr Duration kLatency = microseconds(20);
inline constexpr Duration kTimeLimit = std::chrono::minutes(10);

/// The clock, the dice, and the frames that every host knows to expect.
class World {
 public:
  explicit World(const Scenario& given)
      : scenario(given),
        random_(given.seed),
        bytes_(random_bytes(given.layout.frame_bytes + given.frames + 64, given.seed)) {
    for (std::uint64_t i = 0; i < scenario.frames; ++i) {
      const std::uint32_t most = scenario.layout.frame_bytes;
      const std::array<std::uint64_t, 4> sizes{0, most, below(most + 1),
                                               std::min(most, scenario.layout.fragment_bytes)};
      sizes_.push_back(scenario.varying_sizes ? sizes[below(sizes.size())] : most);
    }
  }

  void at(Time time, std::function<void()> event) { events_.emplace(std::max(time, now), std::move(event)); }

  bool step() {
    if (events_.empty()) return false;
    const auto event = events_.extract(events_.begin());
    now = event.key();
    require(now < Time(kTimeLimit), "the run did not end");
    event.mapped()();
    return true;
  }

  void require(bool condition, std::string_view fault) const {
    if (!condition) engine::fail(ErrorCode::system, "seed {}: {}", scenario.seed, fault);
  }

  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }
  Duration up_to(Duration most) { return Duration(below(static_cast<std::uint64_t>(most.count()) + 1)); }
  bool happens(double chance) { return static_cast<double>(below(1'000'000)) < chance * 1e6; }

  [[nodiscard]] ConstBytes payload(std::uint64_t sequence) const {
    return ConstBytes(bytes_).subspan(sequence, sizes_.at(sequence));
  }
  [[nodiscard]] ConstBytes control(std::uint64_t sequence) const {
    return ConstBytes(bytes_).subspan(sequence, sequence % (scenario.layout.control_bytes + 1));
  }

  const Scenario& scenario;
  Time now;
  std::set<std::uint64_t> done;  ///< By workers.

 private:
  std::mt19937_64 random_;
  Packet bytes_;
  std::vector<std::size_t> sizes_;
  std::multimap<Time, std::function<void()>> events_;
};

/// One direction between two hosts.
class Wire {
 public:
  explicit Wire(World& world) : world_(world) {}

  void send_datagram(const std::function<void()>& arrive) {
    const Scenario& scenario = world_.scenario;
    losing_ = world_.happens(scenario.loss) || (losing_ && world_.happens(scenario.burstiness));
    for (int copies = world_.happens(scenario.duplication) ? 2 : 1; copies > 0 && !losing_; --copies) {
      world_.at(world_.now + kLatency + world_.up_to(scenario.jitter), arrive);
    }
  }

  // Here loss shows as delay.
  void send_reliably(std::function<void()> arrive) {
    const Duration retry = world_.happens(world_.scenario.loss) ? microseconds(5000) : microseconds(0);
    last_ = std::max(last_, world_.now + kLatency + retry + world_.up_to(world_.scenario.jitter));
    world_.at(last_, std::move(arrive));
  }

 private:
  World& world_;
  bool losing_ = false;
  Time last_;
};

/// A host that runs when something reaches it, or its deadline comes.
class Host : Immovable {
 public:
  explicit Host(World& world) : world_(world) {}
  virtual ~Host() = default;

  void wake_at(Time time) {
    time = std::max(time, world_.now);
    if (time >= wake_) return;
    wake_ = time;
    world_.at(time, [this, time] {
      if (wake_ != time) return;
      wake_ = kNever;
      wake_at(run());
    });
  }
  void wake() { wake_at(world_.now); }

 protected:
  virtual Time run() = 0;
  World& world() { return world_; }

 private:
  World& world_;
  Time wake_ = kNever;
};

}  // namespace framecast::test::sim
