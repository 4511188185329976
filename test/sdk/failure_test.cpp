// How streams end badly, and what wrong calls get.
#include "framecast/core/limits.hpp"
#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

Route each_transport() {
  return GENERATE(from_range(host_routes()));
}

// Where a subscriber has slots of its own.
Route each_network() {
  return {GENERATE(Transport::rdma, Transport::udp, Transport::tcp), "host"};
}

TEST_CASE("a stalled subscriber is dropped, both sides are told, and it keeps its whole frames", "[sdk]") {
  const Rig rig(each_network(), Workload::random({10'000}, 20));
  const auto worker = rig.worker();
  PublisherOptions options = rig.options();
  options.stall_limit = 1s;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber stalled = rig.subscriber(2);
  Subscriber healthy = rig.subscriber(32);
  rig.work.publish_all(publisher, *worker);
  CHECK(publisher.stats().dropped_subscribers == 1);
  CHECK(rig.drain(healthy).get().delivered == 20);

  for (std::size_t number = 0; number < 2; ++number)
    rig.work.check(*stalled.next(kPatience), *worker, number);
  check_contains(stalled.next(kPatience).message(),
                 "dropped this subscriber: \"it made no progress for 1 s\"");
  CHECK(worker->failures() == 0);
}

TEST_CASE("when the publisher goes early, the frames that are known to be missing count as lost", "[sdk]") {
  const Rig rig(each_network(), Workload::random({10'000}, 5));
  const auto worker = rig.worker();
  Publisher publisher = rig.publisher();
  Subscriber subscriber = rig.subscriber(2);
  for (std::size_t number = 0; number < 5; ++number) rig.work.publish(publisher, *worker, number);
  const std::array held{*subscriber.next(kPatience), *subscriber.next(kPatience)};
  CHECK(publisher.finish(500ms).outcome() == Outcome::timed_out);
  publisher.abort();

  const Result<Frame> next = subscriber.next(kPatience);
  CHECK(next.outcome() == Outcome::failed);
  check_contains(next.message(), "the publisher went away");
  check_contains(next.message(), "2 frames arrived, 3 more were lost");
  CHECK(subscriber.stats().published == 5);
  CHECK(subscriber.stats().delivered == 2);
  CHECK(subscriber.stats().lost == 3);
  CHECK(subscriber.accounts().at(0).missed == std::vector<Missed>{{2, 3, Missed::Cause::broken}});
}

TEST_CASE("a source's failure reaches subscribers after its last frame", "[sdk]") {
  const Rig rig(each_transport(), Workload::random({10'000}, 1));
  const bool by_exception = GENERATE(false, true);
  const auto worker = rig.worker();
  Subscriber subscriber = rig.subscriber();
  error_of([&] {
    Publisher publisher = rig.publisher();
    rig.work.publish(publisher, *worker, 0);
    if (by_exception) throw Error(ErrorCode::system, "unwinding");
    CHECK(publisher.fail("lens \x1b[2J cracked"));
  });
  rig.work.check(*subscriber.next(kPatience), *worker, 0);
  check_contains(subscriber.next(kPatience).message(),
                 by_exception ? "an exception" : R"("lens \x1b[2J cracked")");
  CHECK(subscriber.stats().lost == 0);
}

TEST_CASE("a publisher that goes out of scope delivers what it published, and frees the name", "[sdk]") {
  const Rig rig(each_transport(), Workload::random({100'000}, 3));
  const auto worker = rig.worker();
  for (int round = 0; round < 2; ++round) {
    Subscriber subscriber = rig.subscriber();
    {
      Publisher publisher = rig.publisher();
      for (std::size_t number = 0; number < 3; ++number) rig.work.publish(publisher, *worker, number);
    }
    CHECK(rig.drain(subscriber).get().delivered == 3);
  }
  CHECK(rig.client().streams().empty());
}

TEST_CASE("closing ends other threads' waits", "[sdk]") {
  const Rig rig(each_transport(), Workload::random({100}, 1));
  Subscriber lonely = rig.client().subscriber("nobody/publishes");
  Publisher publisher = rig.publisher();
  Subscriber joined = rig.subscriber();
  std::array waits{std::async(std::launch::async, [&] { return lonely.next(kForever).outcome(); }),
                   std::async(std::launch::async, [&] { return joined.next(kForever).outcome(); }),
                   std::async(std::launch::async, [&] { return publisher.wait_for(9, kForever).outcome(); })};
  lonely.close();
  joined.close();
  publisher.abort();
  for (auto& wait : waits) CHECK(wait.get() == Outcome::ended);
}

TEST_CASE("streams are listed, and come back after the registry forgets them", "[sdk]") {
  const Rig rig(each_transport(), Workload::random({100}, 2));
  const auto worker = rig.worker();
  PublisherOptions options = rig.options();
  options.name = "camera";
  options.attributes = {{"lens", "50 mm"}};
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber first = rig.subscriber();
  rig.work.publish(publisher, *worker, 0);
  CHECK(first.description(0s)->attributes.at("lens") == "50 mm");

  rig.control->forget_everything();
  const Client client = rig.client();
  REQUIRE(eventually([&] {
    const std::vector<StreamInfo> streams = client.streams();
    return streams.size() == 1 && streams[0].publishers.size() == 1 && streams[0].subscribers.size() == 1 &&
           streams[0].subscribers[0].backlog == 1;
  }));
  CHECK(client.streams()[0].publishers[0].name == "camera");
  CHECK(client.streams()[0].publishers[0].frames == 1);
  Subscriber second = rig.subscriber();
  rig.work.publish(publisher, *worker, 1);
  CHECK(second.next(kPatience)->sequence() == 1);
}

TEST_CASE("bad options are refused, with the cause", "[sdk]") {
  const Rig rig({Transport::udp, "host"}, Workload::random({100}, 1));
  const Client client = rig.client();
  const auto opening = [&](const PublisherOptions& options) {
    return error_of([&] { std::ignore = client.publisher("s", options); });
  };
  std::array<std::byte, 100> small{};
  check_contains(opening({}), "needs the shape of its frames, or frame_bytes");
  check_contains(opening({.frame_bytes = limits::kFrameBytes + 1}), "over the limit of 2147483648");
  check_contains(opening({.shape = {SIZE_MAX / 2, 4}}), "over the limit");
  check_contains(opening({.shape = {4, 4}, .dtype = DType::f32, .frame_bytes = 63}), "the shape needs 64 B");
  check_contains(opening({.shape = {4}, .strides = {1, 1}}), "2 strides for 1 dimensions");
  check_contains(opening({.shape = {4}, .control_bytes = 513}), "over the limit of 512");
  check_contains(opening({.shape = {4}, .attributes = {{"a", "\xff"}}}), "not UTF-8");
  check_contains(opening({.shape = {4}, .memory = Memory::cuda(99)}), "GPU");
  check_contains(opening({.shape = {4}, .slots = 65537}), "over the limit of 65536");
  check_contains(opening({.frame_bytes = limits::kFrameBytes, .slots = 65536}), "use fewer slots");
  check_contains(opening({.shape = {60}, .slots = 2, .window = {small.data(), 100}}),
                 "cannot hold 2 slots of 60 B");
  check_contains(opening({.shape = {60}, .window = {small.data(), 100, 50}}), "less than a frame");
  check_contains(opening({.shape = {4}, .stall_limit = 0s}), "stall_limit must be above zero");
  check_contains(opening({.shape = {4}, .transport = Transport::udp, .mtu = 90}), "no room for a payload");
  check_contains(opening({.shape = {4}, .slots = 4, .history = 4}), "needs more slots");
  check_contains(opening({.shape = {4}, .required = {""}}), "name is empty");
  check_contains(opening({.shape = {60}, .window = {.buffers = {small.data(), &small[40]}}}),
                 "less than a frame");
  check_contains(opening({.shape = {4}, .window = {.buffers = {small.data(), nullptr}}}), "buffer 1 is null");
  check_contains(opening({.shape = {4}, .slots = 2, .window = {.buffers = {small.data()}}}),
                 "no other address");
  const auto joining = [&](const SubscriberOptions& options) {
    return error_of([&] { std::ignore = client.subscriber("s", options); });
  };
  check_contains(joining({.delivery = Delivery::latest, .group = "g"}), "cannot be latest");
  check_contains(opening({.shape = {4}, .repair_budget = 0}), "repair_budget must be above zero");
  check_contains(opening({.shape = {4}, .required = std::vector<std::string>(1025, "a")}),
                 "over the limit of 1024");
  check_contains(joining({.restart_limit = -1s}), "cannot be negative");
  check_contains(joining({.deadline = 0s}), "deadline must be above zero");
  check_contains(joining({.attempts = 0}), "attempts must be above zero");
  check_contains(joining({.attempts = 256}), "over the limit of 255");
  check_contains(error_of([&] { std::ignore = client.subscriber("a b"); }), "not a valid stream name");
  CHECK(client.streams().empty());
}

TEST_CASE("memory of the wrong kind is not adopted", "[sdk]") {
  const Rig rig({Transport::udp, gpu_memory()}, Workload::random({100}, 1));
  std::array<std::byte, 400> on_the_stack{};
  PublisherOptions options = rig.options();
  options.window = {on_the_stack.data(), on_the_stack.size()};
  check_contains(error_of([&] { std::ignore = rig.client().publisher("s", options); }),
                 "the adopted window is not");
}

TEST_CASE("memory that the CPU cannot read is not adopted as the host's", "[sdk]") {
  const Rig rig({Transport::udp, "host"}, Workload::random({100}, 1));
  const std::shared_ptr<engine::Device> gpu = open_test_device(memory_of(gpu_memory()));
  const engine::Buffer memory = gpu->allocate(4096);
  PublisherOptions options = rig.options();
  options.window = {memory.data(), 400};
  check_contains(error_of([&] { std::ignore = rig.client().publisher("s", options); }),
                 "the adopted window is not host memory");
}

TEST_CASE("a description or a transport that conflicts with the stream's is refused", "[sdk]") {
  const Rig rig({Transport::udp, "host"}, Workload::random({100}, 1));
  const Client client = rig.client();
  Subscriber early = client.subscriber("s", {.dtype = DType::f32});
  auto opening = std::async(std::launch::async, [&] {
    return client.publisher("s", {.shape = {2, 3}, .dtype = DType::u16, .transport = Transport::udp});
  });
  check_contains(early.next(kPatience).message(), "f32[2,3], conflicts with the stream's (u16[2,3], 12 B)");
  check_contains(error_of([&] { std::ignore = client.subscriber("s", {.shape = {6}}); }),
                 "u16[6], conflicts");
  check_contains(error_of([&] { std::ignore = client.subscriber("s", {.transport = Transport::rdma}); }),
                 "offers udp, not rdma");
  const control::Enrolment elsewhere{
      "s", {.id = 1, .name = "other", .process = 1}, Description{.shape = {12}, .frame_bytes = 12}};
  check_contains(error_of([&] { rig.control->enrol(elsewhere); }),
                 "(u8[12], 12 B) conflicts with that of stream \"s\" (u16[2,3], 12 B)");
  CHECK(opening.get().stats().subscribers == 0);
}

TEST_CASE("without an RDMA device, rdma is refused and automatic says why it does without", "[sdk]") {
  const Client client = pipeline::Runtime::make_client(std::make_shared<InProcessControl>(), {});
  check_contains(error_of([&] { std::ignore = client.subscriber("s", {.transport = Transport::rdma}); }),
                 "no usable RDMA device");
  const Publisher publisher = client.publisher("s", {.frame_bytes = 1});
  REQUIRE(publisher.paths().size() == 3);
  check_contains(publisher.paths()[1].why, "not rdma: this host has no usable RDMA device");
}

// NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move): that misuse is the subject.
TEST_CASE("a refused publish loses nothing, and misuse gets an error", "[sdk]") {
  const Rig rig({Transport::udp, "host"}, Workload::random({100}, 1));
  const Client client = rig.client();
  Publisher publisher = client.publisher("s", {.frame_bytes = 100, .control_bytes = 2, .slots = 1});
  Publisher other = client.publisher("t", {.frame_bytes = 100});
  Subscriber subscriber = client.subscriber("s");
  const std::array<std::byte, 101> big{};

  CHECK(publisher.acquire(kPatience));  // Dropped unpublished, so it comes back.
  Slot slot = *publisher.acquire(kPatience);
  CHECK(publisher.acquire(0s).outcome() == Outcome::timed_out);
  check_contains(error_of([&] { slot.write(big); }), "101 B is too large");
  check_contains(error_of([&] { publisher.publish(std::move(slot), {.bytes = 101}); }), "101 B is too large");
  check_contains(error_of([&] { publisher.publish(std::move(slot), {.control = big}); }),
                 "control_bytes is 2");
  check_contains(error_of([&] { other.publish(std::move(slot)); }), "belongs to another publisher");
  check_contains(error_of([&] { publisher.publish(std::move(slot), reinterpret_cast<CudaStream>(&other)); }),
                 "host memory cannot be ordered");
  CHECK(publisher.publish(std::move(slot)) == 0);
  check_contains(error_of([&] { publisher.publish(std::move(slot)); }), "already published");

  Frame frame = *subscriber.next(kPatience);
  frame.release(nullptr);
  check_contains(error_of([&] { std::ignore = frame.size(); }), "already released");
  check_contains(error_of([&] { std::ignore = subscriber.next(0s)->size(); }), "timed out");

  slot = *publisher.acquire(kPatience);
  CHECK(publisher.finish());
  check_contains(error_of([&] { publisher.publish(std::move(slot)); }), "has ended");
  CHECK(publisher.acquire(kForever).outcome() == Outcome::ended);
}
// NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move)

}  // namespace
}  // namespace framecast::test
