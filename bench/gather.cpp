// 64 senders of 8 KiB by udp, to a plain subscriber, to one that aligns copies by hand, and to a gather.
// With an argument, the subscriber's memory is that GPU's.
#include <fmt/format.h>

#include <future>
#include <map>

#include "engine/basics.hpp"
#include "engine/host.hpp"
#include "engine/net/interface.hpp"
#include "framecast/framecast.hpp"
#include "median.hpp"

namespace framecast::bench {
namespace {

constexpr std::size_t kSenders = 64;
constexpr std::size_t kSendingThreads = 4;
constexpr std::size_t kBytes = 8192;
constexpr std::size_t kIndices = 4096;
constexpr std::size_t kBatch = 16;
constexpr int kRounds = 5;
constexpr Timeout kPatience = std::chrono::seconds(60);

void send_in_step(std::span<Publisher> publishers) {
  std::vector<Slot> slots;
  for (std::size_t index = 0; index < kIndices; index += kBatch) {
    for (Publisher& publisher : publishers) {
      while (slots.size() < kBatch) publisher.acquire(slots, kBatch - slots.size(), kPatience).check();
      publisher.publish(slots);
      slots.clear();
    }
  }
}

// `read` returns once it has had every frame.
double frames_a_second(const std::string& stream, const std::function<void()>& read) {
  const Client client = Client::connect();
  std::vector<Publisher> publishers;
  while (publishers.size() < kSenders) {
    publishers.push_back(client.publisher(
        stream, {.shape = {kBytes}, .slots = 256, .transport = Transport::udp, .source = publishers.size()}));
    publishers.back().wait_for(1, kPatience).check();
  }
  const Time start = Clock::now();
  std::vector<std::future<void>> senders;
  for (std::size_t first = 0; first < kSenders; first += kSenders / kSendingThreads)
    senders.push_back(std::async(std::launch::async, send_in_step,
                                 std::span(publishers).subspan(first, kSenders / kSendingThreads)));
  read();
  const double seconds = to_seconds(Clock::now() - start);
  for (std::future<void>& sender : senders) sender.get();
  return kSenders * kIndices / seconds;
}

double subscribe(const std::string& stream, Memory memory, const std::function<void(const Frame&)>& use) {
  Subscriber subscriber = Client::connect().subscriber(stream, {.memory = memory});
  return frames_a_second(stream, [&] {
    std::vector<Frame> frames;
    for (std::size_t count = 0; count < kSenders * kIndices; count += frames.size()) {
      frames.clear();
      subscriber.next(frames, 256, kPatience).check();
      std::ranges::for_each(frames, use);
    }
  });
}

double by_hand(const std::string& stream, Memory memory) {
  std::map<std::uint64_t, std::map<std::uint64_t, std::array<std::byte, kBytes>>> pending;
  return subscribe(stream, memory, [&](const Frame& frame) {
    auto& row = pending[frame.index()];
    frame.read(row[frame.source()]);
    if (row.size() == kSenders) pending.erase(frame.index());
  });
}

double gathered(const std::string& stream, Memory memory) {
  GatherOptions options{.depth = kBatch, .deadline = kPatience, .subscriber = {.memory = memory}};
  while (options.sources.size() < kSenders) options.sources.push_back(options.sources.size());
  Gather gather(Client::connect(), stream, options);
  return frames_a_second(stream, [&] {
    for (std::size_t index = 0; index < kIndices; index += kBatch) {
      if (std::ranges::count(gather.next(kPatience)->present(), 0) > 0)
        throw std::runtime_error("a frame is absent");
    }
  });
}

}  // namespace
}  // namespace framecast::bench

int main(int argc, char** argv) try {
  using namespace framecast;
  using namespace framecast::bench;
  engine::enter_private_network();
  engine::allow_many_descriptors();
  const Memory memory = argc > 1 ? Memory::cuda(std::stoi(argv[1])) : Memory::host();
  std::array<std::vector<double>, 3> rates;
  for (int round = 0; round < kRounds; ++round) {
    rates[0].push_back(subscribe(fmt::format("plain/{}", round), memory, [](const Frame&) {}));
    rates[1].push_back(by_hand(fmt::format("by-hand/{}", round), memory));
    rates[2].push_back(gathered(fmt::format("gather/{}", round), memory));
  }
  const double rate = median(rates[2]);
  fmt::print(
      "gather: {:.0f} frames a second, {:.0f}% of a plain subscriber's, {:.2f} times that of copies by "
      "hand\n",
      rate, 100 * rate / median(rates[0]), rate / median(rates[1]));
  return 0;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
