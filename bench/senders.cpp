// What idle publishers cost a subscriber: one sends frames of 64 B by udp as fast as it can, and the rest
// none.
#include <fmt/format.h>

#include <deque>
#include <future>

#include "engine/basics.hpp"
#include "engine/host.hpp"
#include "engine/net/interface.hpp"
#include "framecast/framecast.hpp"
#include "median.hpp"

namespace framecast::bench {
namespace {

constexpr int kFrames = 300'000;
constexpr int kRounds = 5;
constexpr Timeout kPatience = std::chrono::seconds(60);

double frames_a_second(std::size_t count) {
  const std::string stream = fmt::format("senders/{}", count);
  const Client sending = Client::connect();
  std::deque<Publisher> publishers;
  while (publishers.size() < count) {
    publishers.push_back(sending.publisher(
        stream, {.frame_bytes = 64, .transport = Transport::udp, .source = publishers.size()}));
  }
  Subscriber subscriber = Client::connect().subscriber(stream);
  for (Publisher& publisher : publishers) publisher.wait_for(1, kPatience).check();
  std::vector<double> rates;
  while (rates.size() < kRounds) {
    const Time start = Clock::now();
    auto sent = std::async(std::launch::async, [&busy = publishers.front()] {
      for (int frame = 0; frame < kFrames; ++frame) busy.publish(*busy.acquire(kPatience));
    });
    for (int frame = 0; frame < kFrames; ++frame) subscriber.next(kPatience).check();
    rates.push_back(kFrames / to_seconds(Clock::now() - start));
    sent.get();
  }
  return median(rates);
}

}  // namespace
}  // namespace framecast::bench

int main() try {
  using namespace framecast;
  engine::enter_private_network();
  engine::allow_many_descriptors();
  double alone = 0;
  for (const std::size_t count : {1U, 64U, 1000U}) {
    const double rate = bench::frames_a_second(count);
    if (count == 1) alone = rate;
    fmt::print("{:4} publishers: {:.0f} frames a second, {:.0f}% of one alone\n", count, rate,
               100 * rate / alone);
  }
  return 0;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
