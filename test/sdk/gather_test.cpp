// Gather, synchronize and named parts, on each transport and in each kind of memory.
#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

std::vector<Route> gather_routes() {
  std::vector<Route> routes;
  for (const Transport transport : pipeline::kByPreference) {
    for (const std::string& memory : {cpu_memory(), gpu_memory()}) routes.push_back({transport, memory});
  }
  return routes;
}

constexpr std::size_t kGatheredRows = 6;
constexpr std::size_t kGatheredRowBytes = 500;
constexpr std::size_t kGatheredBytes = kGatheredRows * kGatheredRowBytes;

Publisher open_source(const Rig& rig, std::uint64_t source, const std::string& stream = Rig::kStream) {
  return rig.client().publisher(stream, {.shape = {kGatheredRows, kGatheredRowBytes / 2},
                                         .dtype = DType::u16,
                                         .memory = memory_of(rig.route.memory),
                                         .slots = 8,
                                         .transport = rig.route.transport,
                                         .source = source,
                                         .stall_limit = kPatience,
                                         .threads = rig.route.stripes});
}

// Its bytes are those of the reference from `offset`.
void publish_from(Publisher& publisher, Worker& worker, std::size_t offset, const FrameOptions& options) {
  Slot slot = *publisher.acquire(kPatience, worker.stream());
  worker.write(slot.data(), offset, kGatheredBytes);
  publisher.publish(std::move(slot), options);
}

GatherOptions gathering(const Rig& rig, std::vector<std::uint64_t> sources, std::size_t depth) {
  return {.sources = std::move(sources),
          .depth = depth,
          .deadline = kPatience,
          .blocks = 2,
          .subscriber = rig.reading(Delivery::lossless, 0)};
}

Workload gather_reference() {
  return Workload::random({4 * kGatheredBytes}, 1);
}

TEST_CASE("a gather puts its sources side by side, with zeros and flags for what is absent",
          "[sdk][gather]") {
  const Rig rig(GENERATE(from_range(gather_routes())), gather_reference());
  CAPTURE(rig.route);
  constexpr std::size_t kDepth = 4;
  constexpr std::size_t kIndices = 30;
  const auto offset_of = [](std::uint64_t source, std::size_t row) { return source * 100 + row * 2; };
  const auto sends = [](std::uint64_t source, std::size_t row) { return source != 9 || row < 9 || row > 17; };
  GatherOptions options = gathering(rig, {9, 2, 5}, kDepth);
  options.subscriber.rows = {1, 4};
  Gather gather(rig.client(), Rig::kStream, options);
  std::vector<std::future<void>> sources;
  for (const std::uint64_t source : {2U, 5U, 7U, 9U}) {
    sources.push_back(
        std::async(std::launch::async, [&, source, publisher = open_source(rig, source)]() mutable {
          const auto writer = rig.worker();
          for (std::size_t row = 0; row < kIndices; ++row) {
            if (sends(source, row))
              publish_from(publisher, *writer, offset_of(source, row), {.index = 1000 + 256 * row});
          }
          publisher.finish(kPatience).check();
        }));
  }

  const auto reader = rig.worker();
  constexpr std::size_t kCell = 3 * kGatheredRowBytes;
  for (std::size_t first = 0; first < kIndices; first += kDepth) {
    const Gather::Block block = *gather.next(kPatience, reader->stream());
    REQUIRE(block.description().shape == std::vector<std::size_t>{kDepth, 3, 3, kGatheredRowBytes / 2});
    CHECK(block.description().dtype == DType::u16);
    CHECK(block.index() == 1000 + 256 * first);
    CHECK(block.step() == 256);
    CHECK(block.rows() == std::min(kDepth, kIndices - first));
    std::vector<std::byte> copy(block.size());
    block.read(copy);
    std::vector<std::uint8_t> flags(block.present().size());
    open_test_device(memory_of(rig.route.memory))
        ->copy({reinterpret_cast<std::byte*>(flags.data()),
                reinterpret_cast<const std::byte*>(block.present_data()), flags.size()},
               nullptr);
    CHECK(std::ranges::equal(flags, block.present()));
    reader->dawdle(2ms);  // The block must not be filled again before these checks have run.
    for (std::size_t cell = 0; cell < flags.size(); ++cell) {
      const std::uint64_t source = options.sources[cell % 3];
      const std::size_t row = first + cell / 3;
      const bool present = row < kIndices && sends(source, row);
      CHECK((flags[cell] == 1) == present);
      if (present) {
        reader->check(block.as<std::byte>() + cell * kCell, offset_of(source, row) + kGatheredRowBytes,
                      kCell);
      } else {
        CHECK(std::ranges::count(std::span(copy).subspan(cell * kCell, kCell), std::byte()) == kCell);
      }
    }
  }
  CHECK(gather.next(kPatience).outcome() == Outcome::ended);
  CHECK(reader->failures() == 0);
  for (std::future<void>& source : sources) source.get();
  const GatherStats stats = gather.stats();
  CHECK(std::array{stats.blocks, stats.present, stats.absent, stats.late, stats.others} ==
        std::array<std::uint64_t, 5>{8, 81, 9, 0, 30});
}

