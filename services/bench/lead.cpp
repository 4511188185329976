#include <fmt/format.h>

#include <cmath>
#include <set>

#include "bench/drive.hpp"
#include "bench/meters.hpp"
#include "engine/host.hpp"
#include "engine/text.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::bench {
namespace {

constexpr std::size_t kMaxWarmUp = 64;
constexpr std::size_t kMaxLatencyRound = 20'000;
constexpr int kClockProbes = 32;

Json answer_from(Line& line) {
  Json answer = line.hear();
  if (answer.is_null()) engine::fail(ErrorCode::unreachable, "a subscriber of the benchmark has gone");
  if (answer.contains("error")) {
    engine::fail(ErrorCode::system, "a subscriber failed: {}",
                 engine::printable(answer["error"].get<std::string>()));
  }
  return answer;
}

/// How far a follower's clock is ahead, at one moment of its own.
struct Skew {
  std::int64_t at = 0;
  std::int64_t ahead = 0;
  std::int64_t doubt = 0;
};

// The follower read its clock between the question and the answer, so each probe narrows the range.
Skew skew_of(Line& line) {
  if (line.shares_clock()) return {};
  std::int64_t least = INT64_MIN;
  std::int64_t most = INT64_MAX;
  std::int64_t theirs = 0;
  for (int probe = 0; probe < kClockProbes; ++probe) {
    const std::int64_t asked = now_ns();
    line.say({{"clock", true}});
    theirs = answer_from(line).at("now").get<std::int64_t>();
    least = std::max(least, theirs - now_ns());
    most = std::min(most, theirs - asked);
  }
  const bool same_clock = least <= 0 && most >= 0;
  return {theirs, same_clock ? 0 : least + (most - least) / 2, same_clock ? 0 : std::abs(most - least) / 2};
}

// Clocks drift apart by microseconds each second, evenly enough within a round.
std::int64_t by_own_clock(std::int64_t theirs, const Skew& before, const Skew& after) {
  if (before.ahead == after.ahead) return theirs - before.ahead;
  const double part = static_cast<double>(theirs - before.at) / static_cast<double>(after.at - before.at);
  return theirs - before.ahead - std::llround(part * static_cast<double>(after.ahead - before.ahead));
}

/// What rounds came to, at the slowest and the busiest follower.
struct Tally {
  std::vector<std::int64_t> samples{};
  std::set<std::string> routes{};
  std::uint64_t sent = 0;
  std::uint64_t frames = 0;
  std::uint64_t bytes = 0;
  std::uint64_t checked = 0;
  double seconds = 0;
  double leader_cpu = 0;
  double follower_cpu = 0;
  double cpu_span = 0;
  std::int64_t doubt = 0;
  std::int64_t follower_resident = 0;
};

class Leader {
 public:
  Leader(const Trial& trial, Kit& kit, const Lines& lines)
      : trial_(trial),
        lines_(std::span(lines).first(trial.subscribers)),
        payloads_(kit.payloads(trial)),
        source_(kit.source(trial, *payloads_)) {}

  Json run() {
    for (std::size_t place = 0; place < lines_.size(); ++place)
      lines_[place]->say({{"trial", trial_}, {"place", place}});
    for (const auto& line : lines_) answer_from(*line);
    source_->meet();
    Tally warm_up;
    play(std::min(2 * trial_.slots, kMaxWarmUp), warm_up, true);
    const std::uint64_t count = round_length();
    Tally tally{.checked = warm_up.checked};
    do {
      play(count, tally);
    } while (trial_.rate_hz == 0 && tally.cpu_span < trial_.seconds);
    Json result = figures(tally);
    source_.reset();
    ask_all({{"close", true}});
    return result;
  }

 private:
  void ask_all(const Json& order) {
    for (const auto& line : lines_) line->say(order);
    for (const auto& line : lines_) answer_from(*line);
  }

