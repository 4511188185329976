#include "bench/drive.hpp"
#include "bench/meters.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::bench {
namespace {

constexpr std::uint64_t kMaxStamps = 1U << 24U;

class Follower {
 public:
  Follower(Line& line, Kit& kit, Trial trial, std::size_t place)
      : line_(line),
        trial_(std::move(trial)),
        payloads_(kit.payloads(trial_)),
        sink_(kit.sink(trial_, *payloads_, place)) {}

  Arrivals take_part(const Round& round) {
    const bool each = trial_.test == Test::latency;
    if (each && round.count > kMaxStamps) engine::fail(ErrorCode::exhausted, "the round is too long");
    Arrivals arrivals{std::vector<std::int64_t>(each ? round.count : 0)};
    line_.say({{"ready", true}});
    const double cpu_before = cpu_seconds();
    while (arrivals.frames < round.count && take_batch(round, arrivals)) {
      sink_->release();
      if (each && trial_.rate_hz == 0) line_.nod();
    }
    arrivals.cpu_seconds = cpu_seconds() - cpu_before;
    arrivals.resident_bytes = resident_bytes() - resident_before_;
    arrivals.route = sink_->route();
    if (payloads_->failures() != 0) engine::fail(ErrorCode::system, "a frame arrived with wrong bytes");
    return arrivals;
  }

 private:
  bool take_batch(const Round& round, Arrivals& arrivals) {
    const std::span<const Parcel> parcels =
        sink_->receive(std::min(trial_.batch, round.count - arrivals.frames));
    if (parcels.empty()) return false;
    arrivals.frames += parcels.size();
    const bool last = arrivals.frames == round.count;
    const bool reads = trial_.work == Work::rewrite;
    for (const Parcel& parcel : parcels) {
      admit(parcel, round);
      arrivals.bytes += parcel.bytes;
      if (reads) check(parcel, arrivals);
    }
    if (last || !arrivals.stamps.empty() || sink_->loses()) {
      sink_->settle();
      if (reads) payloads_->failures();
      arrivals.last = now_ns();
      for (const Parcel& parcel : parcels.first(arrivals.stamps.empty() ? 0 : parcels.size())) {
        arrivals.stamps[parcel.number - round.first] = arrivals.last;
      }
    }
    if (reads) return true;
    const std::uint64_t checked = arrivals.checked;
    for (const Parcel& parcel : parcels) {
      const bool due = trial_.check_every != 0 && parcel.number % trial_.check_every == 0;
      if (due || round.warm_up || (last && &parcel == &parcels.back())) check(parcel, arrivals);
    }
    if (arrivals.checked != checked) payloads_->failures();
    return true;
  }

  // Frames of several publishers may pass each other.
  void admit(const Parcel& parcel, const Round& round) {
    const bool in_turn =
        trial_.publishers > 1 ? parcel.number - round.first < round.count : parcel.number == next_++;
    if (!in_turn || parcel.key > Parcel::kUnwritten || parcel.bytes != trial_.size_of(parcel.number)) {
      engine::fail(ErrorCode::system, "frame {} arrived out of turn, or with a wrong size", parcel.number);
    }
  }

  void check(const Parcel& parcel, Arrivals& arrivals) {
    if (parcel.key == Parcel::kUnwritten) return;
    payloads_->check(parcel);
    ++arrivals.checked;
  }

  Line& line_;
  Trial trial_;
  std::unique_ptr<Payloads> payloads_;
  std::int64_t resident_before_ = resident_bytes();
  std::unique_ptr<Sink> sink_;
  std::uint64_t next_ = 0;
};

Trial sound_trial(const Json& order) {
  auto trial = order.get<Trial>();
  if (trial.sizes.empty() || trial.largest() > limits::kFrameBytes || trial.slots - 1 >= limits::kSlots ||
      trial.batch - 1 >= trial.slots) {
    engine::fail(ErrorCode::invalid_argument, "the trial's sizes, slots or batch are out of range");
  }
  return trial;
}

}  // namespace

std::string follow(Line& line, Kit& kit) try {
  std::unique_ptr<Follower> follower;
  for (Json order = line.hear(); !order.is_null(); order = line.hear()) {
    if (order.contains("round") && follower) {
      line.say(follower->take_part(order["round"].get<Round>()));
      continue;
    }
    if (!order.contains("clock")) follower.reset();
    if (order.contains("trial")) {
      follower = std::make_unique<Follower>(line, kit, sound_trial(order["trial"]),
                                            order.at("place").get<std::size_t>());
    }
    line.say({{"now", now_ns()}});
  }
  return {};
} catch (const std::exception& error) {
  line.say({{"error", error.what()}});
  return error.what();
}

Lines fork_followers(cli::Children& children, std::size_t count,
                     const std::function<std::unique_ptr<Kit>(std::size_t)>& make_kit) {
  Lines lines;
  for (std::size_t place = 0; place < count; ++place) {
    auto ends = open_near_line();
    lines.push_back(std::move(ends.first));
    children.start([&] {
      lines.clear();  // Or no follower would see its leader go.
      follow(*ends.second, *make_kit(place));
    });
  }
  return lines;
}

}  // namespace framecast::bench