TEST_CASE("frames from the network land in their blocks, however far one source would run ahead",
          "[sdk][gather]") {
  const Rig rig(GENERATE(from_range(all_routes())), gather_reference(), {.loss = 0.02});
  const bool sliced = GENERATE(false, true);
  CAPTURE(rig.route, sliced);
  constexpr std::size_t kIndices = 96;
  constexpr std::size_t kCell = 5 * kGatheredRowBytes;
  GatherOptions options = gathering(rig, {0, 1}, 4);
  options.blocks = 4;
  options.subscriber.slots = 8;
  if (sliced) options.subscriber.rows = {1, 6};
  Gather gather(rig.client(), Rig::kStream, options);
  std::vector<std::future<void>> sources;
  sources.reserve(options.sources.size());
  for (const std::uint64_t source : options.sources) {
    sources.push_back(
        std::async(std::launch::async, [&, source, publisher = open_source(rig, source)]() mutable {
          const auto writer = rig.worker();
          for (std::size_t row = 0; row < kIndices; ++row) {
            if (source == 1) std::this_thread::sleep_for(200us);
            publish_from(publisher, *writer, 2 * (row + source * kIndices), {});
          }
          publisher.finish(kPatience).check();
        }));
  }
  const auto reader = rig.worker();
  std::optional<Path> path;
  for (std::size_t first = 0; first < kIndices; first += 4) {
    const Gather::Block block = *gather.next(kPatience, reader->stream());
    if (!path) path = gather.subscriber().path();
    const std::size_t bytes = sliced ? kCell : kGatheredBytes;
    for (std::size_t cell = 0; cell < 8; ++cell) {
      reader->check(block.as<std::byte>() + cell * bytes,
                    2 * (first + cell / 2 + cell % 2 * kIndices) + kGatheredBytes - bytes, bytes);
    }
    REQUIRE(reader->failures() == 0);  // This also waits for the stream, so the block is free at once.
  }
  for (std::future<void>& source : sources) source.get();
  // By local, and from a card's ring that has the whole frame, that copy is the only one.
  const bool lent =
      rig.route.transport == Transport::local ||
      (rig.route.transport == Transport::rdma && rig.route.multicast && path.value_or(Path()).copies == 0);
  // Otherwise it is for those that come before the step is known: as many as the slots, and one more.
  CHECK(gather.stats().copied <= (lent ? 2 * kIndices : 2 * 9));
  CHECK(gather.stats().present == 2 * kIndices);
}

TEST_CASE("one publisher may carry more sources than one source may have frames ahead", "[sdk][gather]") {
  constexpr std::size_t kSources = 12;
  const Rig rig({Transport::tcp, cpu_memory()}, gather_reference());
  GatherOptions options = gathering(rig, {}, 1);
  while (options.sources.size() < kSources) options.sources.push_back(options.sources.size());
  Gather gather(rig.client(), Rig::kStream, options);
  Publisher publisher = rig.client().publisher(
      Rig::kStream, {.frame_bytes = 2U << 20U, .slots = 2, .transport = Transport::tcp, .threads = 1});
  auto sent = std::async(std::launch::async, [&] {
    for (std::uint64_t frame = 0; frame < 3 * kSources; ++frame)
      publisher.publish(*publisher.acquire(kPatience),
                        {.bytes = 8, .index = frame / kSources, .source = frame % kSources});
    publisher.finish(kPatience).check();
  });
  for (int block = 0; block < 3; ++block)
    CHECK(std::ranges::count(gather.next(kPatience / 2)->present(), 1) == kSources);
  sent.get();
}

TEST_CASE("a gather goes on without a source that has crashed, and then fails", "[sdk][gather]") {
  const Rig rig({GENERATE(Transport::local, Transport::udp), cpu_memory()}, gather_reference());
  Gather gather(rig.client(), Rig::kStream, gathering(rig, {0, 1}, 1));
  std::array sources{open_source(rig, 0), open_source(rig, 1)};
  const auto writer = rig.worker();
  for (Publisher& source : sources) publish_from(source, *writer, 0, {});
  CHECK(std::ranges::count(gather.next(kPatience)->present(), 1) == 2);
  sources[1].abort();
  publish_from(sources[0], *writer, 0, {});
  CHECK(std::ranges::equal(gather.next(kPatience)->present(), std::array{1, 0}));
  CHECK(sources[0].finish(kPatience));
  const Result<Gather::Block> end = gather.next(kPatience);
  CHECK(end.outcome() == Outcome::failed);
  check_contains(end.message(), "source 1");
}

