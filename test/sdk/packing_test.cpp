#include "sdk/rig.hpp"

namespace framecast::test {
namespace {

TEST_CASE("small frames that are published together share packets, and arrive as they were",
          "[sdk][packing][sanitize]") {
  constexpr std::size_t kFrames = 512;
  const Rig rig({GENERATE(Transport::udp, Transport::tcp), GENERATE(cpu_memory(), gpu_memory())},
                Workload::random({64, 0, 1, 17, 48}, kFrames));
  CAPTURE(rig.route);
  PublisherOptions options = rig.options();
  options.slots = kFrames;
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber subscriber = rig.subscriber(kFrames);
  auto received = rig.drain(subscriber);
  const auto writer = rig.worker();
  std::vector<Slot> slots;
  REQUIRE(publisher.acquire(slots, kFrames, kPatience, writer->stream()));
  std::vector<FrameOptions> frames;
  for (std::size_t number = 0; number < slots.size(); ++number) {
    writer->write(slots[number].data(), rig.work.frames[number].offset, rig.work.frames[number].bytes);
    frames.push_back(rig.work.frame_options(number));
  }
  const std::uint64_t before = publisher.stats().sent_bytes;
  publisher.publish(slots, frames);
  CHECK(publisher.finish(kPatience));
  CHECK(received.get().delivered == kFrames);
  const mcast::Layout layout{.control_bytes = static_cast<std::uint32_t>(options.control_bytes)};
  CHECK(publisher.stats().sent_bytes - before < kFrames * layout.header_bytes());
}

}  // namespace
}  // namespace framecast::test
