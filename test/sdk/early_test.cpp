// Early delivery, and graphs. A stream is held up by a signal that only the test raises, so nothing here is
// timed.
#include <deque>

#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

/// Holds a stream's later work back until it is opened. To unpin memory or load a kernel meanwhile would
/// wait.
class Barrier : Immovable {
 public:
  Barrier() : device_(open_test_device(memory_of(gpu_memory()))), word_(device_->allocate_words(4)) {}
  ~Barrier() {
    open();
    for (Worker* worker : held_) worker->failures();
  }

  void hold(Worker& worker) {
    held_.push_back(&worker);
    device_->wait_for(signal(), worker.stream());
  }
  void open() { signal().raise(); }

 private:
  [[nodiscard]] engine::Signal signal() const {
    return {reinterpret_cast<engine::Signal::Word*>(word_.data()), 1};
  }

  std::shared_ptr<engine::Device> device_;
  engine::Buffer word_;
  std::vector<Worker*> held_;
};

struct EarlyRig : Rig {
  explicit EarlyRig(const std::vector<std::size_t>& sizes = {4096}, std::size_t count = 8)
      : Rig({Transport::local, gpu_memory()}, Workload::random(sizes, count)) {}

  [[nodiscard]] Subscriber early(const std::string& stream = kStream) const {
    SubscriberOptions options = reading(Delivery::lossless, 8);
    options.early = true;
    options.restart_limit = restart_limit;
    return one_client.subscriber(stream, options);
  }
  [[nodiscard]] Subscriber plain(const std::string& stream) const {
    return one_client.subscriber(stream, reading(Delivery::lossless, 8));
  }
  [[nodiscard]] Publisher open(const std::string& stream = kStream, std::size_t slots = 8,
                               bool early = false) const {
    PublisherOptions given = options();
    given.slots = slots;
    given.early = early;
    return one_client.publisher(stream, given);
  }
  [[nodiscard]] Stage copier(const std::string& from, const std::string& to, Worker& user) const {
    return {early(from),
            open(to),
            [&user](Stage::Job& job) {
              user.copy(job.output.data(), job.input.data(), job.input.size());
              job.options.bytes = job.input.size();
            },
            {user.stream()}};
  }

  Client one_client = client();
  Timeout restart_limit = 0s;
};

std::vector<Event> missed_until_the_end(Subscriber& subscriber, Worker& user) {
  std::vector<Event> missed;
  while (const Result<Item> item = subscriber.receive(kPatience, user.stream())) {
    const auto* event = std::get_if<Event>(&*item);
    if (event != nullptr && event->kind == Event::Kind::missed) missed.push_back(*event);
  }
  return missed;
}

TEST_CASE("an early frame comes before it is written, and a plain one after", "[sdk][early]") {
  const EarlyRig rig;
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  const auto other = rig.worker();
  Publisher publisher = rig.open();
  Subscriber early = rig.early();
  Subscriber plain = rig.plain(Rig::kStream);
  CHECK(early.path().value_or(Path()).early);
  CHECK_FALSE(plain.path().value_or(Path()).early);
  Barrier barrier;
  barrier.hold(*writer);
  rig.work.publish(publisher, *writer, 0);

  const Frame frame = *early.next(kPatience, reader->stream());
  rig.work.check(frame, *reader, 0);
  frame.wait_on(other->stream());
  rig.work.check(frame, *other, 0);
  CHECK(frame.wait(50ms).outcome() == Outcome::timed_out);
  CHECK(plain.next(0s).outcome() == Outcome::timed_out);
  barrier.open();
  CHECK(frame.wait(kPatience));
  rig.work.check(*plain.next(kPatience, reader->stream()), *reader, 0);
  CHECK(reader->failures() + other->failures() == 0);
}