  // Rounds that do not count, until one is long enough to tell how many frames take a third of the time.
  std::uint64_t round_length() {
    if (trial_.rate_hz > 0) return static_cast<std::uint64_t>(std::ceil(trial_.rate_hz * trial_.seconds));
    for (std::uint64_t count = trial_.test == Test::streaming ? kBurst : 4;; count *= 4) {
      Tally tally;
      play(count, tally);
      const double part = tally.seconds / trial_.seconds;
      if (trial_.test == Test::streaming) return kBurst;
      if (trial_.test != Test::bandwidth && count >= kMaxLatencyRound / 4) return kMaxLatencyRound;
      if (part > 0.03) return static_cast<std::uint64_t>(std::ceil(static_cast<double>(count) / part / 3));
    }
  }

  void play(std::uint64_t count, Tally& tally, bool warm_up = false) {
    const Round round{std::exchange(next_, next_ + count), count, warm_up};
    std::vector<Skew> before;
    before.reserve(lines_.size());
    for (const auto& line : lines_) before.push_back(skew_of(*line));
    const bool each = trial_.test == Test::latency || trial_.test == Test::pingpong;
    stamps_.assign(each ? count : 0, 0);
    ask_all({{"round", round}});
    const double cpu_before = cpu_seconds();
    const std::int64_t begun = now_ns();
    send_all(round, begun);
    std::vector<Json> answers;
    answers.reserve(lines_.size());
    for (const auto& line : lines_) answers.push_back(answer_from(*line));
    tally.leader_cpu += cpu_seconds() - cpu_before;
    tally.cpu_span += 1e-9 * static_cast<double>(now_ns() - begun);
    tally.sent += count;
    gather(answers, before, begun, tally);
    if (payloads_->failures() != 0) engine::fail(ErrorCode::system, "a message came back with wrong bytes");
  }

  void send_all(const Round& round, std::int64_t begun) {
    const bool paced = trial_.rate_hz > 0;
    // A frame that is sent late, or waits for the rest of its batch, was ready on time all the same.
    const auto due = [&](std::uint64_t frame) -> std::int64_t {
      return begun + std::llround(1e9 * static_cast<double>(frame) / trial_.rate_hz);
    };
    for (std::uint64_t sent = 0; sent < round.count;) {
      const std::uint64_t wanted = std::min(trial_.batch, round.count - sent);
      if (paced) wait_until(due(sent + wanted - 1));
      const std::span<Parcel> parcels = source_->acquire(wanted);
      // A kernel's end is not seen from here, so on a GPU its launch is timed too.
      const bool queued = payloads_->stream() != nullptr;
      std::int64_t ready = queued && !stamps_.empty() ? now_ns() : 0;
      prepare(parcels, round.first + sent, round.warm_up);
      if (!queued && !stamps_.empty()) ready = now_ns();
      source_->send(parcels);
      if (trial_.test == Test::pingpong) ready = (now_ns() - ready) / 2;
      for (std::uint64_t frame = sent; frame < std::min(sent + parcels.size(), stamps_.size()); ++frame)
        stamps_[frame] = paced ? due(frame) : ready;
      sent += parcels.size();
      if (trial_.test != Test::latency || paced) continue;
      source_->flush();
      for (const auto& line : lines_) {
        if (!line->await_nod()) answer_from(*line);
      }
    }
    source_->flush();
  }

  static void wait_until(std::int64_t due) {
    constexpr std::int64_t kOversleep = 150'000;
    if (due - now_ns() > kOversleep) std::this_thread::sleep_until(Time(Duration(due - kOversleep)));
    while (now_ns() < due) std::this_thread::yield();
  }

  void prepare(std::span<Parcel> parcels, std::uint64_t number, bool warm_up) {
    for (Parcel& parcel : parcels) {
      parcel.bytes = trial_.size_of(number);
      parcel.number = number++;
      if (parcel.data == nullptr) continue;
      if (trial_.work == Work::rewrite || (warm_up && parcel.key == Parcel::kUnwritten)) {
        parcel.key = static_cast<std::uint32_t>(parcel.number % Parcel::kKeys);
        payloads_->write(parcel);
      }
    }
    if (const Parcel& first = parcels.front(); trial_.work == Work::launch) {
      payloads_->write({first.data, std::min<std::size_t>(first.bytes, 8), first.number, first.key});
    }
  }

