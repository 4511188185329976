// What every delivery promises, on every transport.
#include <poll.h>

#include "contract/reading.hpp"

namespace framecast::test {
namespace {

#define FOR_EACH_ROUTE_AND_DELIVERY(routes)                    \
  const Route route = GENERATE(from_range(routes()));          \
  const Delivery delivery = GENERATE(from_range(kDeliveries)); \
  CAPTURE(route, to_string(delivery))

/// Where the memory makes no difference.
std::vector<Route> one_memory_routes() {
  return on_real_gpu() ? stream_routes() : host_routes();
}

TEST_CASE("frames come whole and in order up to the last, and the account is exact",
          "[sdk][contract][sanitize]") {
  FOR_EACH_ROUTE_AND_DELIVERY(all_routes);
  const Rig rig(route, Workload::random({0, 1, 4001, 70'000, 1024}, 60));
  const auto worker = rig.worker();
  Subscriber subscriber = rig.subscriber(delivery);
  Publisher publisher = rig.publisher();
  auto reading = follow(rig, subscriber);
  publish_range(rig, publisher, *worker, 0, 60);
  REQUIRE(eventually([&] { return subscriber.stats().published == 60; }));
  CHECK(publisher.finish(kPatience));

  const Story story = reading.get().at(publisher.epoch());
  CHECK(story.frames.back() == 59);
  CHECK(story.failure.empty());
  if (!is_lossy(delivery)) CHECK(story.frames.size() == 60);
  if (delivery == Delivery::latest) CHECK(subscriber.stats().lost == 0);
  const Account account = subscriber.accounts().at(0);
  CHECK(std::tuple(account.first, account.published, account.source) ==
        std::tuple(0U, 60U, rig.options().source));
  CHECK(account.state == Account::State::finished);
  CHECK(account.path.transport == route.transport);
  CHECK(subscriber.next(0s).outcome() == Outcome::ended);
  CHECK(publisher.stats().dropped_subscribers == 0);
}

TEST_CASE("markers and declared drops come in their places, and a late joiner gets the open run first",
          "[sdk][contract]") {
  FOR_EACH_ROUTE_AND_DELIVERY(all_routes);
  const Rig rig(route, Workload::random({5000}, 30));
  const auto worker = rig.worker();
  const Marker start{Marker::Kind::run_start, {{"header", std::string(50'000, 'h')}, {"", "\n\u00e9"}}};
  const Marker end{Marker::Kind::run_end, {{"frames", "25"}}};
  Publisher publisher =
      publisher_with(rig, [](PublisherOptions& options) { options.attributes = {{"lens", "50 mm"}}; });
  Subscriber witness = rig.subscriber(Delivery::lossless, 8);
  publisher.mark({Marker::Kind::run_start, {{"run", "earlier"}}});
  publisher.mark({Marker::Kind::run_end});
  publisher.mark(start);
  publish_range(rig, publisher, *worker, 0, 2);
  CHECK(witness.next(kPatience)->sequence() == 0);
  CHECK(witness.next(kPatience)->sequence() == 1);
  witness.close();

  Subscriber subscriber = rig.subscriber(delivery);
  CHECK(subscriber.description(0s)->attributes.at("lens") == "50 mm");
  auto reading = follow(rig, subscriber);
  publish_range(rig, publisher, *worker, 2, 10);
  publisher.declare_dropped(5);
  publish_range(rig, publisher, *worker, 15, 20);
  publisher.mark({});
  publish_range(rig, publisher, *worker, 20, 30);
  publisher.mark(end);
  CHECK(publisher.finish(kPatience));

  const Story story = reading.get().at(publisher.epoch());
  CHECK((story.markers == std::vector<std::pair<Marker, std::uint64_t>>{{start, 0}, {{}, 20}, {end, 30}}));
  CHECK(std::ranges::count(story.missed, Missed{10, 5, Missed::Cause::source}) == 1);
  CHECK(subscriber.stats().published == 28);
  if (!is_lossy(delivery)) CHECK(story.frames.size() == 23);
}

TEST_CASE("a marker needs no frame to follow it, and a failure follows it", "[sdk][contract]") {
  FOR_EACH_ROUTE_AND_DELIVERY(one_memory_routes);
  const Rig rig(route, Workload::random({100}, 1));
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(delivery);
  const auto next_kind = [&] { return std::get<Event>(*subscriber.receive(kPatience)).kind; };
  publisher.mark({});
  CHECK(next_kind() == Event::Kind::joined);
  CHECK(next_kind() == Event::Kind::marker);
  CHECK(publisher.fail("overheated"));
  CHECK(next_kind() == Event::Kind::failed);
  check_contains(subscriber.next(kPatience).message(), "overheated");
  CHECK(subscriber.accounts().at(0).state == Account::State::failed);
}

TEST_CASE("a frame held through ten turns of the window, and past its subscriber, keeps its bytes",
          "[sdk][contract]") {
  FOR_EACH_ROUTE_AND_DELIVERY(all_routes);
  const Rig rig(route, Workload::random({20'000}, 82));
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  std::optional<Frame> held;
  {
    Publisher publisher = rig.publisher();
    Subscriber subscriber = rig.subscriber(delivery);
    rig.work.publish(publisher, *writer, 0);
    held = *subscriber.next(kPatience, reader->stream());
    auto published = std::async(std::launch::async, [&] { publish_range(rig, publisher, *writer, 1, 41); });
    for (std::uint64_t sequence = 0; sequence < 40;) {
      Frame frame = *subscriber.next(kPatience, reader->stream());
      sequence = frame.sequence();
      rig.work.check(frame, *reader, sequence);
      frame.done();
    }
    published.get();
    subscriber.close();
    publish_range(rig, publisher, *writer, 41, 82);
    CHECK(publisher.finish(kPatience));
  }
  rig.work.check(*held, *reader, 0);
  CHECK(reader->failures() == 0);
}

TEST_CASE("frames published behind slow kernels, and released ahead of others, are never stale or torn",
          "[sdk][contract][sanitize]") {
  FOR_EACH_ROUTE_AND_DELIVERY(stream_routes);
  const Rig rig(route, Workload::random({30'000}, 14));
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(delivery);
  writer->dawdle(50ms);
  rig.work.publish(publisher, *writer, 0);
  Frame first = *subscriber.next(kPatience, reader->stream());
  reader->dawdle(50ms);
  rig.work.check(first, *reader, 0);
  first.done();

  auto published = std::async(std::launch::async, [&] { publish_range(rig, publisher, *writer, 1, 14); });
  for (std::uint64_t sequence = 0; sequence < 13;) {
    Frame frame = *subscriber.next(kPatience, reader->stream());
    rig.work.check(frame, *reader, sequence = frame.sequence());
    frame.done();
  }
  published.get();
  CHECK(reader->failures() == 0);
}

TEST_CASE("a late joiner gets as much history as it asks for, with its markers", "[sdk][contract]") {
  FOR_EACH_ROUTE_AND_DELIVERY(one_memory_routes);
  const bool beside_another = GENERATE(false, true);
  CAPTURE(beside_another);
  const Rig rig(route, Workload::random({9000, 10}, 20));
  const auto worker = rig.worker();
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) {
    options.slots = 32;
    options.history = 8;
  });
  Subscriber witness = rig.subscriber(Delivery::lossless, 32);
  publish_range(rig, publisher, *worker, 0, 17);
  publisher.mark({});
  publish_range(rig, publisher, *worker, 17, 20);
  for (int count = 0; count < 20; ++count) CHECK(witness.next(kPatience));
  if (!beside_another) witness.close();

  SubscriberOptions options = rig.reading(delivery, delivery == Delivery::best_effort ? 16 : 4);
  options.history = 6;
  Subscriber late = rig.client().subscriber(Rig::kStream, options);
  auto reading = follow(rig, late);
  REQUIRE(eventually([&] { return late.stats().published == 6; }));
  CHECK(publisher.finish(kPatience));
  const Story story = reading.get().at(publisher.epoch());
  CHECK(late.accounts().at(0).first == 14);
  CHECK(story.markers.at(0).second == 17);
  CHECK(story.frames.back() == 19);
  if (delivery != Delivery::latest) CHECK(story.frames.size() == 6);
}

TEST_CASE("several publishers each keep their order and account, and the last ends the stream",
          "[sdk][contract]") {
  FOR_EACH_ROUTE_AND_DELIVERY(one_memory_routes);
  const Rig rig(route, Workload::random({6000, 20}, 30));
  Subscriber subscriber = rig.subscriber(delivery);
  auto reading = follow(rig, subscriber);
  std::array publishers{rig.publisher(), rig.publisher(), rig.publisher()};
  const auto run = [&](Publisher& publisher) {
    return std::async(std::launch::async,
                      [&, worker = rig.worker()] { rig.work.publish_all(publisher, *worker); });
  };
  std::array runs{run(publishers[0]), run(publishers[1])};
  for (auto& future : runs) future.get();
  CHECK(reading.wait_for(20ms) == std::future_status::timeout);
  run(publishers[2]).get();

  const Stories stories = reading.get();
  for (const Publisher& publisher : publishers) {
    CHECK(stories.at(publisher.epoch()).next == 30);
    if (!is_lossy(delivery)) CHECK(stories.at(publisher.epoch()).frames.size() == 30);
  }
  CHECK(subscriber.stats().published == 90);
}

TEST_CASE("batches go through, from a driver's separate buffers in any order", "[sdk][contract][sanitize]") {
  FOR_EACH_ROUTE_AND_DELIVERY(all_routes);
  const Rig rig(route, Workload::random({9000, 333}, 48));
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  std::vector<engine::Buffer> buffers(8);
  Publisher publisher = publisher_with(rig, [&](PublisherOptions& options) {
    options.slots = 0;
    for (engine::Buffer& buffer : buffers)
      options.window.buffers.push_back((buffer = writer->allocate(9000)).data());
  });
  Subscriber subscriber = rig.subscriber(delivery, 8);
  auto published = std::async(std::launch::async, [&] {
    for (std::size_t number = 0; number < 48;) {
      std::vector<Slot> slots;
      std::vector<FrameOptions> options;
      std::ignore =
          *publisher.acquire(slots, std::min<std::size_t>(5, 48 - number), kPatience, writer->stream());
      std::ranges::reverse(slots);
      for (const Slot& slot : slots) {
        const Workload::Slice frame = rig.work.frames[number];
        writer->write(buffers.at(slot.index()).data(), frame.offset, frame.bytes);
        options.push_back(rig.work.frame_options(number++));
      }
      require(publisher.publish(slots, writer->stream(), options) == number - slots.size(),
              "a wrong sequence number");
    }
  });
  while (subscriber.stats().published < 48) {
    std::vector<Frame> frames;
    REQUIRE(subscriber.next(frames, 3, kPatience, reader->stream()));
    CHECK(frames.size() <= 3);
    for (const Frame& frame : frames) rig.work.check(frame, *reader, frame.sequence());
    Frame::done(frames, reader->stream());
  }
  published.get();
  CHECK(publisher.finish(kPatience));
  CHECK(reader->failures() == 0);
  if (!is_lossy(delivery)) CHECK(subscriber.stats().delivered == 48);
}

TEST_CASE("the descriptor is readable when there is something to take, and quiet when not",
          "[sdk][contract]") {
  FOR_EACH_ROUTE_AND_DELIVERY(one_memory_routes);
  const Rig rig(route, Workload::random({100}, 20));
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(delivery);
  pollfd watched{subscriber.fd(), POLLIN, 0};
  const auto next_when_readable = [&] {
    for (;;) {
      REQUIRE(poll(&watched, 1, 60'000) == 1);
      if (Result<Frame> frame = subscriber.next(0s); frame.outcome() != Outcome::timed_out) return frame;
    }
  };
  for (std::size_t number = 0; number < 20; ++number) {
    rig.work.publish(publisher, *worker, number);
    Frame frame = *next_when_readable();
    CHECK(frame.sequence() == number);
    frame.done();
  }
  CHECK(eventually([&] { return !subscriber.next(0s) && poll(&watched, 1, 20) == 0; }));
  CHECK(publisher.finish(kPatience));
  CHECK(next_when_readable().outcome() == Outcome::ended);
}

TEST_CASE("threads may share a subscriber, and closing it ends all their waits", "[sdk][contract]") {
  FOR_EACH_ROUTE_AND_DELIVERY(one_memory_routes);
  const Rig rig(route, Workload::random({100}, 200));
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(delivery);
  const auto take_all = [&] {
    std::uint64_t count = 0;
    for (; Result<Frame> frame = subscriber.next(kForever); ++count) frame->done();
    return count;
  };
  std::array takers{std::async(std::launch::async, take_all), std::async(std::launch::async, take_all),
                    std::async(std::launch::async, take_all)};
  publish_range(rig, publisher, *worker, 0, 200);
  CHECK(eventually([&] { return subscriber.stats().published == 200; }));
  subscriber.close();
  CHECK(takers[0].get() + takers[1].get() + takers[2].get() == subscriber.stats().delivered);
  CHECK(publisher.finish(kPatience));
  CHECK(publisher.stats().dropped_subscribers == 0);
}

}  // namespace
}  // namespace framecast::test
