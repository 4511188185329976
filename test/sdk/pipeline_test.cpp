// Stages and relays.
#include "contract/reading.hpp"
#include "pipeline/relay.hpp"

namespace framecast::test {
namespace {

constexpr const char* kOutput = "test/output";

void publish_a_run(const Rig& rig, Publisher& publisher) {
  const auto worker = rig.worker();
  publisher.mark({Marker::Kind::run_start, {{"sample", "tooth"}}});
  publish_range(rig, publisher, *worker, 0, 10);
  publisher.declare_dropped(2);
  publish_range(rig, publisher, *worker, 12, 40);
  publisher.mark({Marker::Kind::run_end});
}

void check_the_run(const Story& story) {
  CHECK(story.frames.size() == 38);
  CHECK(story.missed == std::vector<Missed>{{10, 2, Missed::Cause::source}});
  CHECK((story.markers ==
         std::vector<std::pair<Marker, std::uint64_t>>{{{Marker::Kind::run_start, {{"sample", "tooth"}}}, 0},
                                                       {{Marker::Kind::run_end}, 40}}));
}

Publisher output_of(const Rig& rig) {
  PublisherOptions options = rig.options();
  options.source = 1;  // Not the input's, which every frame must still have.
  return rig.client().publisher(kOutput, options);
}

TEST_CASE("a stage passes on the user's fields, markers, losses and the end", "[sdk][sanitize]") {
  const Route route = GENERATE(from_range(all_routes()));
  const bool fails = GENERATE(false, true);
  CAPTURE(route, fails);
  const Rig rig(route, Workload::random({20'000, 5}, 40));
  const std::array workers{rig.worker(), rig.worker()};
  Publisher publisher = rig.publisher();
  const auto work = [&](Stage::Job& job) {
    Worker& worker = *workers.at(job.stream == workers[0]->stream() ? 0 : 1);
    rig.work.check(job.input, worker, job.input.sequence());
    worker.write(job.output.data(), rig.work.frames[job.input.sequence()].offset, job.input.size());
    job.options.bytes = job.input.size();
  };
  Stage stage(rig.subscriber(), output_of(rig), work, {workers[0]->stream(), workers[1]->stream()});
  Subscriber subscriber = rig.client().subscriber(kOutput, rig.reading(Delivery::lossless));
  auto running = std::async(std::launch::async, [&] { return stage.run(); });
  auto reading = follow(rig, subscriber);
  publish_a_run(rig, publisher);
  CHECK((fails ? publisher.fail("overheated") : publisher.finish()));

  CHECK(running.get().outcome() == (fails ? Outcome::failed : Outcome::ok));
  const Story story = reading.get().begin()->second;
  check_the_run(story);
  CHECK((story.failure.find("overheated") != std::string::npos) == fails);
  CHECK(workers[0]->failures() + workers[1]->failures() == 0);
}

TEST_CASE("a stage has several frames in flight, and may leave one out", "[sdk]") {
  const Rig rig({Transport::local, gpu_memory()}, Workload::random({1000}, 3));
  const auto writer = rig.worker();
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Stage stage(rig.subscriber(), output_of(rig),
              [](Stage::Job& job) { job.publish = job.input.sequence() != 1; }, {worker->stream()});
  Subscriber subscriber = rig.client().subscriber(kOutput, rig.reading(Delivery::lossless));
  publish_range(rig, publisher, *writer, 0, 3);
  CHECK(writer->failures() == 0);
  CHECK(stage.step(kPatience));  // The publisher's joining.

  worker->dawdle(1s);
  for (int step = 0; step < 3; ++step) CHECK(stage.step(kPatience));
  CHECK(subscriber.next(0s).outcome() == Outcome::timed_out);
  CHECK(subscriber.next(kPatience)->index() == rig.work.frame_options(0).index);
  CHECK(subscriber.next(kPatience)->index() == rig.work.frame_options(2).index);
}

TEST_CASE("the result of a worker, or of a required stage, outlives it once its frame is done", "[sdk]") {
  const Transport transport = GENERATE(Transport::local, Transport::rdma, Transport::udp, Transport::tcp);
  const bool required = GENERATE(false, true);
  CAPTURE(transport, required);
  const Rig rig({Transport::local, "host"}, Workload::random({8}, 4));
  Publisher publisher = publisher_with(rig, [&](PublisherOptions& options) {
    if (required) options.required = {"keeper"};
  });
  SubscriberOptions input{.group = required ? "" : "pool"};
  input.name = "keeper";
  Stage stage(rig.client().subscriber(Rig::kStream, input),
              rig.client().publisher(kOutput, {.frame_bytes = 4'000'000, .transport = transport}),
              [](Stage::Job&) {});
  Subscriber collector = rig.client().subscriber(kOutput);
  publish_range(rig, publisher, *rig.worker(), 0, 4);
  for (int step = 0; step < 5; ++step) stage.step(kPatience).check();
  stage.abort();
  for (std::size_t number = 0; number < 4; ++number) CHECK(collector.next(kPatience)->sequence() == number);
}

TEST_CASE("flush waits for a lossless subscriber with no room, and for a worker's verdict", "[sdk]") {
  const Transport transport = GENERATE(Transport::local, Transport::rdma, Transport::udp, Transport::tcp);
  const std::string group = GENERATE("", "pool");
  CAPTURE(transport, group);
  const Rig rig({transport, "host"}, Workload::random({100}, 3));
  Publisher publisher = rig.publisher();
  const Subscriber viewer = rig.client().subscriber(Rig::kStream, {.delivery = Delivery::latest});
  Subscriber subscriber = rig.client().subscriber(Rig::kStream, {.slots = 2, .group = group});
  CHECK(publisher.flush(kPatience));
  publish_range(rig, publisher, *rig.worker(), 0, 3);
  const bool maps_them_all = transport == Transport::local && group.empty();
  CHECK(publisher.flush(maps_them_all ? kPatience : 100ms).outcome() ==
        (maps_them_all ? Outcome::ok : Outcome::timed_out));
  auto flushing = std::async(std::launch::async, [&] { return publisher.flush(kPatience).outcome(); });
  for (int frame = 0; frame < (group.empty() ? 1 : 3); ++frame) subscriber.next(kPatience)->done();
  CHECK(flushing.get() == Outcome::ok);
  subscriber.close();
}

TEST_CASE("a stage passes on whose frames were dropped, and a result throws its outcome", "[sdk]") {
  const Rig rig({Transport::local, "host"}, Workload::random({8}, 1));
  Publisher publisher = rig.publisher();
  Stage made(rig.subscriber(), output_of(rig), [](Stage::Job&) {});
  Stage stage = std::move(made);
  Subscriber subscriber = rig.client().subscriber(kOutput);
  publisher.declare_dropped(2, 77);
  for (int step = 0; step < 2; ++step) stage.step(kPatience).check();
  CHECK(std::get<Event>(*subscriber.receive(kPatience)).kind == Event::Kind::joined);
  const Event gap = std::get<Event>(*subscriber.receive(kPatience));
  CHECK(std::pair(gap.source, gap.missed.count) == std::pair(77UL, 2UL));
  try {
    stage.step(0s).check();
    FAIL("it did not throw");
  } catch (const Error& error) {
    CHECK(error.code() == ErrorCode::timed_out);
  }
}

TEST_CASE("aborting a stage ends its run, wherever that waits", "[sdk]") {
  const bool output_is_full = GENERATE(false, true);
  const Rig rig({Transport::local, "host"}, Workload::random({1000}, 6));
  Publisher publisher = rig.publisher();
  Stage stage(rig.subscriber(), output_of(rig), [](Stage::Job&) {});
  Subscriber subscriber = rig.client().subscriber(kOutput);
  auto running = std::async(std::launch::async, [&] { return stage.run().outcome(); });
  publish_range(rig, publisher, *rig.worker(), 0, output_is_full ? 6 : 1);
  CHECK(running.wait_for(50ms) == std::future_status::timeout);
  stage.abort();
  CHECK(running.get() == Outcome::ended);
}

TEST_CASE("a relay lands each publisher's frames once, and shares them with no further copy",
          "[sdk][sanitize]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({20'000, 5}, 40));
  std::array publishers{rig.publisher(), rig.publisher()};
  SubscriberOptions reading = rig.reading(Delivery::lossless);
  reading.publishers = 2;
  Subscriber near = rig.client().subscriber(kOutput, reading);
  reading.transport = Transport::udp;
  Subscriber far = rig.client().subscriber(kOutput, reading);
  std::array readings{follow(rig, near), follow(rig, far)};
  pipeline::Relay relay(rig.client(), rig.client(),
                        {Rig::kStream, rig.reading(Delivery::lossless), kOutput, {}});
  auto running = std::async(std::launch::async, [&] {
    while (relay.step(kPatience)) {
    }
    return relay.finish("", kPatience);
  });
  for (Publisher& publisher : publishers) {
    publish_a_run(rig, publisher);
    CHECK(publisher.finish(kPatience));
  }

  CHECK(running.get());
  for (auto& future : readings) {
    const Stories stories = future.get();
    CHECK(stories.size() == 2);
    for (const auto& [epoch, story] : stories) check_the_run(story);
  }
  const Account account = near.accounts().at(0);
  CHECK(account.source == rig.options().source);
  CHECK(account.path.transport == Transport::local);
  CHECK(account.path.copies + relay.paths().at(0).copies == 0);
}

}  // namespace
}  // namespace framecast::test
