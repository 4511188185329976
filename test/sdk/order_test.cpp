// A pool's results in order, on each transport and in each kind of memory.
#include <poll.h>

#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

constexpr std::size_t kResultBytes = 3000;

// Each result's bytes are those of the reference from its index on.
class Results {
 public:
  explicit Results(const Route& route = {Transport::local, cpu_memory()})
      : rig(route, Workload::random({2 * kResultBytes}, 1)) {}

  [[nodiscard]] Subscriber collector(std::size_t workers, Timeout patience = kPatience) const {
    SubscriberOptions options = rig.reading(Delivery::lossless);
    options.publishers = workers;
    options.ordered = true;
    options.patience = patience;
    return rig.client().subscriber(Rig::kStream, options);
  }

  [[nodiscard]] Publisher worker(std::uint64_t source) const {
    return rig.client().publisher(Rig::kStream, {.frame_bytes = kResultBytes,
                                                 .control_bytes = 8,
                                                 .memory = memory_of(rig.route.memory),
                                                 .slots = 4,
                                                 .transport = rig.route.transport,
                                                 .source = source,
                                                 .stall_limit = kPatience});
  }

  void publish(Publisher& to, const std::vector<std::uint64_t>& indices) const {
    const auto writer = rig.worker();
    for (const std::uint64_t& index : indices) {
      Slot slot = *to.acquire(kPatience, writer->stream());
      writer->write(slot.data(), index, kResultBytes);
      to.publish(std::move(slot), {.index = index, .control = std::as_bytes(std::span(&index, 1))});
      to.flush(kPatience).check();
    }
  }

  /// Each index, missed run and marker, and then the outcome.
  [[nodiscard]] std::future<std::string> read(Subscriber& from) const {
    return std::async(std::launch::async, [this, &from] {
      const auto reader = rig.worker();
      std::string seen;
      for (;;) {
        const Result<Item> item = from.receive(kPatience, reader->stream());
        if (!item)
          return seen + (reader->failures() > 0             ? "wrong"
                         : item.outcome() == Outcome::ended ? "end"
                                                            : item.message());
        if (const auto* frame = std::get_if<Frame>(&*item)) {
          const std::uint64_t index = frame->index();
          reader->check(frame->data(), index, kResultBytes);
          seen += std::ranges::equal(frame->control(), std::as_bytes(std::span(&index, 1)))
                      ? fmt::format("{} ", index)
                      : "wrong ";
        } else if (const auto& event = std::get<Event>(*item); event.kind == Event::Kind::missed) {
          seen += fmt::format("({}+{} {}) ", event.missed.first, event.missed.count,
                              to_string(event.missed.cause));
        } else if (event.kind == Event::Kind::marker) {
          seen += fmt::format("{} ", to_string(event.marker.kind));
        }
      }
    });
  }

  Rig rig;
};

std::vector<std::uint64_t> indices_between(std::uint64_t first, std::uint64_t end) {
  std::vector<std::uint64_t> all;
  while (first < end) all.push_back(first++);
  return all;
}

TEST_CASE("a result that is done again gets past a whole window of later ones, and a death is no failure",
          "[sdk][order]") {
  const Results results(
      {GENERATE(from_range(pipeline::kByPreference)), GENERATE(cpu_memory(), gpu_memory())});
  CAPTURE(results.rig.route);
  Subscriber collector = results.collector(2);
  Publisher doomed = results.worker(1);
  Publisher other = results.worker(2);
  std::future<std::string> seen = results.read(collector);
  results.publish(doomed, {0});
  results.publish(other, indices_between(2, 12));
  doomed.abort();
  results.publish(other, {0, 1, 12});
  REQUIRE(eventually([&] {
    return std::ranges::count(collector.accounts(), Account::State::unknown, &Account::state) == 1;
  }));
  other.finish(kPatience).check();
  CHECK(seen.get() == "0 1 2 3 4 5 6 7 8 9 10 11 12 end");
  const SubscriberStats stats = collector.stats();
  CHECK(std::array{stats.published, stats.delivered, stats.skipped, stats.lost} ==
        std::array<std::uint64_t, 4>{14, 13, 1, 0});
}

