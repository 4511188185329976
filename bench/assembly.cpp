// JUNGFRAU's packets, from 8 ports into 8 MiB frames, beside sockets that only receive them. A sensor cannot
// be held back, but this stand-in is, so that each way shows the most that it takes with no loss.
#include "files/assembly/assembly.hpp"

#include <fmt/format.h>
#include <netinet/udp.h>

#include <cstring>
#include <deque>
#include <future>
#include <thread>

#include "engine/net/socket.hpp"
#include "files/assembly/port_reader.hpp"
#include "median.hpp"

namespace framecast::bench {
namespace {

constexpr std::uint16_t kFirstPort = 50001;
constexpr std::size_t kModules = 8;
constexpr std::size_t kModulePackets = 128;
constexpr std::size_t kHeaderBytes = 48;
constexpr std::size_t kPayloadBytes = 8192;
constexpr std::size_t kPacketsASend = 4;
constexpr std::uint64_t kImages = 600;
constexpr std::uint64_t kImagesAhead = 8;
constexpr int kAssemblyRounds = 5;
constexpr Duration kRoundLimit = std::chrono::seconds(60);

engine::Address port_of(std::size_t module) {
  return engine::Address::resolve(fmt::format("127.0.0.1:{}", kFirstPort + module));
}

// Each payload is filled with the low byte of its number. Returns when the first image had been taken, as
// that waits for the deadline.
Time send_module(std::size_t module, const std::atomic<std::uint64_t>& taken, Time limit) {
  constexpr std::size_t kPacketBytes = kHeaderBytes + kPayloadBytes;
  const engine::Fd socket = engine::open_udp_socket(AF_INET, engine::Merging::off);
  engine::set_option(socket, SOL_UDP, UDP_SEGMENT, int{kPacketBytes}, "send in segments");
  const engine::Address to = port_of(module);
  std::vector<std::byte> packets(kModulePackets * kPacketBytes);
  for (std::uint32_t packet = 0; packet < kModulePackets; ++packet) {
    std::memcpy(&packets[packet * kPacketBytes + 12], &packet, sizeof packet);
    std::memset(&packets[packet * kPacketBytes + kHeaderBytes], static_cast<int>(packet), kPayloadBytes);
  }
  Time start;
  for (std::uint64_t image = 0; image < kImages; ++image) {
    while (image >= taken + kImagesAhead && Clock::now() < limit)
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    if (image == kImagesAhead) start = Clock::now();
    for (std::size_t packet = 0; packet < kModulePackets; ++packet)
      std::memcpy(&packets[packet * kPacketBytes], &image, sizeof image);
    for (std::size_t packet = 0; packet < kModulePackets; packet += kPacketsASend)
      engine::send_datagram(socket, to,
                            std::span(packets).subspan(packet * kPacketBytes, kPacketsASend * kPacketBytes));
  }
  return start;
}

using Taken = std::array<std::atomic<std::uint64_t>, kModules>;

// `receive` counts each module's images, until all have come or it is past the limit.
double gigabits(const std::function<void(Taken&, Time)>& receive) {
  Taken taken{};
  const Time start = Clock::now();
  std::vector<std::future<Time>> senders;
  while (senders.size() < kModules)
    senders.push_back(std::async(std::launch::async, send_module, senders.size(),
                                 std::cref(taken.at(senders.size())), start + kRoundLimit));
  receive(taken, start + kRoundLimit);
  const Time end = Clock::now();
  const double seconds = to_seconds(end - senders.front().get());
  if (std::ranges::any_of(taken, [](const auto& count) { return count != kImages; }))
    throw std::runtime_error("packets were lost");
  return 8e-9 * (kImages - kImagesAhead) * kModules * kModulePackets * kPayloadBytes / seconds;
}

double only_received() {
  std::deque<files::PortReader> readers;
  while (readers.size() < kModules)
    readers.emplace_back(files::SensorPort::open(port_of(readers.size()), "", engine::Merging::on));
  return gigabits([&](Taken& taken, Time limit) {
    std::vector<std::jthread> threads;
    while (threads.size() < kModules) {
      threads.emplace_back([&, module = threads.size()] {
        for (std::size_t packets = 0; packets < kImages * kModulePackets && Clock::now() < limit;) {
          const std::size_t count = readers[module].read().size();
          if (count == 0) readers[module].wait(kRoundLimit);
          taken.at(module) = (packets += count) / kModulePackets;
        }
      });
    }
  });
}

// The frames take turns in as much memory as a live publisher's window.
double assembled(std::vector<std::vector<std::byte>>& slots) {
  const std::unique_ptr<files::Assembly> assembly =
      files::Assembly::open(fmt::format("udp://127.0.0.1:{}-{}", kFirstPort, kFirstPort + kModules - 1), {},
                            {.layout = "jungfrau"});
  std::size_t lent = 0;
  const auto lend = [&] { assembly->lend({0, slots[lent++ % slots.size()]}); };
  while (lent < assembly->buffers()) lend();
  return gigabits([&](Taken& taken, Time limit) {
    while (taken[0] < kImages && Clock::now() < limit) {
      const std::optional<files::Assembler::Frame> frame = assembly->next();
      if (!frame) continue;
      const std::size_t packet = frame->index * 37 % (kModules * kModulePackets);
      const auto right =
          std::ranges::count(frame->buffer.memory.subspan(packet * kPayloadBytes, kPayloadBytes),
                             static_cast<std::byte>(packet % kModulePackets));
      if (!frame->whole() || right != kPayloadBytes) return;
      for (std::atomic<std::uint64_t>& count : taken) ++count;
      lend();
    }
  });
}

}  // namespace
}  // namespace framecast::bench

int main() try {
  using namespace framecast;
  using namespace framecast::bench;
  engine::enter_private_network();
  std::vector slots(48, std::vector<std::byte>(kModules * kModulePackets * kPayloadBytes));
  std::vector<double> raw;
  std::vector<double> ours;
  for (int round = 0; round < kAssemblyRounds; ++round) {
    raw.push_back(only_received());
    ours.push_back(assembled(slots));
  }
  fmt::print("assembly: {:.1f} Gb/s, {:.0f}% of sockets that only receive\n", median(ours),
             100 * median(ours) / median(raw));
  return 0;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