TEST_CASE("early subscribers, and those past the limit, get every frame and marker in order",
          "[sdk][early][sanitize]") {
  const EarlyRig rig({4096, 0, 1, 70'000}, 120);
  const auto writer = rig.worker();
  Publisher publisher = rig.open(Rig::kStream, GENERATE(1U, 2U, 8U), GENERATE(false, true));
  std::deque<Subscriber> subscribers;
  while (subscribers.size() <= limits::kEarlySubscribers) subscribers.push_back(rig.early());
  CHECK_FALSE(subscribers.back().path().value_or(Path()).early);
  std::deque<std::future<std::size_t>> readers;
  for (Subscriber& subscriber : subscribers) {
    readers.push_back(std::async(std::launch::async, [&rig, &subscriber, user = rig.worker()] {
      std::size_t frames = 0;
      std::size_t right_markers = 0;
      while (const Result<Item> item = subscriber.receive(kPatience, user->stream())) {
        if (const auto* frame = std::get_if<Frame>(&*item)) {
          if (frames % 16 == 0) user->dawdle(1ms);
          rig.work.check(*frame, *user, frames++);
        } else if (const auto& event = std::get<Event>(*item); event.kind == Event::Kind::marker) {
          right_markers += event.marker.metadata.at("before") == std::to_string(frames) ? 1U : 0U;
        }
      }
      return user->failures() == 0 ? frames + right_markers : 0;
    }));
  }
  for (std::size_t number = 0; number < 120; ++number) {
    if (number % 10 == 0) writer->dawdle(1ms);
    if (number % 12 == 5) publisher.mark({Marker::Kind::remark, {{"before", std::to_string(number)}}});
    rig.work.publish(publisher, *writer, number);
  }
  CHECK(publisher.finish(kPatience));
  for (auto& reader : readers) CHECK(reader.get() == 130);
}

TEST_CASE("a subscriber that joins while frames are pending is early from then on", "[sdk][early]") {
  const EarlyRig rig;
  const auto first = rig.worker();
  const auto second = rig.worker();
  const auto reader = rig.worker();
  Publisher publisher = rig.open();
  std::optional<Subscriber> subscriber;
  Barrier before;
  Barrier after;
  before.hold(*first);
  rig.work.publish(publisher, *first, 0);
  subscriber = rig.early();
  after.hold(*second);
  rig.work.publish(publisher, *second, 1);
  CHECK(subscriber->next(50ms).outcome() == Outcome::timed_out);
  before.open();
  for (std::size_t number = 0; number < 2; ++number)
    rig.work.check(*subscriber->next(kPatience, reader->stream()), *reader, number);
  after.open();
  CHECK(reader->failures() == 0);
}

TEST_CASE("an early publisher's stream waits for the reader of a slot that it has been given",
          "[sdk][early]") {
  const EarlyRig rig;
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  const bool early = GENERATE(true, false);
  Publisher publisher = rig.open(Rig::kStream, 1, early);
  Subscriber subscriber = rig.early();
  Barrier barrier;
  rig.work.publish(publisher, *writer, 0);
  barrier.hold(*reader);
  rig.work.check(*subscriber.next(kPatience, reader->stream()), *reader, 0);
  if (early) {
    rig.work.publish(publisher, *writer, 1);
    const Frame second = *subscriber.next(kPatience, reader->stream());
    rig.work.check(second, *reader, 1);
    CHECK(second.wait(50ms).outcome() == Outcome::timed_out);
  } else {
    CHECK(publisher.acquire(50ms).outcome() == Outcome::timed_out);
  }
  barrier.open();
  CHECK(reader->failures() == 0);
}

TEST_CASE("frames whose publisher goes before they are written are void, and lost", "[sdk][early]") {
  const EarlyRig rig;
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  Publisher publisher = rig.open();
  Subscriber subscriber = rig.early();
  Barrier barrier;
  rig.work.publish(publisher, *writer, 0);
  CHECK(subscriber.next(kPatience, reader->stream())->wait(kPatience));
  barrier.hold(*writer);
  for (std::size_t number = 1; number < 4; ++number) rig.work.publish(publisher, *writer, number);
  subscriber.next(kPatience, reader->stream()).check();
  const Frame held = *subscriber.next(kPatience, reader->stream());
  publisher.abort();
  reader->failures();  // Its stream goes on, though the frames are still not written.
  CHECK(held.wait(kPatience).cause() == ErrorCause::frames_lost);
  std::vector<std::byte> bytes(held.size());
  check_contains(error_of([&] { held.read(bytes); }), "frame 2 of test/stream is void");
  barrier.open();

  const std::vector<Event> missed = missed_until_the_end(subscriber, *reader);
  REQUIRE(missed.size() == 1);
  CHECK(missed[0].voided);
  CHECK(missed[0].missed == Missed{1, 2, Missed::Cause::broken});
  const SubscriberStats stats = subscriber.stats();
  CHECK(std::array{stats.published, stats.delivered, stats.lost} == std::array<std::uint64_t, 3>{3, 1, 2});
  check_contains(subscriber.loss(), "1-2 (broken)");
}

TEST_CASE("a subscriber that closes still has its early frames written first", "[sdk][early]") {
  const EarlyRig rig;
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  Publisher publisher = rig.open();
  Subscriber subscriber = rig.early();
  Barrier barrier;
  barrier.hold(*writer);
  rig.work.publish(publisher, *writer, 0);
  const Frame frame = *subscriber.next(kPatience, reader->stream());
  rig.work.check(frame, *reader, 0);
  subscriber.close();
  CHECK(frame.wait(50ms).outcome() == Outcome::timed_out);
  barrier.open();
  CHECK(frame.wait(kPatience));
  CHECK(reader->failures() == 0);
}

TEST_CASE("an early frame gets its verdict while a required subscriber is missing", "[sdk][early]") {
  const EarlyRig rig;
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  PublisherOptions options = rig.options();
  options.required = {"keeper"};
  Publisher publisher = rig.one_client.publisher(Rig::kStream, options);
  Subscriber keeper = rig.one_client.subscriber(Rig::kStream, {.name = "keeper"});
  Subscriber subscriber = rig.early();
  rig.work.publish(publisher, *writer, 0);
  const Frame kept = *keeper.next(kPatience);  // Or to close it would free memory, which waits for the GPU.
  subscriber.next(kPatience, reader->stream()).check();
  Barrier barrier;
  barrier.hold(*writer);
  rig.work.publish(publisher, *writer, 1);
  const Frame frame = *subscriber.next(kPatience, reader->stream());
  keeper.abort();
  REQUIRE(eventually([&] { return publisher.flush(0s).message().ends_with("is missing"); }));
  barrier.open();
  CHECK(frame.wait(kPatience));
  publisher.abort();
}

TEST_CASE("every frame that is cut from a void one is void, until its subscriber is asked again",
          "[sdk][early]") {
  const EarlyRig rig;
  const auto writer = rig.worker();
  const auto user = rig.worker();
  Publisher publisher = rig.open();
  Subscriber input = rig.early();
  Publisher tiles = rig.open("test/tiles");
  Subscriber results = rig.plain("test/tiles");
  {
    Barrier barrier;
    barrier.hold(*writer);
    rig.work.publish(publisher, *writer, 0);
    input.next(kPatience, user->stream()).check();
    for (std::size_t number = 0; number < 2; ++number) rig.work.publish(tiles, *user, number);
    publisher.abort();
    user->failures();
  }
  rig.work.publish(tiles, *user, 2);
  CHECK(input.next(kPatience).outcome() == Outcome::failed);
  rig.work.publish(tiles, *user, 3);
  CHECK(results.next(kPatience)->sequence() == 3);
  CHECK(results.accounts().at(0).missed == std::vector<Missed>{{0, 3, Missed::Cause::broken}});
}

TEST_CASE("a subscriber that lags counts a void frame between whole ones once", "[sdk][early]") {
  EarlyRig rig;
  rig.restart_limit = kPatience;
  const auto writer = rig.worker();
  const auto user = rig.worker();
  Publisher publisher = rig.open();
  Stage stage = rig.copier(Rig::kStream, "test/results", *user);
  Subscriber lagging = rig.early("test/results");
  Subscriber prompt = rig.plain("test/results");
  const auto pass_one_frame = [&](Publisher& from, std::size_t number) {
    rig.work.publish(from, *writer, number);
    for (const std::uint64_t before = stage.output().stats().bytes; stage.output().stats().bytes == before;)
      stage.step(kPatience).check();
  };
  {
    Barrier before;
    Barrier after;
    before.hold(*writer);
    pass_one_frame(publisher, 0);
    after.hold(*writer);
    pass_one_frame(publisher, 1);
    before.open();
    prompt.next(kPatience).check();
    publisher.abort();
    user->failures();
  }
  Publisher restarted = rig.open();
  pass_one_frame(restarted, 2);
  CHECK(prompt.next(kPatience)->sequence() == 2);
  std::this_thread::sleep_for(50ms);  // Word of the loss then waits beside the frames.
  std::vector<Frame> frames;
  while (frames.empty() || frames.back().sequence() < 2)
    lagging.next(frames, 8, kPatience, user->stream()).check();
  for (const Frame& frame : frames)
    CHECK(static_cast<bool>(frame.wait(kPatience)) == (frame.sequence() != 1));
  CHECK(lagging.next(0s).outcome() == Outcome::timed_out);
  const SubscriberStats stats = lagging.stats();
  CHECK(std::array{stats.delivered, stats.lost} == std::array<std::uint64_t, 2>{2, 1});
}

// Two steps of one thread, with frames and slots that are given up in the least helpful order.
class HandWritten {
 public:
  HandWritten(const EarlyRig& rig, Worker& user)
      : user_(user),
        outputs_{rig.open("test/middle"), rig.open("test/results")},
        inputs_{rig.early(), rig.early("test/middle")} {}

  void step() {
    for (std::size_t place = 0; place < 2; ++place) {
      Slot slot = *outputs_.at(place).acquire(kPatience, user_.stream());
      {
        const Frame frame = *inputs_.at(place).next(kPatience, user_.stream());
        user_.copy(slot.data(), frame.data(), frame.size());
      }
      outputs_.at(place).publish(std::move(slot));
    }
  }

 private:
  Worker& user_;
  std::array<Publisher, 2> outputs_;
  std::array<Subscriber, 2> inputs_;
};

TEST_CASE("nothing that is made of a void frame is passed on, and the pipeline goes on after a restart",
          "[sdk][early]") {
  const std::string way = GENERATE("stages", "graphs", "by hand");
  CAPTURE(way);
  EarlyRig rig;
  rig.restart_limit = kPatience;
  const auto writer = rig.worker();
  const auto middle = rig.worker();
  const auto reader = rig.worker();
  Publisher publisher = rig.open();
  std::vector<Stage> stages;
  std::optional<HandWritten> by_hand;
  if (way == "by hand") {
    by_hand.emplace(rig, *middle);
  } else {
    stages.push_back(rig.copier(Rig::kStream, "test/middle", *middle));
    stages.push_back(rig.copier("test/middle", "test/results", *middle));
  }
  if (way == "graphs") std::ranges::for_each(stages, &Stage::use_graph);
  Subscriber results = rig.plain("test/results");
  const auto pass_one_frame = [&] {
    if (by_hand) by_hand->step();
    for (Stage& stage : stages) {
      for (const std::uint64_t before = stage.output().stats().bytes; stage.output().stats().bytes == before;)
        stage.step(kPatience).check();
    }
  };
  const auto check_result = [&](std::uint64_t sequence, std::size_t number) {
    const Frame frame = *results.next(kPatience, reader->stream());
    CHECK(frame.sequence() == sequence);
    reader->check(frame.data(), rig.work.frames[number].offset, frame.size());
  };
  rig.work.publish(publisher, *writer, 0);
  pass_one_frame();
  check_result(0, 0);
  {
    Barrier barrier;
    barrier.hold(*writer);
    rig.work.publish(publisher, *writer, 1);
    pass_one_frame();
    publisher.abort();
    middle->failures();
  }
  Publisher restarted = rig.open();
  for (std::size_t number = 2; number < 5; ++number) {
    rig.work.publish(restarted, *writer, number);
    pass_one_frame();
    check_result(number, number);
  }
  CHECK(reader->failures() == 0);
  CHECK(results.accounts().at(0).missed == std::vector<Missed>{{1, 1, Missed::Cause::broken}});
}

TEST_CASE("stages that run together pass on every frame and the end, as graphs too",
          "[sdk][early][sanitize]") {
  const EarlyRig rig({GENERATE(std::size_t{4099}, std::size_t{300'001})}, 300);
  const bool graphs = GENERATE(false, true);
  const bool one_stream = GENERATE(false, true);
  const auto writer = rig.worker();
  const std::array users{rig.worker(), rig.worker(), rig.worker()};
  Publisher publisher = rig.open();
  std::vector<Stage> stages;
  for (std::string from = Rig::kStream; stages.size() < users.size(); from += "_") {
    stages.push_back(rig.copier(from, from + "_", *users.at(one_stream ? 0 : stages.size())));
    if (graphs) stages.back().use_graph();
  }
  Subscriber results = rig.early(std::string(Rig::kStream) + "___");
  auto read = rig.drain(results);
  auto run = std::async(std::launch::async, [&] { return Stage::run_together(stages); });
  rig.work.publish_all(publisher, *writer);
  CHECK(run.get());
  CHECK(read.get().delivered == 300);
}

TEST_CASE("a graph refuses what it would get wrong", "[sdk][early]") {
  const EarlyRig rig({4096, 4096, 100});
  const auto user = rig.worker();
  Publisher publisher = rig.open();
  const auto [work, reason] = GENERATE(
      table<std::string, std::string>({{"copies", "frame 2 has 100 B, and the graph was captured for 4096 B"},
                                       {"renumbers", "can change only its size"},
                                       {"does nothing", "it queued nothing on its job's stream"}}));
  Stage stage(rig.early(), rig.open("test/results"),
              [&, kind = work](Stage::Job& job) {
                if (kind != "does nothing") user->copy(job.output.data(), job.input.data(), job.input.size());
                if (kind == "renumbers") job.options.index = 7;
              },
              {user->stream()});
  for (std::size_t number = 0; number < 3; ++number) rig.work.publish(publisher, *user, number);
  check_contains(error_of([&] { std::ignore = stage.run_as_graph(); }), reason);
}

TEST_CASE("a writable subscriber's changes reach no other", "[sdk]") {
  const Rig rig(GENERATE(from_range(all_routes())), Workload::random({5000, 100}, 2));
  const auto user = rig.worker();
  Publisher publisher = rig.publisher();
  SubscriberOptions options = rig.reading(Delivery::lossless);
  options.writable = true;
  Subscriber writing = rig.client().subscriber(Rig::kStream, options);
  Subscriber reading = rig.subscriber();
  for (std::size_t number = 0; number < 2; ++number) {
    rig.work.publish(publisher, *user, number);
    const Frame own = *writing.next(kPatience, user->stream());
    rig.work.check(own, *user, number);
    user->write(own.writable_data(), 7, own.size());
    user->check(own.data(), 7, own.size());
    const Frame shared = *reading.next(kPatience, user->stream());
    rig.work.check(shared, *user, number);
    check_contains(error_of([&] { std::ignore = shared.writable_data(); }), "subscribe as writable");
  }
  CHECK(user->failures() == 0);
}

}  // namespace
}  // namespace framecast::test