  void gather(const std::vector<Json>& answers, const std::vector<Skew>& before, std::int64_t begun,
              Tally& tally) {
    std::vector<std::int64_t> latest(trial_.test == Test::latency ? stamps_.size() : 0, INT64_MIN);
    Arrivals worst{.last = begun + 1, .frames = UINT64_MAX, .bytes = UINT64_MAX, .checked = UINT64_MAX};
    for (std::size_t place = 0; place < answers.size(); ++place) {
      const auto arrivals = answers[place].get<Arrivals>();
      const Skew after = skew_of(*lines_[place]);
      for (std::size_t frame = 0; frame < latest.size(); ++frame)
        latest[frame] =
            std::max(latest[frame], by_own_clock(arrivals.stamps.at(frame), before[place], after));
      worst.last = std::max(worst.last, by_own_clock(arrivals.last, before[place], after));
      worst.frames = std::min(worst.frames, arrivals.frames);
      worst.bytes = std::min(worst.bytes, arrivals.bytes);
      worst.checked = std::min(worst.checked, arrivals.checked);
      worst.cpu_seconds = std::max(worst.cpu_seconds, arrivals.cpu_seconds);
      tally.follower_resident = std::max(tally.follower_resident, arrivals.resident_bytes);
      tally.routes.insert(arrivals.route);
      tally.doubt = std::max({tally.doubt, before[place].doubt, after.doubt});
    }
    for (std::size_t frame = 0; frame < stamps_.size(); ++frame)
      tally.samples.push_back(latest.empty() ? stamps_[frame] : latest[frame] - stamps_[frame]);
    if (trial_.test == Test::streaming) tally.samples.push_back(worst.last - begun);
    tally.frames += worst.frames;
    tally.bytes += worst.bytes;
    tally.checked += worst.checked;
    tally.follower_cpu += worst.cpu_seconds;
    tally.seconds += 1e-9 * static_cast<double>(worst.last - begun);
  }

  Json figures(Tally& tally) const {
    Json result{{"route", fmt::format("{}", fmt::join(tally.routes, " and "))},
                {"frames", tally.frames},
                {"lost", tally.sent - tally.frames},
                {"checked", tally.checked},
                {"frames_per_second", static_cast<double>(tally.frames) / tally.seconds},
                {"gigabits_per_second", 8e-9 * static_cast<double>(tally.bytes) / tally.seconds},
                {"publisher_cpu_percent", 100 * tally.leader_cpu / tally.cpu_span},
                {"subscriber_cpu_percent", 100 * tally.follower_cpu / tally.cpu_span},
                {"publisher_resident_bytes", resident_bytes() - resident_before_},
                {"subscriber_resident_bytes", tally.follower_resident},
                {"clock_error_us", 1e-3 * static_cast<double>(tally.doubt)},
                {"samples", tally.samples.size()}};
    if (tally.samples.empty()) return result;
    std::ranges::sort(tally.samples);
    for (const auto& [name, permille] :
         {std::pair{"p50_us", 500U}, {"p99_us", 990U}, {"p999_us", 999U}, {"max_us", 1000U}}) {
      result[name] =
          1e-3 * static_cast<double>(tally.samples[divide_up(tally.samples.size() * permille, 1000) - 1]);
    }
    return result;
  }

  const Trial& trial_;
  std::span<const std::unique_ptr<Line>> lines_;
  std::unique_ptr<Payloads> payloads_;
  std::int64_t resident_before_ = resident_bytes();
  std::unique_ptr<Source> source_;
  std::vector<std::int64_t> stamps_;
  std::uint64_t next_ = 0;
};

}  // namespace

Json lead(Trial trial, Kit& kit, const Lines& lines) {
  trial.id = engine::random_id();
  trial.slots = pipeline::slot_count(trial.slots, trial.largest());
  trial.batch = std::min(trial.batch, trial.slots);
  Json result = Leader(trial, kit, lines).run();
  result["slots"] = trial.slots;
  return result;
}

}  // namespace framecast::bench