TEST_CASE("a frame that the pool gave up is missed in its place, and each marker comes once",
          "[sdk][order]") {
  const Results results;
  Subscriber collector = results.collector(2);
  std::array workers{results.worker(1), results.worker(2)};
  std::future<std::string> seen = results.read(collector);
  for (Publisher& worker : workers) worker.mark({Marker::Kind::run_start});
  results.publish(workers[0], {1, 4});
  workers[0].pass_on({.kind = Event::Kind::group_missed, .missed = {2, 1, Missed::Cause::attempts}});
  results.publish(workers[1], {0, 3});
  for (Publisher& worker : workers) worker.mark({Marker::Kind::run_end});
  for (Publisher& worker : workers) worker.finish(kPatience).check();
  check_starts_with(seen.get(), "run_start 0 1 (2+1 attempts) 3 4 run_end test/stream: 1 frames");
}

TEST_CASE(
    "the descriptor of an ordered subscriber wakes it when its patience ends, and what comes later is a loss",
    "[sdk][order]") {
  const Results results;
  Subscriber collector = results.collector(2, 50ms);
  std::array workers{results.worker(1), results.worker(2)};
  results.publish(workers[0], {0, 2, 3});
  for (const std::uint64_t index : {0U, 2U, 3U}) {
    Result<Frame> frame(Outcome::timed_out);
    for (pollfd ready{collector.fd(), POLLIN, 0}; !frame; frame = collector.next({}))
      REQUIRE(poll(&ready, 1, 20'000) == 1);
    CHECK(frame->index() == index);
  }
  results.publish(workers[1], {1});
  for (Publisher& worker : workers) worker.finish(kPatience).check();
  CHECK(collector.next(kPatience).cause() == ErrorCause::frames_lost);
  check_contains(collector.loss(), "1 results, from the index 1 on, came after their turn");
  CHECK(collector.stats().lost == 1);
}

TEST_CASE("indices that start again end an ordered subscriber in failure", "[sdk][order]") {
  const Results results;
  Subscriber collector = results.collector(1);
  Publisher worker = results.worker(1);
  std::future<std::string> seen = results.read(collector);
  for (int run = 0; run < 2; ++run) results.publish(worker, indices_between(0, 40));
  check_contains(seen.get(), "39 cannot order test/stream: indices such as 32 keep coming again");
}

TEST_CASE("a worker's death does not excuse a result that is missing", "[sdk][order]") {
  const bool told = GENERATE(false, true);
  const Results results;
  Subscriber collector = results.collector(2);
  std::array workers{results.worker(1), results.worker(2)};
  std::future<std::string> seen = results.read(collector);
  if (told) workers[0].pass_on({.kind = Event::Kind::group_missed, .missed = {1, 1, Missed::Cause::broken}});
  results.publish(workers[0], {0});
  REQUIRE(eventually([&] { return collector.stats().delivered == 1; }));
  workers[0].abort();
  REQUIRE(eventually([&] {
    return std::ranges::count(collector.accounts(), Account::State::unknown, &Account::state) == 1;
  }));
  results.publish(workers[1], {2});
  workers[1].finish(kPatience).check();
  check_starts_with(seen.get(), told ? "0 (1+1 broken) 2 test/stream: 1 frames"
                                     : "0 (1+1 source) 2 test/stream: 1 results never came");
  CHECK(collector.stats().lost == 1);
}

TEST_CASE("the death of a pool's last worker is a failure", "[sdk][order]") {
  const Results results;
  Subscriber collector = results.collector(1);
  Publisher worker = results.worker(1);
  std::future<std::string> seen = results.read(collector);
  results.publish(worker, {0});
  worker.abort();
  check_starts_with(seen.get(), "0 test/stream: the publisher went away");
}

}  // namespace
}  // namespace framecast::test
