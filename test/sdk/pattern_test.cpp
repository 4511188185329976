#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

Publisher open_camera(const Rig& rig, const std::string& stream) {
  return rig.client().publisher(stream, rig.options());
}

TEST_CASE("a pattern has every frame of the streams that are there, and of those that appear",
          "[sdk][pattern]") {
  const Rig rig({GENERATE(from_range(pipeline::kByPreference)), GENERATE(cpu_memory(), gpu_memory())},
                Workload::random({700, 5000}, 20));
  CAPTURE(rig.route);
  Publisher early = open_camera(rig, "camera/front");
  const Publisher other = open_camera(rig, "lidar");
  SubscriberOptions options = rig.reading(Delivery::lossless);
  options.publishers = 3;
  Subscriber cameras = rig.client().subscriber("camera/*", options);
  auto sent = std::async(std::launch::async, [&] {
    rig.work.publish_all(early, *rig.worker());
    // None of these waits for a subscriber, and the stream has none until the pattern's has joined.
    for (const char* stream : {"camera/rear/left", "camera/front"}) {
      Publisher later = open_camera(rig, stream);
      rig.work.publish_all(later, *rig.worker());
    }
  });

  const auto reader = rig.worker();
  std::map<std::string, std::size_t> counts;
  Result<Frame> frame = cameras.next(kPatience, reader->stream());
  for (; frame; frame = cameras.next(kPatience, reader->stream())) {
    rig.work.check(*frame, *reader, frame->sequence());
    ++counts[frame->stream_name()];
  }
  sent.get();
  CHECK(frame.outcome() == Outcome::ended);
  CHECK(counts == std::map<std::string, std::size_t>{{"camera/front", 40}, {"camera/rear/left", 20}});
  CHECK(reader->failures() == 0);
  CHECK(cameras.stats().delivered == 60);
  CHECK(std::ranges::count(cameras.accounts(), "camera/front", &Account::stream_name) == 2);
  CHECK(other.stats().joined == 0);
  CHECK(eventually([&] { return rig.client().streams().size() <= 2; }));
}

TEST_CASE("one stream's failure is a pattern's outcome, after the others' frames", "[sdk][pattern]") {
  const Rig rig({Transport::local, cpu_memory()}, Workload::random({8}, 1));
  SubscriberOptions options = rig.reading(Delivery::lossless);
  options.persistent = true;
  Subscriber cameras = rig.client().subscriber("*", options);
  check_contains(cameras.next({}).message(), "no stream that matches");
  std::array publishers{open_camera(rig, "a"), open_camera(rig, "b")};
  CHECK(publishers[0].fail("the lens is off", kPatience));
  CHECK(cameras.next(20ms).outcome() == Outcome::timed_out);
  rig.work.publish_all(publishers[1], *rig.worker());
  CHECK(cameras.next(kPatience)->stream_name() == "b");
  check_contains(cameras.next(kPatience).message(), "the lens is off");

  Publisher again = open_camera(rig, "c");
  rig.work.publish_all(again, *rig.worker());
  CHECK(std::get<Event>(*cameras.receive(kPatience)).stream_name == "c");
  CHECK(cameras.next(kPatience));
  CHECK(cameras.next(kPatience).outcome() == Outcome::ended);
  auto closed = std::async(std::launch::async, [&] { return cameras.next(kForever).outcome(); });
  cameras.close();
  CHECK(closed.get() == Outcome::ended);
}

TEST_CASE("a required pattern's frames count as released only once they are, also after its end",
          "[sdk][pattern]") {
  const Rig rig({GENERATE(Transport::local, Transport::udp), cpu_memory()}, Workload::random({8}, 2));
  const bool saved = GENERATE(true, false);
  CAPTURE(rig.route, saved);
  SubscriberOptions options = rig.reading(Delivery::lossless);
  options.name = "writer";
  Subscriber cameras = rig.client().subscriber("camera/*", options);
  PublisherOptions publishing = rig.options();
  publishing.required = {"writer"};
  Publisher camera = rig.client().publisher("camera/1", publishing);
  for (int frame = 0; frame < 2; ++frame) camera.publish(*camera.acquire(kPatience));
  auto finished = std::async(std::launch::async, [&] { return static_cast<bool>(camera.finish(2s)); });
  std::vector<Frame> held;
  while (Result<Frame> frame = cameras.next(kPatience)) held.push_back(std::move(*frame));
  REQUIRE(held.size() == 2);
  if (saved) held.clear();
  CHECK(finished.get() == saved);
}

TEST_CASE("a pattern is refused where it is malformed, unfit or a publisher's", "[sdk][pattern]") {
  const Rig rig({Transport::local, cpu_memory()}, Workload::random({8}, 1));
  const Client client = rig.client();
  check_contains(error_of([&] { (void)client.subscriber("camera//*"); }), "is not a pattern");
  check_contains(error_of([&] { (void)client.publisher("camera/*", rig.options()); }),
                 "not a valid stream name");
  const Publisher camera = open_camera(rig, "camera/front");
  check_contains(error_of([&] { (void)client.subscriber("camera/*", {.shape = {3}}); }),
                 "cannot join camera/front");
}

}  // namespace
}  // namespace framecast::test
