// A model of a source, its pool of workers and their collector, with the real reorderer.
#include <random>
#include <set>

#include "pipeline/order/marker_merger.hpp"
#include "pipeline/order/reorderer.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

using namespace std::chrono_literals;
using pipeline::Reorderer;

struct PoolPlan {
  std::size_t workers = 3;
  std::uint64_t frames = 600;
  std::uint64_t first = 0;
  std::uint64_t step = 1;
  std::size_t slots = 4;  // The collector's, for each worker.
  std::size_t spare = 64;
  double rejections = 0;
  double deaths = 0;  // After the result is out. Another worker takes its place.
  double stalls = 0;  // Until the source drops it.
  double vetoes = 0;
  Duration reading{};  // The collector's program, for each result.
};

class PoolModel {
 public:
  static constexpr Duration kStallLimit = 10s;

  PoolModel(const PoolPlan& plan, std::uint64_t seed)
      : plan_(plan), random_(seed), reorderer_({plan.workers, 20s}) {
    while (workers_.size() < plan.workers) hire();
  }

  void run() {
    while (next_ < plan_.frames || !retries_.empty() ||
           std::ranges::any_of(workers_, [](const auto& one) { return !one.second.jobs.empty(); })) {
      REQUIRE(now_ < Time(1h));
      assign();
      Time soonest = kNever;
      for (const std::uint64_t id : ids()) soonest = std::min(soonest, work(id));
      soonest = std::min(soonest, collect());
      now_ = std::max(std::min(soonest, now_ + 100ms), now_ + 100us);
    }
    reorderer_.finish();
    while (take_turn()) {
    }
  }

  std::set<std::uint64_t> made;  // Every index that some worker has published.
  std::vector<std::uint64_t> given;
  std::uint64_t missed = 0;
  std::uint64_t late = 0;
  std::size_t most_waiting = 0;
  Duration longest_wait{};

 private:
  struct Job {
    std::uint64_t index;
    unsigned strikes = 0;
  };
  struct Member {
    std::deque<Job> jobs;
    Time done_at = kNever;
    bool stalled = false;
    std::set<std::uint64_t> in_slots;
    std::set<std::uint64_t> aside;
  };

  bool happens(double chance) { return std::bernoulli_distribution(chance)(random_); }
  [[nodiscard]] std::vector<std::uint64_t> ids() const {
    std::vector<std::uint64_t> all;
    all.reserve(workers_.size());
    for (const auto& [id, worker] : workers_) all.push_back(id);
    return all;
  }

  void hire() {
    workers_[++last_id_];
    reorderer_.join(last_id_, plan_.spare);
  }

  void assign() {
    for (bool any = true; std::exchange(any, false);) {
      for (auto& [id, worker] : workers_) {
        if (worker.jobs.size() == 2 || (retries_.empty() && next_ == plan_.frames)) continue;
        worker.jobs.push_back(retries_.empty() ? Job{plan_.first + plan_.step * next_++} : retries_.front());
        if (!retries_.empty()) retries_.pop_front();
        any = true;
      }
    }
  }

  void retry(Job job) {
    if (++job.strikes < 3) return retries_.push_back(job);
    reorderer_.note_loss({0, 1, Missed::Cause::attempts});
  }

  Time work(std::uint64_t id) {
    Member& worker = workers_.at(id);
    if (worker.jobs.empty()) return kNever;
    if (worker.done_at == kNever) {
      worker.stalled = worker.jobs.front().strikes == 0 && happens(plan_.stalls);
      worker.done_at = now_ + (worker.stalled ? kStallLimit : std::chrono::microseconds(random_() % 5000));
    }
    if (now_ < worker.done_at) return worker.done_at;
    if (!worker.stalled && worker.in_slots.size() == plan_.slots) return kNever;
    worker.done_at = kNever;
    const Job job = worker.jobs.front();
    if (worker.stalled) {
      for (const Job& one : std::exchange(worker.jobs, {})) retry(one);
      return now_;
    }
    worker.jobs.pop_front();
    if (happens(plan_.rejections)) {
      retry(job);
    } else if (!happens(plan_.vetoes)) {
      publish(id, job);
    }
    return now_;
  }

  void publish(std::uint64_t id, const Job& job) {
    Member& worker = workers_.at(id);
    made.insert(job.index);
    const Reorderer::Fate fate = reorderer_.add(id, job.index);
    late += fate == Reorderer::Fate::late ? 1 : 0;
    if (fate == Reorderer::Fate::waits) {
      worker.in_slots.insert(job.index);
      waiting_[job.index] = {id, now_};
      most_waiting = std::max(most_waiting, waiting_.size());
    }
    if (!happens(plan_.deaths)) return;
    retries_.push_back(job);
    retries_.insert(retries_.end(), worker.jobs.begin(), worker.jobs.end());
    workers_.erase(id);
    reorderer_.leave(id, true);
    hire();
  }

  bool take_turn() {
    const std::optional<Reorderer::Turn> turn = reorderer_.next(now_, true);
    if (!turn) return false;
    if (const auto* gap = std::get_if<Missed>(&*turn)) {
      missed += gap->count;
      return true;
    }
    const std::uint64_t index = given.emplace_back(std::get<std::uint64_t>(*turn));
    const auto [id, since] = waiting_.extract(index).mapped();
    longest_wait = std::max(longest_wait, now_ - since);
    if (const auto worker = workers_.find(id); worker != workers_.end()) {
      worker->second.in_slots.erase(index);
      worker->second.aside.erase(index);
    }
    reads_at_ = now_ + plan_.reading;
    return true;
  }

