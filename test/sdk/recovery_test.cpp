// What goes on by itself after a fault.
#include "contract/reading.hpp"

namespace framecast::test {
namespace {

void cause_fault(int fault) {
  if (fault < 4) StandInFabric::break_queue_pairs(fault < 2, fault % 2 == 0);
  if (fault == 4) StandInFabric::revoke_joins();
  if (fault == 5) StandInFabric::move_gid();
  if (fault >= 6 && fault < 10) StandInFabric::overrun_completion_queues(fault < 8, fault % 2 == 0);
  if (fault != 10) return;
  StandInFabric::unplug();
  std::this_thread::sleep_for(300ms);
  StandInFabric::plug_in();
}

TEST_CASE("a fault of the card or the fabric costs a lossless subscriber no frame and no marker",
          "[sdk][rdma][recovery]") {
  const Route route = GENERATE(
      Route{Transport::rdma, gpu_memory()}, Route{Transport::rdma, gpu_memory(), false},
      Route{Transport::rdma, gpu_memory(), false, false}, Route{Transport::rdma, gpu_memory(), true, false});
  const int fault = GENERATE(range(0, 11));
  CAPTURE(route, fault);
  const Rig rig(route, Workload::random({60'000, 100}, 40), {.loss = 0.01});
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber();
  auto reading = std::async(std::launch::async, [&, user = rig.worker()] {
    std::size_t frames = 0;
    std::size_t markers = 0;
    for (; Result<Item> item = subscriber.receive(kPatience, user->stream());) {
      if (const auto* frame = std::get_if<Frame>(&*item)) {
        rig.work.check(*frame, *user, frames++);
      } else if (const Event& event = std::get<Event>(*item); event.kind == Event::Kind::marker) {
        markers += event.marker.metadata.at("before") == std::to_string(frames) ? 1U : 0U;
      }
    }
    return std::array<std::uint64_t, 3>{frames, markers, user->failures()};
  });
  for (std::size_t number = 0; number < 40; ++number) {
    publisher.mark({Marker::Kind::remark, {{"before", std::to_string(number)}}});
    rig.work.publish(publisher, *worker, number);
    if (fault < 10 ? number % 15 == 5 : number == 20) cause_fault(fault);
  }
  CHECK(publisher.finish(kPatience));
  CHECK(reading.get() == std::array<std::uint64_t, 3>{40, 40, 0});
  CHECK(publisher.stats().dropped_subscribers == 0);
  CHECK(subscriber.accounts().size() == 1);
  CHECK((subscriber.path().value_or(Path()).why.find("over RC") == std::string::npos) == route.multicast);
}

TEST_CASE("a required subscriber that rejects a frame from before an outage frees it by reading on",
          "[sdk][rdma][recovery]") {
  const Rig rig({Transport::rdma, "host"}, Workload::random({100}, 2));
  const auto worker = rig.worker();
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) {
    options.slots = 2;
    options.required = {"recorder"};
  });
  SubscriberOptions options = rig.reading(Delivery::lossless);
  options.name = "recorder";
  Subscriber subscriber = rig.client().subscriber(Rig::kStream, options);
  rig.work.publish(publisher, *worker, 0);
  Frame before = *subscriber.next(kPatience);
  StandInFabric::break_queue_pairs(false, false);
  rig.work.publish(publisher, *worker, 1);
  const Frame after = *subscriber.next(kPatience);
  CHECK(subscriber.next(500ms).outcome() == Outcome::timed_out);
  before.judge(false, nullptr);
  before.release(nullptr);
  CHECK(subscriber.next(0s).outcome() == Outcome::timed_out);
  CHECK(publisher.acquire(20s));
  publisher.abort();
}

TEST_CASE("lossy subscribers and workers come back after a queue pair fails", "[sdk][rdma][recovery]") {
  const Delivery delivery = GENERATE(Delivery::best_effort, Delivery::latest, Delivery::worker);
  const bool datagram = GENERATE(false, true);
  CAPTURE(delivery, datagram);
  const Rig rig({Transport::rdma, "host"}, Workload::random({10'000}, 400));
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(delivery);
  rig.work.publish(publisher, *worker, 0);
  const Frame kept = *subscriber.next(kPatience);
  StandInFabric::break_queue_pairs(datagram, false);
  // Some may be lost, or come again. The last are published long after the first feed has gone.
  for (std::size_t lane_sequence = 1, number = 1, newest = 0; newest < 20; ++lane_sequence) {
    REQUIRE(lane_sequence < 400);
    // Until a worker is back, its frames fill the window. Only this thread can empty it, so it must not wait.
    const bool room = static_cast<bool>(publisher.acquire(0ms));
    if (room) rig.work.publish(publisher, *worker, number++);
    while (Result<Frame> frame = subscriber.next(20ms)) {
      rig.work.check(*frame, *worker, newest = frame->sequence());
      frame->done();
    }
  }
  rig.work.check(kept, *worker, 0);
  CHECK(worker->failures() == 0);
  publisher.abort();
}

TEST_CASE("a dropped subscriber joins again when it reads on, and is told which frames it lost",
          "[sdk][recovery]") {
  const Rig rig(GENERATE(from_range(all_routes())), Workload::random({10'000}, 30));
  CAPTURE(rig.route);
  const auto worker = rig.worker();
  PublisherOptions options = rig.options();
  options.stall_limit = 300ms;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber subscriber = rig.subscriber(2);
  for (std::size_t number = 0; number < 28; ++number) rig.work.publish(publisher, *worker, number);
  REQUIRE(publisher.stats().dropped_subscribers == 1);
  auto reading = std::async(std::launch::async,
                            [&, user = rig.worker()] { return read_to_end(subscriber, rig.work, *user); });
  REQUIRE(publisher.wait_for(1, kPatience));
  for (std::size_t number = 28; number < 30; ++number) rig.work.publish(publisher, *worker, number);
  CHECK(publisher.finish(kPatience));

  const Story story = reading.get().at(publisher.epoch());
  const Account account = subscriber.accounts().at(0);
  REQUIRE(account.missed.size() == 1);
  CHECK(account.missed[0].cause == Missed::Cause::broken);
  CHECK(story.frames.size() + account.missed[0].count == 30);
  CHECK(account.missed[0].first + account.missed[0].count <= 28);
  CHECK(account.state == Account::State::finished);
}

TEST_CASE("a local worker gets the right bytes of adopted frames that were published before it came",
          "[sdk][recovery]") {
  const Rig rig({Transport::automatic, GENERATE_COPY(cpu_memory(), gpu_memory())},
                Workload::random({1000}, 3));
  const auto worker = rig.worker();
  const engine::Buffer window = worker->allocate(4000);
  Publisher publisher =
      publisher_with(rig, [&](PublisherOptions& options) { options.window = {window.data(), 4000}; });
  const Subscriber busy =
      rig.client().subscriber(Rig::kStream, {.slots = 1, .transport = Transport::tcp, .group = "g"});
  publish_range(rig, publisher, *worker, 0, 3);
  CHECK(worker->failures() == 0);
  Subscriber near =
      rig.client().subscriber(Rig::kStream, {.memory = memory_of(rig.route.memory), .group = "g"});
  for (std::size_t number = 1; number < 3; ++number) {
    Frame frame = *near.next(kPatience, worker->stream());
    rig.work.check(frame, *worker, number);
    frame.done();
  }
  CHECK(worker->failures() == 0);
  publisher.abort();
}

TEST_CASE("an outage's gap and markers are given at once, though the publisher is idle", "[sdk][recovery]") {
  const Rig rig({Transport::udp, "host"}, Workload::random({1000}, 20));
  const Delivery delivery = GENERATE(Delivery::lossless, Delivery::worker);
  const int markers = GENERATE(1, 2000);  // More than a publisher keeps.
  const auto worker = rig.worker();
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) { options.stall_limit = 200ms; });
  Subscriber subscriber = rig.subscriber(delivery, 1);
  publish_range(rig, publisher, *worker, 0, 20);
  for (int count = markers; count > 0; --count)
    publisher.mark({count > 1 ? Marker::Kind::remark : Marker::Kind::run_end});
  std::vector<Slot> overwritten;
  while (overwritten.size() < 4) REQUIRE(publisher.acquire(overwritten, 4, kPatience));
  for (bool last = false; !last;) {
    const Item item = *subscriber.receive(kPatience);
    last = std::holds_alternative<Event>(item) && std::get<Event>(item).marker.kind == Marker::Kind::run_end;
  }
  const SubscriberStats stats = subscriber.stats();
  CHECK(std::vector{stats.delivered, stats.skipped, stats.lost} == std::vector<std::uint64_t>{1, 0, 19});
}

TEST_CASE("a late joiner keeps its multicast while a slow subscriber holds the lane back",
          "[sdk][recovery]") {
  const Rig rig({Transport::automatic, "host"}, Workload::random({1000}, 4));
  rig.control->hide_local();
  Publisher publisher = rig.publisher();
  const Subscriber slow = rig.subscriber(1);
  publish_range(rig, publisher, *rig.worker(), 0, 4);
  Subscriber late = rig.subscriber();
  CHECK(late.next(1500ms).outcome() == Outcome::timed_out);
  CHECK(late.path().value_or(Path()).transport == Transport::rdma);
  publisher.abort();
}

TEST_CASE("a crash ends its epoch with what is known, and the source's next run takes over",
          "[sdk][recovery]") {
  const Rig rig(GENERATE(from_range(host_routes())), Workload::random({10'000}, 3));
  const bool same_source = GENERATE(true, false);
  CAPTURE(rig.route, same_source);
  const auto worker = rig.worker();
  SubscriberOptions options = rig.reading(Delivery::lossless);
  options.restart_limit = same_source ? kPatience : 1s;
  Subscriber subscriber = rig.client().subscriber(Rig::kStream, options);
  Publisher first = rig.publisher();
  for (std::size_t number = 0; number < 2; ++number) rig.work.publish(first, *worker, number);
  const std::array held{*subscriber.next(kPatience), *subscriber.next(kPatience)};
  first.abort();

  const Event crash = std::get<Event>(*subscriber.receive(kPatience));
  CHECK(crash.unknown_from == 2U);
  check_contains(crash.message, "unknown after 1");
  check_contains(subscriber.next(0s).message(), "the publisher went away");
  PublisherOptions again = rig.options();
  again.source += same_source ? 0 : 1;
  Publisher second = rig.client().publisher(Rig::kStream, again);
  rig.work.publish(second, *worker, 0);
  CHECK(second.finish(kPatience));
  CHECK(subscriber.next(kPatience)->epoch() == second.epoch());
  CHECK(subscriber.next(kPatience).outcome() == (same_source ? Outcome::ended : Outcome::failed));
  CHECK(subscriber.accounts().at(0).state == Account::State::unknown);
  for (const Frame& frame : held) rig.work.check(frame, *worker, frame.sequence());
  CHECK(worker->failures() == 0);
}

TEST_CASE("a reader that is behind gets all of a crashed run before any of the next", "[sdk][recovery]") {
  const Rig rig({Transport::local, "host"}, Workload::random({100}, 3));
  const auto worker = rig.worker();
  Subscriber subscriber = rig.subscriber();
  std::vector<std::uint64_t> epochs;
  for (int run = 0; run < 3; ++run) {
    Publisher publisher = rig.publisher();
    for (std::size_t number = 0; number < 3; ++number) rig.work.publish(publisher, *worker, number);
    epochs.insert(epochs.end(), 3, publisher.epoch());
    if (run == 2) CHECK(publisher.finish(kPatience));
    publisher.abort();
    std::this_thread::sleep_for(200ms);
  }
  for (const std::uint64_t epoch : epochs) CHECK(subscriber.next(kPatience)->epoch() == epoch);
  CHECK(subscriber.next(kPatience).outcome() == Outcome::ended);
}

TEST_CASE("two streams on one group address never mix", "[sdk][recovery]") {
  const Rig rig({GENERATE(Transport::udp, Transport::rdma), "host"}, Workload::random({30'000}, 60));
  rig.control->use_one_group();
  Workload other_work = rig.work;
  other_work.reference = random_bytes(other_work.reference.size(), 9);
  Publisher other = rig.client().publisher("other", rig.options());
  Subscriber other_reader = rig.client().subscriber("other");
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber();
  const auto beside = [&](auto work) {
    return std::async(std::launch::async, [&, work] { work(*make_worker("host", other_work.reference)); });
  };
  auto sent = beside([&](Worker& user) { other_work.publish_all(other, user); });
  auto read = beside([&](Worker& user) { other_work.receive_all(other_reader, user); });
  auto received = rig.drain(subscriber);
  rig.work.publish_all(publisher, *rig.worker());
  sent.get();
  read.get();
  CHECK(received.get().rejected_packets + other_reader.stats().rejected_packets > 100);
}

}  // namespace
}  // namespace framecast::test
