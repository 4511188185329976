// One end of a stream or a channel, through the SDK and the real transports, for tests that span processes.
//
//   framecast-test-peer pub|sub|hoard|ask|echo NAME MEMORY TRANSPORT WORKLOAD [SUBSCRIBERS]
//   framecast-test-peer idle STREAMS
//   framecast-test-peer crowd|merge NAME MEMORY TRANSPORT WORKLOAD PUBLISHERS
//
// MEMORY is host, pinned, cuda, guarded, or guarded-staged (which the card refuses). WORKLOAD is a .npy file,
// or COUNT:SIZE[,SIZE...] for random frames. It exits 0 only if every frame was right, and prints JSON.
// `hoard` is a worker of the group "pool" that takes one frame and keeps it. `ask` sends the workload as
// messages, and `echo` sends them back. `idle` publishes and subscribes to streams that have no frames.
// `crowd` is so many publishers of one stream. `merge` reads them all, and at first lets their frames wait.
// endless.cpp and hops.cpp have more roles.
#include <sys/resource.h>

#include <sstream>

#include "engine/text.hpp"
#include "peer/peer.hpp"
#include "support/guarded.hpp"

namespace framecast::test {
namespace {

Workload parse_workload(const std::string& text) {
  if (engine::has_suffix(text, "npy")) return Workload::from_npy(text);
  std::istringstream in(text);
  std::size_t count = 0;
  std::vector<std::size_t> sizes;
  in >> count;
  for (char separator = 0; in >> separator;) in >> sizes.emplace_back();
  return Workload::random(sizes, count);
}

void idle(std::size_t streams) {
  const Client client = connect();
  std::vector<std::pair<Publisher, Subscriber>> ends;
  for (std::size_t number = 0; number < streams; ++number) {
    const std::string name = fmt::format("idle/{}", number);
    const Transport transport = std::array{Transport::local, Transport::udp, Transport::tcp}.at(number % 3);
    ends.push_back(
        {client.publisher(name, {.frame_bytes = 8}), client.subscriber(name, {.transport = transport})});
  }
  wait_to_be_killed();
}

class Peer {
 public:
  explicit Peer(const std::vector<std::string>& arguments)
      : name_(arguments.at(2)),
        memory_(card_refuses_guarded ? "guarded" : arguments.at(3)),
        transport_(parse_transport(arguments.at(4))),
        workload_(parse_workload(arguments.at(5))),
        worker_(make_worker(memory_, workload_.reference)) {}

  void publish(std::size_t subscribers) {
    Publisher publisher = client_.publisher(name_, workload_.options(memory_, transport_));
    std::ignore = *publisher.wait_for(subscribers, kPatience);
    check_guard(publisher.acquire(kPatience)->data());
    workload_.publish_all(publisher, *worker_);
    const PublisherStats stats = publisher.stats();
    fmt::print(R"({{"published":{},"bytes":{},"dropped_subscribers":{},"sent_bytes":{},"paths":[{}]}})"
               "\n",
               stats.published, stats.bytes, stats.dropped_subscribers, stats.sent_bytes,
               json_of(publisher.paths().front()));
  }

  void subscribe() {
    Subscriber subscriber =
        client_.subscriber(name_, {.memory = memory_of(memory_), .slots = 4, .transport = transport_});
    {
      const Frame first = *subscriber.next(kPatience, worker_->stream());
      check_guard(first.data());
      workload_.check(first, *worker_, 0);
    }
    workload_.receive_all(subscriber, *worker_, 1);
    const SubscriberStats stats = subscriber.stats();
    const Path path = subscriber.path().value_or(Path());
    fmt::print(R"({{"transport":"{}","delivered":{},"lost":{},"copied":{},"fragments":{},)"
               R"("repair_fragments":{},"path":{}}})"
               "\n",
               to_string(path.transport), stats.delivered, stats.lost, stats.copied, stats.fragments,
               stats.repair_fragments, json_of(path));
  }

