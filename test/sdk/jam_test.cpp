// Subscribers on the publisher's host that hang while they hold its slots.
#include "contract/reading.hpp"

namespace framecast::test {
namespace {

TEST_CASE("readers that hang, each with one slot, keep their frames and do not stop the others", "[sdk]") {
  const std::string memory = GENERATE(cpu_memory(), gpu_memory());
  const Delivery delivery = GENERATE(Delivery::worker, Delivery::lossless);
  const bool together = GENERATE(false, true);
  const bool adopted = GENERATE(false, true);
  CAPTURE(memory, to_string(delivery), together, adopted);
  const Rig rig({Transport::local, memory}, Workload::random({20'000}, 60));
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  std::vector<engine::Buffer> buffers(adopted ? 4 : 0);
  Publisher publisher = publisher_with(rig, [&](PublisherOptions& options) {
    options.slots = 4;
    options.stall_limit = 500ms;
    for (engine::Buffer& buffer : buffers)
      options.window.buffers.push_back((buffer = writer->allocate(20'000)).data());
  });
  Subscriber witness = rig.subscriber();
  auto reading = follow(rig, witness);

  std::vector<Subscriber> hung;
  std::vector<Frame> held;
  for (std::size_t number = 0; number < 4; ++number) {
    SubscriberOptions options = rig.reading(delivery, 1);
    if (delivery == Delivery::worker) options.group = std::to_string(number);
    options.attempts = 1;
    hung.push_back(rig.client().subscriber(Rig::kStream, options));
    const std::size_t first = together ? number : 10 * number;
    rig.work.publish(publisher, *writer, first);
    held.push_back(*hung.back().next(kPatience, reader->stream()));
    if (!together) publish_range(rig, publisher, *writer, first + 1, first + 10);
  }
  publish_range(rig, publisher, *writer, together ? 4 : 40, 60);
  CHECK(publisher.finish(kPatience));

  CHECK(reading.get().at(publisher.epoch()).frames.size() == 60);
  for (const Frame& frame : held) rig.work.check(frame, *reader, frame.sequence());
  CHECK(reader->failures() == 0);
}

TEST_CASE("workers of one group that hang with the whole window leave their frames to the one that works",
          "[sdk]") {
  const std::string memory = GENERATE(cpu_memory(), gpu_memory());
  CAPTURE(memory);
  const Rig rig({Transport::local, memory}, Workload::random({20'000}, 40));
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  Publisher publisher = publisher_with(rig, [](PublisherOptions& options) {
    options.slots = 4;
    options.stall_limit = 500ms;
  });
  std::vector<Subscriber> hung;
  std::vector<Frame> held;
  for (std::size_t number = 0; number < 4; ++number) {
    hung.push_back(rig.subscriber(Delivery::worker, 1));
    rig.work.publish(publisher, *writer, number);
    held.push_back(*hung.back().next(kPatience, reader->stream()));
  }
  Subscriber healthy = rig.subscriber(Delivery::worker, 1);
  auto published = std::async(std::launch::async, [&] {
    publish_range(rig, publisher, *writer, 4, 40);
    return publisher.finish(kPatience);
  });
  std::set<std::uint64_t> done;
  while (Result<Frame> frame = healthy.next(kPatience, reader->stream())) {
    rig.work.check(*frame, *reader, frame->sequence());
    done.insert(frame->sequence());
    frame->done();
  }
  CHECK(published.get());
  CHECK(done.size() == 40);
  for (const Frame& frame : held) rig.work.check(frame, *reader, frame.sequence());
  CHECK(reader->failures() == 0);
}

}  // namespace
}  // namespace framecast::test