TEST_CASE("a gather says when its blocks are all held, and goes on once one is released", "[sdk][gather]") {
  const Rig rig({Transport::local, cpu_memory()}, gather_reference());
  std::optional gather = Gather(rig.client(), Rig::kStream, gathering(rig, {0}, 1));
  Publisher source = open_source(rig, 0);
  const auto writer = rig.worker();
  for (std::size_t frame = 0; frame < 3; ++frame) publish_from(source, *writer, frame, {});
  Gather::Block first = *gather->next(kPatience);
  const Gather::Block second = *gather->next(kPatience);
  CHECK(gather->next(20ms).cause() == ErrorCause::holds_all_frames);
  auto third = std::async(std::launch::async, [&] { return gather->next(kPatience)->index(); });
  first.release();
  CHECK(third.get() == 2);
  auto ended = std::async(std::launch::async, [&] { return gather->next(kPatience).outcome(); });
  gather->close();
  CHECK(ended.get() == Outcome::ended);
  gather.reset();
  writer->check(second.data(), 1, kGatheredBytes);
  CHECK(writer->failures() == 0);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  check_contains(error_of([&] { (void)first.data(); }), "already released");
}

TEST_CASE("a lossless gather that has left a frame out ends in failure", "[sdk][gather]") {
  const Rig rig({Transport::local, cpu_memory()}, gather_reference());
  Gather gather(rig.client(), Rig::kStream, gathering(rig, {0}, 4));
  Publisher source = open_source(rig, 0);
  const auto writer = rig.worker();
  for (const std::uint64_t index : {0U, 1U, 1U, 2U}) publish_from(source, *writer, 0, {.index = index});
  source.finish(kPatience).check();
  CHECK(gather.next(kPatience)->rows() == 3);
  const Result<Gather::Block> end = gather.next(kPatience);
  CHECK(end.cause() == ErrorCause::frames_lost);
  check_contains(end.message(), "1 frames came too late, or twice");
}

TEST_CASE("a gather refuses what it cannot do, with the cause", "[sdk][gather]") {
  const Rig rig({Transport::local, cpu_memory()}, gather_reference());
  Publisher source = open_source(rig, 0);
  const auto refused = [&](const GatherOptions& options, const std::string& cause) {
    check_contains(error_of([&] { (void)Gather(rig.client(), Rig::kStream, options); }), cause);
  };
  refused({}, "at least one source");
  refused({.sources = {1, 1}}, "one source twice");
  refused({.sources = {0}, .subscriber = {.ordered = true}}, "an order and sources of its own");
  refused({.sources = {0}, .depth = 0}, "depth must be above zero");
  refused({.sources = {0}, .subscriber = {.rows = {{2, 7}}}}, "rows 2:7 are not within a frame's 6");
  refused({.sources = {0}, .subscriber = {.bytes = {{3000}}}},
          "bytes 3000:3000 are not within a frame's 3000");
  refused({.sources = {0}, .subscriber = {.rows = {{0, 1}}, .bytes = {{0, 1}}}}, "not both");
  refused({.sources = {0}, .subscriber = {.group = "pool"}}, "a worker");

  Gather gather(rig.client(), Rig::kStream, gathering(rig, {0}, 4));
  const auto writer = rig.worker();
  publish_from(source, *writer, 0, {});
  publish_from(source, *writer, 0, {.bytes = 1000});
  CHECK(gather.next(kPatience)->rows() == 1);
  check_contains(gather.next(kPatience).message(), "source 0 has a frame of 1000 B");
}

TEST_CASE("a synchronizer gives matching frames of streams at different rates, and counts the rest",
          "[sdk][gather]") {
  const Rig rig(GENERATE(from_range(gather_routes())), gather_reference());
  CAPTURE(rig.route);
  const Client client = rig.client();
  Subscriber camera = client.subscriber("camera", rig.reading(Delivery::lossless, 0));
  Subscriber lidar = client.subscriber("lidar", {.silence_limit = kPatience});
  Synchronizer both({&camera, &lidar}, {.within = 4ms, .patience = kPatience});
  const auto send = [&](const char* stream, std::size_t count, Timeout period, Timeout first) {
    return std::async(std::launch::async, [=, &rig, publisher = open_source(rig, 0, stream)]() mutable {
      const auto writer = rig.worker();
      for (std::size_t frame = 0; frame < count; ++frame)
        publish_from(publisher, *writer, frame, {.capture_time = first + static_cast<int>(frame) * period});
      publisher.finish(kPatience).check();
    });
  };
  std::array senders{send("camera", 60, 10ms, 0ms), send("lidar", 6, 100ms, 18ms)};
  const auto reader = rig.worker();
  for (std::size_t scan = 0; scan < 6; ++scan) {
    const std::vector<Frame> tuple = *both.next(kPatience, reader->stream());
    CHECK(tuple[0].sequence() == 10 * scan + 2);
    CHECK(tuple[1].sequence() == scan);
    reader->check(tuple[0].data(), 10 * scan + 2, kGatheredBytes);
  }
  CHECK(both.next(kPatience).outcome() == Outcome::ended);
  CHECK(both.unmatched() == std::vector<std::uint64_t>{54, 0});
  CHECK(reader->failures() == 0);
  for (std::future<void>& sender : senders) sender.get();
  check_contains(error_of([&] { (void)Synchronizer({&camera, &camera}, {}); }), "each once");
}

