// Kernels that stay. Only a real GPU can run these.
#include <deque>

#include "sdk/rig.hpp"
#include "support/kernels.hpp"

namespace framecast::test {
namespace {

/// A resident kernel that copies one stream to another.
struct Copier {
  Copier(const Rig& rig, const Client& client, const std::string& from, const PublisherOptions& options)
      : user(rig.worker()),
        input(client.subscriber(from, rig.reading(Delivery::lossless, options.slots))),
        output(client.publisher(from + "_", options)),
        resident({&input, &output}, user->stream()) {
    load_resident_copy();
  }

  std::unique_ptr<Worker> user;
  Subscriber input;
  Publisher output;
  Resident resident;
};

TEST_CASE("resident kernels pass every frame on, between plain ends", "[.][cuda][resident]") {
  const Rig rig({Transport::local, "cuda"}, Workload::random({4096, 0, 1, 20'000}, 3000));
  const Client client = rig.client();
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  PublisherOptions options = rig.work.options("cuda", Transport::automatic);
  options.slots = GENERATE(1U, 3U, 64U, 1024U);
  Publisher publisher = client.publisher("a", options);
  std::deque<Copier> copiers;
  for (const char* from : {"a", "a_", "a__"}) copiers.emplace_back(rig, client, from, options);
  SubscriberOptions reading = rig.reading(Delivery::lossless);
  reading.transport = GENERATE(Transport::local, Transport::tcp);
  Subscriber results = client.subscriber("a___", reading);
  for (Copier& copier : copiers) launch_resident_copy(copier.resident, copier.user->stream());
  check_contains(error_of([&] { std::ignore = copiers[0].output.acquire(0s); }),
                 "a resident kernel publishes a_");

  auto sent = std::async(std::launch::async, [&] {
    for (std::size_t number = 0; number < 3000; ++number) rig.work.publish(publisher, *writer, number);
  });
  std::size_t right = 0;
  for (std::size_t number = 0; number < 3000; ++number) {
    const Frame frame = *results.next(20s, reader->stream());
    right += frame.sequence() == number && frame.index() == rig.work.frame_options(number).index &&
                     frame.size() == rig.work.frames[number].bytes
                 ? 1U
                 : 0U;
    reader->check(frame.data(), rig.work.frames[number].offset, frame.size());
  }
  sent.get();
  CAPTURE(options.slots, reading.transport);
  CHECK(right == 3000);
  CHECK(reader->failures() == 0);
  CHECK(publisher.finish(20s));
  for (Copier& copier : copiers) {
    CHECK(copier.resident.wait(20s));
    CHECK(copier.input.stats().delivered == 3000);
    CHECK(copier.output.finish(20s));
  }
  CHECK(results.next(20s).outcome() == Outcome::ended);
}

TEST_CASE("resident kernels pass each loss on, in its place", "[.][cuda][resident]") {
  constexpr std::size_t kFrames = 600;
  const Rig rig({Transport::local, "cuda"}, Workload::random({4096, 1}, kFrames));
  const Client client = rig.client();
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  PublisherOptions options = rig.options();
  options.slots = GENERATE(2U, 512U);
  Publisher publisher = client.publisher("a", options);
  std::deque<Copier> copiers;
  for (const char* from : {"a", "a_", "a__"}) copiers.emplace_back(rig, client, from, options);
  Subscriber results = client.subscriber("a___", rig.reading(Delivery::lossless));
  for (Copier& copier : copiers) launch_resident_copy(copier.resident, copier.user->stream());

  const auto lost_after = [](std::size_t number) { return number % 5 == 0 ? 0 : number % 3 * number; };
  auto sent = std::async(std::launch::async, [&] {
    for (std::size_t number = 0; number < kFrames; ++number) {
      rig.work.publish(publisher, *writer, number);
      publisher.declare_dropped(lost_after(number));
    }
  });
  std::uint64_t sequence = 0;
  std::size_t right = 0;
  for (std::size_t number = 0; number < kFrames; sequence += 1 + lost_after(number++)) {
    const Frame frame = *results.next(20s, reader->stream());
    right += frame.sequence() == sequence ? 1U : 0U;
    reader->check(frame.data(), rig.work.frames[number].offset, frame.size());
  }
  sent.get();
  CHECK(right == kFrames);
  CHECK(reader->failures() == 0);
  CHECK(publisher.finish(20s));
  for (Copier& copier : copiers) {
    CHECK(copier.resident.wait(20s));
    CHECK(copier.output.finish(20s));
  }
  CHECK(results.next(20s).outcome() == Outcome::ended);
  CHECK(results.stats().lost == sequence - kFrames);
  CHECK(results.loss().empty());
}

TEST_CASE("frames that a resident kernel never took stay with its input", "[.][cuda][resident]") {
  const Rig rig({Transport::local, "cuda"}, Workload::random({100}, 3));
  const Client client = rig.client();
  const auto writer = rig.worker();
  Publisher publisher = client.publisher("a", rig.options());
  Copier copier(rig, client, "a", rig.options());
  for (std::size_t number = 0; number < 2; ++number) rig.work.publish(publisher, *writer, number);
  REQUIRE(eventually([&] { return copier.input.stats().delivered == 2; }));
  copier.resident.stop();
  launch_resident_copy(copier.resident, copier.user->stream());
  CHECK(copier.resident.wait(20s));
  rig.work.publish(publisher, *writer, 2);
  for (std::uint64_t number = 0; number < 3; ++number) CHECK(copier.input.next(20s)->sequence() == number);
  CHECK(copier.input.stats().delivered == 3);
  CHECK(copier.input.loss().empty());
}

TEST_CASE("a resident kernel's wait ends when it is stopped, or an end fails",
          "[.][cuda][resident][sanitize]") {
  const Rig rig({Transport::local, "cuda"}, Workload::random({100}, 2));
  const Client client = rig.client();
  const auto writer = rig.worker();
  Publisher publisher = client.publisher("a", rig.options());
  Copier copier(rig, client, "a", rig.options());
  const std::string way = GENERATE("stop", "input", "output", "size", "end");
  CAPTURE(way);
  // Before the launch, as under compute-sanitizer one kernel waits for another.
  if (way != "input") rig.work.publish(publisher, *writer, 0);
  writer->failures();
  launch_resident_copy(copier.resident, copier.user->stream(), way == "size" ? 1 : 0);
  if (way != "size") CHECK(copier.resident.wait(50ms).outcome() == Outcome::timed_out);
  if (way == "stop") copier.resident.stop();
  if (way == "input") publisher.abort();
  if (way == "output") copier.output.abort();
  if (way == "end") CHECK(publisher.finish(20s));
  const Result<> outcome = copier.resident.wait(20s);
  CHECK(outcome.outcome() == (way == "stop" || way == "end" ? Outcome::ok : Outcome::failed));
  if (way == "size") check_contains(outcome.message(), "a frame of 101 B is too large");
}

TEST_CASE("a resident kernel that its publisher has dropped passes on no frame that was not kept for it",
          "[.][cuda][resident]") {
  const Rig rig({Transport::local, "cuda"}, Workload::random({4096, 1, 20'000}, 200));
  const Client client = rig.client();
  const auto writer = rig.worker();
  const auto reader = rig.worker();
  PublisherOptions options = rig.options();
  options.slots = 4;
  PublisherOptions impatient = options;
  impatient.slots = 64;
  impatient.stall_limit = 200ms;
  Publisher publisher = client.publisher("a", options);
  Copier first(rig, client, "a", impatient);
  Copier second(rig, client, "a_", options);
  Subscriber results = client.subscriber("a__", rig.reading(Delivery::lossless));
  for (Copier* copier : {&first, &second}) launch_resident_copy(copier->resident, copier->user->stream());
  for (std::size_t number = 0; number < 200; ++number) rig.work.publish(publisher, *writer, number);
  check_contains(second.resident.wait(20s).message(), "dropped by its publisher");
  first.resident.stop();
  CHECK(first.resident.wait(20s));
  while (const Result<Frame> frame = results.next(100ms, reader->stream()))
    reader->check(frame->data(), rig.work.frames[frame->sequence()].offset, frame->size());
  CHECK(reader->failures() == 0);
}

}  // namespace
}  // namespace framecast::test
