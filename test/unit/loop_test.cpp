#include "engine/loop.hpp"

#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

class CountingTask final : public engine::Task {
 public:
  Time run(Time now) noexcept override {
    bell.clear();
    ++runs;
    if (now >= due.load()) due = kNever;
    return spins ? now : due.load();
  }
  void watch(std::vector<pollfd>& descriptors) const override {
    ++looks;
    descriptors.push_back({-1, POLLIN, 0});
    descriptors.push_back({bell.fd(), POLLIN, 0});
  }

  engine::Notifier bell;
  std::atomic<Time> due = kNever;
  std::atomic<bool> spins = false;
  std::atomic<int> runs = 0;
  mutable std::atomic<int> looks = 0;
};

TEST_CASE("among many tasks, a quiet one costs a poll nothing, and still runs when it should", "[engine]") {
  std::deque<CountingTask> tasks(100);
  engine::Loop loop;
  CountingTask& quiet = tasks.back();
  CountingTask& busy = tasks.front();
  busy.spins = true;
  for (CountingTask& task : tasks) loop.add(task);
  const auto parked = [&] {
    const int looks = quiet.looks;
    const int polls = busy.runs;
    return eventually([&] { return busy.runs > polls + 100; }) && quiet.looks == looks;
  };
  const auto runs_after = [&](const std::function<void()>& cause) {
    REQUIRE(eventually(parked));
    const int before = quiet.runs;
    cause();
    return eventually([&] { return quiet.runs > before; });
  };

  CHECK(runs_after([&] { quiet.bell.notify(); }));
  CHECK(runs_after([&] { loop.wake(quiet); }));
  CHECK(runs_after([&] {
    quiet.due = Clock::now() + 100ms;
    loop.wake(quiet);
  }));
  CHECK(eventually([&] { return quiet.due.load() == kNever; }));

  REQUIRE(eventually(parked));
  loop.remove(quiet);
  const int before = quiet.runs;
  quiet.bell.notify();
  loop.wake(quiet);
  CHECK(parked());
  CHECK(quiet.runs == before);
}

TEST_CASE("no wake is lost while tasks are parked and taken up again", "[engine]") {
  std::deque<CountingTask> tasks(40);
  engine::Loop loop;
  for (CountingTask& task : tasks) loop.add(task);
  for (int round = 0; round < 400; ++round) {
    CountingTask& task = tasks[static_cast<std::size_t>(round % 7)];
    const int before = task.runs;
    round % 2 == 0 ? loop.wake(task) : task.bell.notify();
    for (const Time limit = Clock::now() + 20s; task.runs == before && Clock::now() < limit;)
      std::this_thread::yield();
    REQUIRE(task.runs > before);
    std::this_thread::sleep_for(round % 8 * 100us);
  }
}

}  // namespace
}  // namespace framecast::test