TEST_CASE("a synchronizer ends when a subscriber is closed, and gives back the frames that wait",
          "[sdk][gather]") {
  const Rig rig({Transport::local, cpu_memory()}, gather_reference());
  Subscriber camera = rig.subscriber(8);
  Subscriber silent = rig.client().subscriber("silent");
  Publisher source = open_source(rig, 0);
  const auto writer = rig.worker();
  for (std::size_t frame = 0; frame < 2; ++frame) publish_from(source, *writer, frame, {});
  std::optional both = Synchronizer({&camera, &silent}, {.patience = kForever});
  REQUIRE(eventually([&] { return !both->next({}) && camera.stats().delivered == 2; }));
  both.reset();
  CHECK(camera.next(kPatience)->sequence() == 0);
  both.emplace(std::vector{&camera, &silent}, SynchronizerOptions{.patience = kForever});
  CHECK(both->next({}).outcome() == Outcome::timed_out);
  auto ended = std::async(std::launch::async, [&] { return both->next(kForever).outcome(); });
  camera.close();
  CHECK(ended.get() == Outcome::ended);
}

TEST_CASE("each named part of a frame has its own type and shape, where it was written", "[sdk][gather]") {
  const Rig rig(GENERATE(from_range(gather_routes())), gather_reference());
  CAPTURE(rig.route);
  const NamedParts parts(
      {{"image", {30, 7}, DType::u16}, {"peaks", {50, 3}, DType::f32, true}, {"count", {}, DType::i64}});
  Publisher publisher = rig.client().publisher(
      Rig::kStream,
      parts.describe({.memory = memory_of(rig.route.memory), .transport = rig.route.transport}));
  Subscriber subscriber = rig.subscriber();
  const auto worker = rig.worker();
  for (const std::size_t peaks : {0U, 17U, 50U}) {
    Slot slot = *publisher.acquire(kPatience, worker->stream());
    worker->write(parts.in<std::uint16_t>(slot, "image"), 1, 420);
    worker->write(parts.in<float>(slot, "peaks"), 2, 12 * peaks);
    worker->write(parts.in<std::int64_t>(slot, "count"), 3, 8);
    publisher.publish(std::move(slot), {.bytes = parts.frame_bytes(peaks)});

    const Frame frame = *subscriber.next(kPatience, worker->stream());
    const NamedParts found = NamedParts::of(frame.description());
    CHECK(found.all() == parts.all());
    CHECK(frame.size() == 640 + 12 * peaks);
    CHECK(found.in(frame, "peaks").shape == std::vector<std::size_t>{peaks, 3});
    std::size_t offset = 0;
    for (const NamedParts::Part& part : found.all()) {
      const NamedParts::View view = found.in(frame, part.name);
      worker->check(view.data, ++offset, view.bytes);
    }
  }
  CHECK(worker->failures() == 0);
}

TEST_CASE("parts that cannot make a frame are refused, with the cause", "[parts]") {
  const auto refused = [](const std::string& listed, const std::string& cause) {
    check_contains(
        error_of([&] { (void)NamedParts::of({.format = "parts", .attributes = {{"parts", listed}}}); }),
        cause);
  };
  refused("", "at least one part");
  refused("a:u8[1];a:u8[2]", "two parts are named a");
  refused("a:u8[<=1];b:u8[<=2]", "only one can");
  refused("a b:u8[1]", "not a part's name");
  refused("a:u8[3,0]", "length 0");
  refused("a:u8[<=]", "is a scalar");
  refused("a:float[1]", "unknown element type");
  refused("a:u8[x]", "does not describe a part");
  refused("a[1]:u8", "does not describe a part");
  refused("a:u64[4294967296,4294967296]", "over the limit");
  const NamedParts parts({{"a", {4}, DType::u16, true}});
  check_contains(error_of([&] { (void)parts.offset("b"); }), "there are a");
  check_contains(error_of([&] { (void)parts.shape("a", 3); }), "does not hold");
  check_contains(error_of([&] { (void)parts.frame_bytes(5); }), "over the limit of 4");
  check_contains(error_of([&] { (void)parts.describe({.shape = {1}}); }), "take no shape");
}

}  // namespace
}  // namespace framecast::test
