// The udp transport beside raw multicast sockets with offload, on a private loopback.
//
//   framecast-bench-udp [host|cuda] [SUBSCRIBERS...]
//
// Both send 9,000 B packets from one process to others, and the slowest receiver's payload rate counts. The
// raw sockets have the easier job: one hot buffer at each end, no headers, and no duty to deliver everything.
// Framecast sends 1 MiB frames of random bytes from its default window, and every frame must arrive; one in
// 64 is compared in full while the clock runs.
#include <netinet/udp.h>
#include <poll.h>
#include <sys/mman.h>

#include <atomic>
#include <thread>

#include "cli/children.hpp"
#include "control/control.hpp"
#include "control/grpc/server.hpp"
#include "engine/net/socket.hpp"
#include "engine/net/udp.hpp"
#include "framecast/framecast.hpp"
#include "median.hpp"
#include "support/worker.hpp"

namespace framecast::bench {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMostSubscribers = 16;
constexpr int kRounds = 5;
constexpr Duration kRunTime = 1500ms;
constexpr std::size_t kFrameBytes = 1U << 20U;
constexpr std::size_t kSlots = 64;
constexpr std::size_t kCheckEvery = 64;
constexpr int kDatagramBytes = 8972;
constexpr std::size_t kOffloadBytes = std::size_t{7} * kDatagramBytes;
constexpr std::size_t kMessagesPerCall = 16;
constexpr engine::Address kRawGroup{0xEFC10203, 7463};

/// In memory that the processes share.
struct Scoreboard {
  std::atomic<std::size_t> ready;
  std::array<double, kMostSubscribers> gigabits;
};

/// The rate between the first arrival and the last.
class Meter {
 public:
  void add(std::size_t bytes) {
    last_ = Clock::now();
    bytes_ += first_ == kNever ? 0 : bytes;
    first_ = std::min(first_, last_);
  }
  [[nodiscard]] double gigabits() const {
    return 8e-9 * static_cast<double>(bytes_) / to_seconds(last_ - first_);
  }

 private:
  Time first_ = kNever;
  Time last_;
  std::uint64_t bytes_ = 0;
};

/// A call's worth of messages that all use one buffer.
struct HotMessages : Immovable {
  HotMessages() {
    for (mmsghdr& message : messages) {
      message.msg_hdr.msg_iov = &part;
      message.msg_hdr.msg_iovlen = 1;
    }
  }

