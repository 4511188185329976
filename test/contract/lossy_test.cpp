// What `best_effort` and `latest` promise, on every transport.
#include "contract/reading.hpp"

namespace framecast::test {
namespace {

TEST_CASE("lossy readers that hold all they can starve neither the window nor a recorder",
          "[sdk][contract]") {
  const Route route = GENERATE(from_range(all_routes()));
  const std::size_t slots = GENERATE(1U, 2U, 6U);
  CAPTURE(route, slots);
  const Rig rig(route, Workload::random({10'000}, 80));
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  Publisher publisher = publisher_with(rig, slots);
  const Client client = rig.client();
  std::vector<Subscriber> viewers;
  viewers.reserve(6);
  for (int count = 0; count < 6; ++count) {
    viewers.push_back(client.subscriber(
        Rig::kStream, rig.reading(count % 2 == 0 ? Delivery::latest : Delivery::best_effort)));
  }
  Subscriber recorder = rig.subscriber();
  auto recording = follow(rig, recorder);

  // Each takes different frames, and releases none.
  std::vector<Frame> held;
  for (std::size_t number = 0; number < 24; ++number) {
    rig.work.publish(publisher, *writer, number);
    held.push_back(*viewers[number % 6].next(kPatience, reader->stream()));
  }
  check_contains(viewers[0].next(0s).message(), "holds all the frames that it may");
  CHECK(viewers[0].next(0s).cause() == ErrorCause::holds_all_frames);
  publish_range(rig, publisher, *writer, 24, 80);
  for (const Frame& frame : held) rig.work.check(frame, *reader, frame.sequence());
  CHECK(reader->failures() == 0);
  if (route.transport == Transport::local) {
    const auto copies = static_cast<std::size_t>(std::ranges::count_if(held, &Frame::copied));
    CHECK(copies >= 24 - 6 * (slots / 2));
    CHECK((copies < 24) == (slots > 2));
  }
  held.clear();
  CHECK(publisher.finish(kPatience));
  CHECK(recording.get().at(publisher.epoch()).frames.size() == 80);
  CHECK(publisher.stats().dropped_subscribers == 0);
}

TEST_CASE("a reader that comes back from a pause gets a fresh frame, and an exact skip count",
          "[sdk][contract]") {
  const Route route = GENERATE(from_range(all_routes()));
  const Delivery delivery = GENERATE(Delivery::latest, Delivery::best_effort);
  CAPTURE(route, to_string(delivery));
  const Rig rig(route, Workload::random({10'000}, 50));
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  SubscriberOptions options = rig.reading(delivery);
  options.deadline = 50ms;
  Subscriber subscriber = rig.client().subscriber(Rig::kStream, options);
  publish_range(rig, publisher, *worker, 0, 49);
  std::this_thread::sleep_for(real_card().empty() ? 150ms : 1s);
  rig.work.publish(publisher, *worker, 49);
  CHECK(publisher.finish(kPatience));
  std::this_thread::sleep_for(real_card().empty() ? 100ms : 1s);  // It has the last frame, and is placing it.

  const Story story = read_to_end(subscriber, rig.work, *worker).at(publisher.epoch());
  CHECK(story.frames == std::vector<std::uint64_t>{49});
  const Missed::Cause cause =
      delivery == Delivery::latest ? Missed::Cause::superseded : Missed::Cause::overrun;
  CHECK(story.missed.back().cause == cause);
  CHECK(subscriber.stats().skipped + subscriber.stats().lost == 49);
}

TEST_CASE("a best-effort reader that keeps up misses nothing of a burst", "[sdk][contract]") {
  const Route route = GENERATE(from_range(all_routes()));
  CAPTURE(route);
  const Rig rig(route, Workload::random({3000, 20'000}, 40));
  const auto worker = rig.worker();
  Publisher publisher = publisher_with(rig, 64);
  Subscriber subscriber = rig.subscriber(Delivery::best_effort, 64);
  auto reading = follow(rig, subscriber);
  publish_range(rig, publisher, *worker, 0, 40);
  CHECK(eventually([&] { return subscriber.stats().published == 40; }));
  CHECK(publisher.finish(kPatience));
  CHECK(reading.get().at(publisher.epoch()).frames.size() == 40);
}

TEST_CASE("a lossy reader of a publisher at full speed never sees a torn frame", "[sdk][contract]") {
  const Route route = GENERATE(from_range(all_routes()));
  const Delivery delivery = GENERATE(Delivery::latest, Delivery::best_effort);
  const std::size_t slots = GENERATE(2U, 8U);
  CAPTURE(route, to_string(delivery), slots);
  const Rig rig(route, Workload::random({200'000}, 300));
  const auto worker = rig.worker();
  Publisher publisher = publisher_with(rig, slots);
  Subscriber subscriber = rig.subscriber(delivery);
  auto reading = follow(rig, subscriber);
  publish_range(rig, publisher, *worker, 0, 300);
  CHECK(eventually([&] { return subscriber.stats().published == 300; }));
  CHECK(publisher.finish(kPatience));
  CHECK(reading.get().at(publisher.epoch()).frames.back() == 299);
}

}  // namespace
}  // namespace framecast::test
