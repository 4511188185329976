// One end of a trial of gather.py: many senders of 8 KiB by udp, or one way to read them.
//   framecast-bench-gather send STREAM SOURCES INDICES FIRST_SOURCE
//   framecast-bench-gather plain|by-hand|gather STREAM SOURCES INDICES [GPU]
#include <fmt/format.h>

#include <map>

#include "engine/basics.hpp"
#include "engine/host.hpp"
#include "framecast/framecast.hpp"

namespace framecast::bench {
namespace {

constexpr std::size_t kBytes = 8192;
constexpr std::size_t kBatch = 16;
constexpr Timeout kPatience = std::chrono::seconds(60);

struct Trial {
  std::string stream;
  std::size_t sources;
  std::size_t indices;
  std::optional<int> last;  // The last argument.

  [[nodiscard]] Memory memory() const { return last ? Memory::cuda(*last) : Memory::host(); }
};

void send_in_step(std::span<Publisher> publishers, std::size_t indices) {
  std::vector<Slot> slots;
  for (std::size_t index = 0; index < indices; index += kBatch) {
    for (Publisher& publisher : publishers) {
      while (slots.size() < kBatch) publisher.acquire(slots, kBatch - slots.size(), kPatience).check();
      publisher.publish(slots);
      slots.clear();
    }
  }
  for (Publisher& publisher : publishers) publisher.finish(kPatience).check();
}

void send(const Trial& trial) {
  const Client client = Client::connect();
  std::vector<Publisher> publishers;
  while (publishers.size() < trial.sources) {
    publishers.push_back(client.publisher(
        trial.stream, {.shape = {kBytes},
                       .slots = 256,
                       .transport = Transport::udp,
                       .source = static_cast<std::size_t>(trial.last.value_or(0)) + publishers.size()}));
  }
  for (Publisher& publisher : publishers) publisher.wait_for(1, kPatience).check();
  send_in_step(publishers, trial.indices);
}

// `read` gives how many frames it has taken. The first quarter warms up.
double frames_a_second(const Trial& trial, const std::function<std::size_t()>& read) {
  const std::size_t total = trial.sources * trial.indices;
  std::size_t count = 0;
  while (count < total / 4) count += read();
  const std::size_t timed = total - count;
  const Time start = Clock::now();
  while (count < total) count += read();
  return static_cast<double>(timed) / to_seconds(Clock::now() - start);
}

void subscribe(const Trial& trial, const std::function<void(const Frame&)>& use) {
  Subscriber subscriber =
      Client::connect().subscriber(trial.stream, {.memory = trial.memory(), .publishers = trial.sources});
  std::vector<Frame> frames;
  const double rate = frames_a_second(trial, [&] {
    Frame::done(frames);
    frames.clear();
    subscriber.next(frames, 256, kPatience).check();
    std::ranges::for_each(frames, use);
    return frames.size();
  });
  fmt::print("{{\"rate\": {}}}\n", rate);
}

void align_by_hand(const Trial& trial) {
  std::map<std::uint64_t, std::map<std::uint64_t, std::array<std::byte, kBytes>>> pending;
  subscribe(trial, [&](const Frame& frame) {
    auto& row = pending[frame.index()];
    frame.read(row[frame.source()]);
    if (row.size() == trial.sources) pending.erase(frame.index());
  });
}

void gather(const Trial& trial) {
  GatherOptions options{.depth = kBatch, .deadline = kPatience, .subscriber = {.memory = trial.memory()}};
  while (options.sources.size() < trial.sources) options.sources.push_back(options.sources.size());
  Gather blocks(Client::connect(), trial.stream, options);
  const double rate = frames_a_second(trial, [&] {
    if (std::ranges::count(blocks.next(kPatience)->present(), 0) > 0)
      throw std::runtime_error("a frame is absent");
    return kBatch * trial.sources;
  });
  const GatherStats stats = blocks.stats();
  fmt::print("{{\"rate\": {}, \"copied\": {}}}\n", rate,
             static_cast<double>(stats.copied) / static_cast<double>(stats.present));
}

}  // namespace
}  // namespace framecast::bench

int main(int argc, char** argv) try {
  using namespace framecast;
  using namespace framecast::bench;
  engine::allow_many_descriptors();
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::map<std::string, std::function<void(const Trial&)>> ends{
      {"send", bench::send},
      {"plain", [](const Trial& trial) { subscribe(trial, [](const Frame&) {}); }},
      {"by-hand", align_by_hand},
      {"gather", gather}};
  ends.at(words.at(0))({words.at(1), std::stoul(words.at(2)), std::stoul(words.at(3)),
                        words.size() > 4 ? std::optional(std::stoi(words[4])) : std::nullopt});
  return 0;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