  std::vector<std::byte> buffer = test::random_bytes(kOffloadBytes);
  iovec part{buffer.data(), buffer.size()};
  std::array<mmsghdr, kMessagesPerCall> messages{};
};

double raw_receive(Scoreboard& board) {
  const engine::Fd socket = engine::open_group_socket(engine::interface_named("lo"), kRawGroup);
  HotMessages hot;
  Meter meter;
  ++board.ready;
  pollfd readable{socket.get(), POLLIN, 0};
  for (int patience_ms = 10'000; poll(&readable, 1, patience_ms) > 0; patience_ms = 200) {
    for (int count = 0;
         (count = recvmmsg(socket.get(), hot.messages.data(), kMessagesPerCall, 0, nullptr)) > 0;) {
      std::size_t bytes = 0;
      for (const mmsghdr& message : std::span(hot.messages).first(static_cast<std::size_t>(count)))
        bytes += message.msg_len;
      meter.add(bytes);
    }
  }
  return meter.gigabits();
}

void raw_send(Scoreboard& board, std::size_t subscribers) {
  const engine::Fd socket = engine::open_unicast_socket(engine::interface_named("lo"));
  engine::set_option(socket, SOL_UDP, UDP_SEGMENT, kDatagramBytes, "turn on segmentation offload");
  sockaddr_in group = kRawGroup.native();
  engine::check(connect(socket.get(), engine::as_sockaddr(group), sizeof group), "address the group");
  HotMessages hot;
  for (const Time limit = Clock::now() + 10s; board.ready < subscribers && Clock::now() < limit;) {
    std::this_thread::sleep_for(1ms);
  }
  for (const Time end = Clock::now() + kRunTime; Clock::now() < end;) {
    engine::check(sendmmsg(socket.get(), hot.messages.data(), kMessagesPerCall, 0), "send");
  }
}

Client connect_client() {
  return Client::connect({.control = control::kDefaultAddress, .interface = "lo", .timeout = 60s});
}

std::vector<std::byte> reference_bytes() {
  return test::random_bytes(kFrameBytes + kSlots);
}

double framecast_receive(const std::string& memory) {
  const std::vector<std::byte> reference = reference_bytes();
  const auto worker = test::make_worker(memory, reference);
  Subscriber subscriber = connect_client().subscriber("bench", {.memory = test::memory_of(memory)});
  Meter meter;
  for (;;) {
    const Result<Frame> frame = subscriber.next(60s, worker->stream());
    if (frame.outcome() == Outcome::ended) break;
    meter.add(frame->size());
    if (frame->sequence() % kCheckEvery == 0) worker->check(frame->data(), frame->index(), kFrameBytes);
  }
  if (worker->failures() != 0) engine::fail(ErrorCode::system, "a frame was wrong");
  return meter.gigabits();
}

// Each slot is filled once, with bytes of its own. A frame's index says which.
void framecast_send(const std::string& memory, std::size_t subscribers) {
  const control::Server daemon({.listen = engine::Address::resolve(control::kDefaultAddress)});
  const std::vector<std::byte> reference = reference_bytes();
  const auto worker = test::make_worker(memory, reference);
  const engine::Buffer window = worker->allocate(kSlots * kFrameBytes);
  for (std::size_t slot = 0; slot < kSlots; ++slot)
    worker->write(window.data() + slot * kFrameBytes, slot, kFrameBytes);
  Publisher publisher = connect_client().publisher("bench", {.frame_bytes = kFrameBytes,
                                                             .memory = test::memory_of(memory),
                                                             .window = {window.data(), window.bytes().size()},
                                                             .transport = Transport::udp});
  std::ignore = *publisher.wait_for_subscribers(subscribers, 60s);
  for (const Time end = Clock::now() + kRunTime; Clock::now() < end;) {
    Slot slot = *publisher.acquire(60s, worker->stream());
    const auto index = static_cast<std::size_t>(slot.as<std::byte>() - window.data()) / kFrameBytes;
    publisher.publish(std::move(slot), {.index = index});
  }
  std::ignore = *publisher.finish();
}

double slowest(Scoreboard& board, std::size_t subscribers, const std::function<void()>& send,
               const std::function<double()>& receive) {
  cli::Children children;
  board.ready = 0;
  children.start(send);
  for (std::size_t i = 0; i < subscribers; ++i) children.start([&] { board.gigabits.at(i) = receive(); });
  if (!children.wait()) engine::fail(ErrorCode::system, "a run failed");
  return std::ranges::min(std::span(board.gigabits).first(subscribers));
}

void compare(Scoreboard& board, const std::string& memory, std::size_t subscribers) {
  std::vector<double> raw;
  std::vector<double> ours;
  std::vector<double> ratios;
  for (int round = 0; round < kRounds; ++round) {
    raw.push_back(slowest(
        board, subscribers, [&] { raw_send(board, subscribers); }, [&] { return raw_receive(board); }));
    ours.push_back(slowest(
        board, subscribers, [&] { framecast_send(memory, subscribers); },
        [&] { return framecast_receive(memory); }));
    ratios.push_back(100 * ours.back() / raw.back());
  }
  fmt::print("{:6} {:11} {:10.1f} {:16.1f} {:6.0f}% ({:.0f}-{:.0f}%)\n", memory, subscribers, median(raw),
             median(ours), median(ratios), std::ranges::min(ratios), std::ranges::max(ratios));
}

void run(std::vector<std::string> arguments) {
  if (arguments.empty()) arguments = {"host"};
  if (arguments.size() == 1) arguments.insert(arguments.end(), {"1", "3"});
  engine::enter_private_network();
  void* shared = mmap(nullptr, sizeof(Scoreboard), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Scoreboard& board = *new (shared) Scoreboard();
  fmt::print("memory subscribers raw (Gb/s) Framecast (Gb/s)  ratio (range of {} rounds)\n", kRounds);
  for (const std::string& count : std::span(arguments).subspan(1)) {
    compare(board, arguments.front(), std::clamp<std::size_t>(std::stoul(count), 1, kMostSubscribers));
  }
}

}  // namespace
}  // namespace framecast::bench

int main(int argc, char** argv) try {
  framecast::bench::run({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}