  void crowd(std::size_t count) {
    engine::allow_many_descriptors();
    PublisherOptions options = workload_.options(memory_, transport_);
    options.slots = 4;
    std::vector<Publisher> publishers;
    while (publishers.size() < count) publishers.push_back(client_.publisher(name_, options));
    for (Publisher& publisher : publishers) publisher.wait_for(1, kPatience).check();
    for (std::size_t number = 0; number < workload_.frames.size(); ++number) {
      for (Publisher& publisher : publishers) workload_.publish(publisher, *worker_, number);
    }
    for (Publisher& publisher : publishers) publisher.finish(kPatience).check();
  }

  void merge(std::size_t publishers) {
    Subscriber subscriber = client_.subscriber(
        name_, {.memory = memory_of(memory_), .transport = transport_, .publishers = publishers});
    std::map<std::uint64_t, std::uint64_t> counts;  // By epoch.
    Result<Frame> frame = subscriber.next(kPatience, worker_->stream());
    std::this_thread::sleep_for(std::chrono::seconds(2));
    for (; frame; frame = subscriber.next(kPatience, worker_->stream()))
      workload_.check(*frame, *worker_, counts[frame->epoch()]++);
    if (frame.outcome() != Outcome::ended) frame.check();
    if (worker_->failures() != 0) engine::fail(ErrorCode::system, "a frame was wrong");
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    fmt::print(R"({{"publishers":{},"delivered":{},"repair_fragments":{},"peak_megabytes":{}}})"
               "\n",
               counts.size(), subscriber.stats().delivered, subscriber.stats().repair_fragments,
               usage.ru_maxrss * 1024 / 1'000'000);
  }

  void hoard() {
    Subscriber subscriber =
        client_.subscriber(name_, {.memory = memory_of(memory_), .transport = transport_, .group = "pool"});
    const Frame kept = *subscriber.next(kPatience, worker_->stream());
    wait_to_be_killed();
  }

  void converse(bool asks) {
    const std::array ends{name_ + "/echo", name_ + "/ask"};
    Channel channel = client_.channel(ends.at(asks ? 1 : 0), ends.at(asks ? 0 : 1),
                                      {memory_of(memory_), transport_, kPatience});
    const engine::Buffer question = worker_->allocate(asks ? workload_.largest() : 1);
    for (const Workload::Slice& expected : workload_.frames) {
      if (asks) {
        worker_->write(question.data(), expected.offset, expected.bytes);
        std::ignore = *channel.send(question.data(), expected.bytes, kPatience, worker_->stream());
      }
      const Channel::Message message = *channel.receive(kPatience, worker_->stream());
      if (message.size() > 0) check_guard(message.data());
      if (message.size() != expected.bytes) engine::fail(ErrorCode::system, "a message had the wrong size");
      worker_->check(message.data(), expected.offset, expected.bytes);
      if (!asks) std::ignore = *channel.send(message.data(), message.size(), kPatience, worker_->stream());
    }
    if (worker_->failures() != 0) engine::fail(ErrorCode::system, "a message was wrong");
    fmt::print("{}\n", json_of(*channel.path({})));
    std::ignore = *channel.finish(kPatience);
  }

 private:
  static std::string json_of(const Path& path) {
    return fmt::format(R"({{"transport":"{}","staged":{},"copies":{},"interface":"{}","why":"{}"}})",
                       to_string(path.transport), path.staged, path.copies, path.interface, path.why);
  }

  void check_guard(const void* data) const {
    if (memory_ == "guarded" && cpu_can_read(data))
      engine::fail(ErrorCode::system, "the memory is not guarded");
  }

  std::string name_;
  std::string memory_;
  Transport transport_;
  Workload workload_;
  std::unique_ptr<Worker> worker_;
  Client client_ = connect();
};

void run(const std::vector<std::string>& arguments) {
  const std::string& role = arguments.at(1);
  if (role == "idle") return idle(std::stoul(arguments.at(2)));
  card_refuses_guarded = arguments.at(3) == "guarded-staged";
  if (play_hop(arguments) || play_endless(arguments)) return;
  Peer peer(arguments);
  if (role == "pub") return peer.publish(std::stoul(arguments.at(6)));
  if (role == "sub") return peer.subscribe();
  if (role == "crowd") return peer.crowd(std::stoul(arguments.at(6)));
  if (role == "merge") return peer.merge(std::stoul(arguments.at(6)));
  if (role == "hoard") return peer.hoard();
  peer.converse(role == "ask");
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