  Time collect() {
    bool moved = false;
    while (now_ >= reads_at_ && take_turn()) moved = true;
    if (now_ < reads_at_) return moved ? now_ : reads_at_;
    for (auto& [id, worker] : workers_) {
      while (2 * worker.in_slots.size() >= plan_.slots &&
             reorderer_.should_set_aside(id, worker.aside.size())) {
        worker.aside.insert(worker.in_slots.extract(std::prev(worker.in_slots.end())));
        moved = true;
      }
      REQUIRE(worker.aside.size() <= plan_.spare);
    }
    return moved ? now_ : now_ + reorderer_.pause().value_or(1s);
  }

  PoolPlan plan_;
  std::mt19937_64 random_;
  Reorderer reorderer_;
  Time now_;
  Time reads_at_;
  std::uint64_t next_ = 0;
  std::uint64_t last_id_ = 0;
  std::deque<Job> retries_;
  std::map<std::uint64_t, Member> workers_;
  std::map<std::uint64_t, std::pair<std::uint64_t, Time>> waiting_;
};

TEST_CASE("every result of a pool is given once and in order, whatever befalls its workers", "[sim][order]") {
  for (std::uint64_t seed = 1; seed <= 400; ++seed) {
    std::mt19937_64 random(seed);
    const auto pick = [&]<class T>(std::initializer_list<T> values) {
      return std::data(values)[random() % values.size()];
    };
    const PoolPlan plan{.workers = pick({1U, 2U, 3U, 8U}),
                        .first = pick({0U, 0U, 1000U}),
                        .step = pick({1U, 1U, 1U, 256U}),
                        .slots = pick({2U, 4U, 64U}),
                        .spare = pick({64U, 1024U}),
                        .rejections = pick({0.0, 0.02, 0.3}),
                        .deaths = pick({0.0, 0.01}),
                        .stalls = pick({0.0, 0.003}),
                        .vetoes = pick({0.0, 0.0, 0.1, 0.9}),
                        .reading = pick({0ms, 0ms, 3ms, 700ms})};
    CAPTURE(seed, plan.workers, plan.first, plan.step, plan.slots, plan.spare, plan.rejections, plan.deaths,
            plan.stalls, plan.vetoes, plan.reading.count());
    PoolModel model(plan, seed);
    model.run();
    CHECK(model.late == 0);
    CHECK(std::ranges::equal(model.given, model.made));
    if (plan.vetoes < 0.5)
      CHECK(model.missed >= (model.given.back() - model.given.front()) / plan.step + 1 - model.given.size());
    if (plan.deaths == 0) CHECK(model.most_waiting <= plan.workers * (plan.slots + plan.spare));
  }
}

TEST_CASE("results that leave gaps wait for the other workers, and not for the patience", "[sim][order]") {
  PoolModel model({.frames = 5000, .first = 7, .vetoes = 0.5}, 1);
  model.run();
  CHECK(std::ranges::equal(model.given, model.made));
  CHECK(model.longest_wait < 1s);
}

TEST_CASE("a result that comes after its gap was given up is late, and not a repeat", "[sim][order]") {
  Reorderer reorderer({2, 1s});
  for (const std::uint64_t worker : {1U, 2U}) reorderer.join(worker, 64);
  for (const std::uint64_t index : {0U, 2U, 3U}) reorderer.add(1, index);
  CHECK(reorderer.next(Time(0s), true) == Reorderer::Turn(0U));
  CHECK_FALSE(reorderer.next(Time(0s), true));
  CHECK_FALSE(reorderer.next(Time(999ms), true));
  CHECK(reorderer.next(Time(1s), true) == Reorderer::Turn(Missed{1, 1, Missed::Cause::source}));
  CHECK(reorderer.next(Time(1s), true) == Reorderer::Turn(2U));
  CHECK(reorderer.add(2, 1) == Reorderer::Fate::late);
  CHECK(reorderer.add(2, 2) == Reorderer::Fate::repeated);
  CHECK(reorderer.add(2, 3) == Reorderer::Fate::repeated);
}

TEST_CASE("results that have yet to be read never close a gap", "[sim][order]") {
  Reorderer reorderer({1, 1s});
  reorderer.join(1, 1024);
  for (std::uint64_t index = 1; index < 700; ++index) {
    reorderer.add(1, index);
    REQUIRE_FALSE(reorderer.next(Time(), false));
  }
  CHECK(reorderer.add(1, 0) == Reorderer::Fate::waits);
}

TEST_CASE("a result from before the gaps that it remembers counts as late", "[sim][order]") {
  Reorderer reorderer({1, 1s});
  reorderer.join(1, 1024);
  for (std::uint64_t index = 0; index < 6000; index += index % 3 + 1) reorderer.add(1, index);
  reorderer.finish();
  while (reorderer.next(Time(), true)) {
  }
  CHECK(reorderer.add(1, 2) == Reorderer::Fate::late);
  CHECK(reorderer.add(1, 5997) == Reorderer::Fate::repeated);
}

TEST_CASE("a marker that each worker passes on is given once, even if the next is the same", "[sim][order]") {
  pipeline::MarkerMerger merger;
  for (const std::uint64_t worker : {1U, 2U}) merger.join(worker);
  for (std::uint64_t run = 0; run < 600; ++run) {
    merger.add({.kind = Event::Kind::marker, .epoch = 1}, 10 * run);
    CHECK_FALSE(merger.before(2, 10 * run + 1));
    CHECK_FALSE(merger.due(std::nullopt));
    merger.add({.kind = Event::Kind::marker, .epoch = 2}, 10 * run + 1);
    CHECK_FALSE(merger.due(10 * run + 1));
    CHECK((run % 2 == 0 ? merger.before(1, 10 * run + 2) : merger.due(std::nullopt)));
    CHECK_FALSE(merger.before(2, 10 * run + 3));
  }
}

}  // namespace
}  // namespace framecast::test
