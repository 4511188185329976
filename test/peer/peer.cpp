// One end of a stream, through the SDK and the real transports, for tests that span processes or guests.
//
//   framecast-test-peer pub|sub STREAM MEMORY TRANSPORT WORKLOAD [SUBSCRIBERS]
//
// MEMORY is host, pinned, cuda, guarded, or guarded-staged (which the card refuses). WORKLOAD is a .npy file,
// or COUNT:SIZE[,SIZE...] for random frames. It exits 0 only if every frame was right, and prints JSON.
#include <sstream>

#include "control/grpc/client.hpp"
#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "pipeline/files/npy.hpp"
#include "pipeline/runtime.hpp"
#include "support/guarded.hpp"
#include "support/workload.hpp"

namespace framecast::test {
namespace {

Workload parse_workload(const std::string& text) {
  if (pipeline::has_npy_suffix(text)) return Workload::from_npy(text);
  std::istringstream in(text);
  std::size_t count = 0;
  std::vector<std::size_t> sizes;
  in >> count;
  for (char separator = 0; in >> separator;) in >> sizes.emplace_back();
  return Workload::random(sizes, count);
}

void run(const std::vector<std::string>& arguments) {
  const std::string& stream = arguments.at(2);
  card_refuses_guarded = arguments.at(3) == "guarded-staged";
  const std::string memory = card_refuses_guarded ? "guarded" : arguments.at(3);
  const Transport transport = arguments.at(4) == "rdma" ? Transport::rdma : Transport::udp;
  const Workload workload = parse_workload(arguments.at(5));
  const std::unique_ptr<Worker> worker = make_worker(memory, workload.reference);
  const auto daemon =
      engine::Address::resolve(engine::environment("FRAMECAST_CONTROL", control::kDefaultAddress));
  const Client client =
      pipeline::Runtime::make_client(control::connect(daemon, kPatience), {}, open_test_device);
  const auto check_guard = [&](const void* data) {
    if (memory == "guarded" && cpu_can_read(data))
      engine::fail(ErrorCode::system, "the memory is not guarded");
  };

  if (arguments.at(1) == "pub") {
    Publisher publisher = client.publisher(stream, workload.options(memory, transport));
    std::ignore = *publisher.wait_for_subscribers(std::stoul(arguments.at(6)), kPatience);
    check_guard(publisher.acquire(kPatience)->data());
    workload.publish_all(publisher, *worker);
    const PublisherStats stats = publisher.stats();
    fmt::print(R"({{"published":{},"bytes":{},"dropped":{},"sent_bytes":{},"paths":[{{"staged":{}}}]}})"
               "\n",
               stats.published, stats.bytes, stats.dropped, stats.sent_bytes,
               publisher.paths().front().staged);
    return;
  }
  Subscriber subscriber =
      client.subscriber(stream, {.memory = memory_of(memory), .slots = 4, .transport = transport});
  {
    const Frame first = *subscriber.next(kPatience, worker->stream());
    check_guard(first.data());
    workload.check(first, *worker, 0);
  }
  workload.receive_all(subscriber, *worker, 1);
  const SubscriberStats stats = subscriber.stats();
  const Path path = subscriber.path().value_or(Path());
  fmt::print(
      R"({{"transport":"{}","delivered":{},"lost":{},"multicast_fragments":{},"repaired_fragments":{},)"
      R"("path":{{"staged":{}}}}})"
      "\n",
      to_string(path.transport), stats.delivered, stats.lost, stats.multicast_fragments,
      stats.repaired_fragments, path.staged);
}

}  // namespace
}  // namespace framecast::test

int main(int argc, char** argv) try {
  framecast::test::run({argv, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "peer: %s\n", error.what());
  return 1;
}
