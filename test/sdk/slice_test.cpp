// Subscribers to some of each frame, and to some sources.
#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

constexpr std::size_t kSlicedRows = 12;
constexpr std::size_t kSlicedRowBytes = 5002;  // So that no partition but the first is aligned.
constexpr std::size_t kSlicedBytes = kSlicedRows * kSlicedRowBytes;

std::vector<Route> slice_routes() {
  std::vector<Route> routes{{Transport::rdma, gpu_memory(), false},
                            {Transport::rdma, gpu_memory(), true, false},
                            {Transport::rdma, gpu_memory(), false, false},
                            Route{Transport::udp, cpu_memory()}.seal()};
  for (const Transport transport : pipeline::kByPreference) {
    for (const std::string& memory : {cpu_memory(), gpu_memory()}) routes.push_back({transport, memory});
  }
  return routes;
}

Workload slice_reference() {
  return Workload::random({2 * kSlicedBytes}, 1);
}

PublisherOptions sliced_stream(const Rig& rig) {
  return {.shape = {kSlicedRows, kSlicedRowBytes / 2},
          .dtype = DType::u16,
          .memory = memory_of(rig.route.memory),
          .slots = 8,
          .transport = rig.route.transport,
          .stall_limit = kPatience};
}

TEST_CASE("a slice has its own bytes and shape, and only its partitions travel", "[sdk][slices]") {
  const Rig rig(GENERATE(from_range(slice_routes())), slice_reference());
  PublisherOptions options = sliced_stream(rig);
  options.partitions = GENERATE(0U, 4U);
  const std::size_t slots = GENERATE(0U, 4U);  // With none chosen, frames land in the pool.
  CAPTURE(rig.route, options.partitions, slots);
  const auto open = [&](const std::optional<Range>& rows, const std::optional<Range>& bytes) {
    SubscriberOptions reading = rig.reading(Delivery::lossless, slots);
    reading.rows = rows;
    reading.bytes = bytes;
    return rig.client().subscriber(Rig::kStream, reading);
  };
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  std::array subscribers{open({}, {}), open(Range{3, 6}, {}), open({}, Range{kSlicedBytes / 2 + 7})};
  const std::array<std::pair<std::size_t, std::size_t>, 3> kept{
      {{0, kSlicedBytes}, {3 * kSlicedRowBytes, 6 * kSlicedRowBytes}, {kSlicedBytes / 2 + 7, kSlicedBytes}}};
  CHECK(subscribers[1].description({})->shape == std::vector<std::size_t>{3, kSlicedRowBytes / 2});
  CHECK(subscribers[2].description({})->dtype == DType::u8);

  const auto worker = rig.worker();
  for (std::size_t number = 0; number < 12; ++number) {
    const std::size_t bytes = number == 5 ? 4 * kSlicedRowBytes : kSlicedBytes;
    Slot slot = *publisher.acquire(kPatience, worker->stream());
    worker->write(slot.data(), 2 * number, bytes);
    publisher.publish(std::move(slot), {.bytes = bytes});
    for (std::size_t place = 0; place < subscribers.size(); ++place) {
      const Frame frame = *subscribers[place].next(kPatience, worker->stream());
      const auto [first, end] = kept[place];
      REQUIRE(frame.size() == std::clamp(bytes, first, end) - first);
      CHECK(frame.description().frame_bytes == end - first);
      worker->check(frame.data(), 2 * number + first, frame.size());
    }
  }
  CHECK(worker->failures() == 0);
  if (options.partitions == 0 || rig.route.transport == Transport::local || !rig.route.multicast) return;
  const auto packets = [&](std::size_t place) {
    return subscribers[place].stats().fragments + subscribers[place].stats().repair_fragments;
  };
  CHECK(3 * packets(1) < packets(0));
  CHECK(packets(1) < packets(2));
}

TEST_CASE("large partitions need not be aligned", "[sdk][slices]") {
  constexpr std::size_t kBytes = (1U << 20U) + 5;
  const Rig rig({GENERATE(Transport::udp, Transport::tcp), cpu_memory()},
                Workload::random({kBytes, kBytes}, 1));
  PublisherOptions options = rig.options();
  options.partitions = 3;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber subscriber = rig.subscriber();
  const auto worker = rig.worker();
  Slot slot = *publisher.acquire(kPatience, worker->stream());
  worker->write(slot.data(), 0, kBytes);
  publisher.publish(std::move(slot));
  const Frame frame = *subscriber.next(kPatience, worker->stream());
  worker->check(frame.data(), 0, kBytes);
  CHECK(worker->failures() == 0);
  CHECK(subscriber.path().value_or(Path()).stripes == 3);
}

TEST_CASE("a subscriber to some sources skips the others, and holds up no publisher that requires it",
          "[sdk][slices]") {
  const Rig rig({GENERATE(Transport::local, Transport::udp), cpu_memory()}, slice_reference());
  PublisherOptions options = sliced_stream(rig);
  options.required = {"reader"};
  Subscriber subscriber = rig.client().subscriber(Rig::kStream, {.name = "reader", .sources = {4, 2}});
  auto sent =
      std::async(std::launch::async, [publisher = rig.client().publisher(Rig::kStream, options)]() mutable {
        for (std::uint64_t number = 0; number < 100; ++number)
          publisher.publish(*publisher.acquire(kPatience), {.source = number % 20});
        return publisher.finish(kPatience);
      });
  std::vector<std::uint64_t> sequences;
  while (const Result<Frame> frame = subscriber.next(kPatience)) sequences.push_back(frame->sequence());
  CHECK(sequences == std::vector<std::uint64_t>{2, 4, 22, 24, 42, 44, 62, 64, 82, 84});
  CHECK(sent.get());
  CHECK(subscriber.loss().empty());
  CHECK(subscriber.stats().skipped == 90);
  CHECK(subscriber.accounts().at(0).missed.back() == Missed{85, 15, Missed::Cause::other_source});
}

TEST_CASE("a slice or an order that cannot be had is refused as the stream opens", "[sdk][slices]") {
  const Rig rig({Transport::local, cpu_memory()}, slice_reference());
  const Client client = rig.client();
  const Publisher publisher = client.publisher(Rig::kStream, sliced_stream(rig));
  const auto refused = [&](const SubscriberOptions& options, const std::string& cause) {
    check_contains(error_of([&] { (void)client.subscriber(Rig::kStream, options); }), cause);
  };
  refused({.rows = {{10, 13}}}, "rows 10:13 are not within a frame's 12");
  refused({.bytes = {{5, 5}}}, "must end after its first");
  refused({.shape = {12, 2501}, .rows = {{0, 2}}}, "2501");
  refused({.group = "pool", .sources = {1}}, "cannot choose sources");
  refused({.delivery = Delivery::latest, .ordered = true}, "must be lossless");
  check_contains(error_of([&] { (void)client.subscriber("test/*", {.ordered = true}); }), "a pattern");
  check_contains(error_of([&] { (void)client.publisher("a", {.frame_bytes = 99, .partitions = 17}); }),
                 "limit of 16");
  check_contains(error_of([&] { (void)client.publisher("a", {.frame_bytes = 3, .partitions = 4}); }),
                 "cannot have 4 partitions");
}

}  // namespace
}  // namespace framecast::test
