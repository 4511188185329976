// What it costs one client to open many subscribers: the CPU time of this process, which also has their
// publishers and the registry.
#include <fmt/format.h>

#include <ctime>
#include <deque>

#include "engine/host.hpp"
#include "engine/net/interface.hpp"
#include "framecast/framecast.hpp"

namespace framecast::bench {
namespace {

double cpu_seconds_to_open(std::size_t count, std::size_t streams, Transport transport) {
  const auto name = [&](std::size_t number) { return fmt::format("subscribers/{}", number % streams); };
  const Client sending = Client::connect();
  std::deque<Publisher> publishers;
  while (publishers.size() < streams)
    publishers.push_back(sending.publisher(name(publishers.size()), {.frame_bytes = 64, .slots = 16}));
  const Client receiving = Client::connect();
  std::deque<Subscriber> subscribers;
  const std::clock_t start = std::clock();
  while (subscribers.size() < count)
    subscribers.push_back(
        receiving.subscriber(name(subscribers.size()), {.slots = 16, .transport = transport}));
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

}  // namespace
}  // namespace framecast::bench

int main() try {
  using namespace framecast;
  engine::enter_private_network();
  engine::allow_many_descriptors();
  for (const Transport transport : {Transport::local, Transport::udp}) {
    for (const bool one_stream : {false, true}) {
      const double few = bench::cpu_seconds_to_open(100, one_stream ? 1 : 100, transport);
      const double many = bench::cpu_seconds_to_open(1000, one_stream ? 1 : 1000, transport);
      fmt::print("{}, {}: 100 take {:.2f} s, and 1,000 take {:.2f} s, or {:.0f} times that\n",
                 to_string(transport), one_stream ? "all of one stream" : "a stream each", few, many,
                 many / few);
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
