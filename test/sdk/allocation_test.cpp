// Replaces operator new, so it is left out of the sanitizers' builds.
#include <sys/prctl.h>

#include <cstdlib>

#include "sdk/rig.hpp"

namespace {

std::atomic<bool> counting = false;
std::atomic<std::uint64_t> allocations = 0;
thread_local bool is_user_thread = false;

bool is_io_thread() {
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  return std::string_view(name.data()) == "framecast-io";
}

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  if (counting && (is_user_thread || is_io_thread())) ++allocations;
  if (void* memory = std::malloc(std::max<std::size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}

[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace framecast::test {
namespace {

TEST_CASE("once a stream is open, its data path allocates nothing", "[sdk]") {
  const Transport transport = GENERATE(Transport::local, Transport::udp, Transport::tcp);
  const Delivery delivery =
      GENERATE(Delivery::lossless, Delivery::best_effort, Delivery::latest, Delivery::worker);
  const bool sealed = transport == Transport::udp && GENERATE(false, true);
  CAPTURE(transport, delivery, sealed);
  allocations = 0;
  const Rig rig({transport, on_real_gpu() ? "cuda" : "host"}, Workload::random({200'000, 0, 100}, 300));
  if (sealed) rig.control->seal();
  const auto worker = rig.worker();
  PublisherOptions options = rig.options();
  options.slots = 64;  // So that a lossy reader's frames, released behind kernels, need no copy.
  Publisher publisher = rig.client().publisher(Rig::kStream, options);
  Subscriber subscriber = rig.subscriber(delivery);
  is_user_thread = true;
  for (std::size_t number = 0; number < 300; ++number) {
    counting = number > 0;
    rig.work.publish(publisher, *worker, number);
    Frame frame = *subscriber.next(kPatience, worker->stream());
    rig.work.check(frame, *worker, number);
    frame.done();
  }
  const std::uint64_t while_streaming = allocations;
  std::ignore = subscriber.description(0s);  // This does allocate, which shows that the count works.
  counting = false;
  CHECK(while_streaming == 0);
  CHECK(allocations > 0);
  CHECK(worker->failures() == 0);
}

}  // namespace
}  // namespace framecast::test
