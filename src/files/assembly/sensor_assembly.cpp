#include "files/assembly/sensor_assembly.hpp"

#include <condition_variable>
#include <deque>
#include <thread>

#include "engine/checksum.hpp"
#include "engine/spin.hpp"
#include "engine/streaming.hpp"
#include "files/assembly/packet_intake.hpp"
#include "files/assembly/port_reader.hpp"

namespace framecast::files {
namespace {

using Instant = Assembler::Instant;

// By the clock that stamps datagrams.
Instant wall_time() {
  return std::chrono::system_clock::now().time_since_epoch();
}

/// Each port's thread claims places for a batch under the lock, and copies into them without it. Threads run
/// ahead of each other, so a frame is given up only in turn: once every port has been read up to that time.
class SensorAssembly final : public Assembly {
 public:
  SensorAssembly(std::unique_ptr<PacketFormat> format, engine::Address first, std::size_t ports,
                 const SourceOptions& reading, const Options& options)
      : Assembly(std::move(format), options),
        intake_(packet_format(), reading.source, ports),
        assembler_(config()) {
    for (std::size_t place = 0; place < ports; ++place) {
      const auto address = first.with_port(static_cast<std::uint16_t>(first.port + place));
      ports_.emplace_back(SensorPort::open(address, reading.interface, engine::Merging::on), place);
    }
  }

  ~SensorAssembly() override {
    const std::lock_guard lock(mutex_);
    abandon();
  }

  void lend(Assembler::Buffer buffer) override {
    const auto lock = engine::lock_soon(mutex_);
    assembler_.lend(buffer);
    ++loans_;
    if (waiting_ > 0) progress_.notify_all();
  }

  std::optional<Assembler::Frame> next() override {
    while (threads_.size() < ports_.size())
      threads_.emplace_back([this, &port = ports_[threads_.size()]] { run(port); });
    auto lock = engine::lock_soon(mutex_);
    settled_.wait_for(lock, SensorPort::kLongestListen, [&] { return assembler_.ready() || over(); });
    if (!assembler_.ready() && over() && failure_) std::rethrow_exception(failure_);
    return assembler_.pop();
  }

  [[nodiscard]] bool ended() override {
    const std::lock_guard lock(mutex_);
    return over() && !assembler_.ready() && !failure_;
  }

  [[nodiscard]] Counts counts() override {
    const std::lock_guard lock(mutex_);
    return {intake_.added_to(assembler_.counts()), overflowed_, lost_at_end_};
  }

  [[nodiscard]] bool live() const override { return true; }

  void stop() override {
    stopping_ = true;
    for (const Port& port : ports_) port.reader.wake();
  }

 private:
  struct Copy {
    ConstBytes payload;
    std::byte* to;
    Assembler::Frame* frame;
  };

  struct Port {
    Port(SensorPort sockets, std::size_t number) : reader(std::move(sockets)), place(number) {}

    PortReader reader;
    std::size_t place;
    std::vector<std::uint32_t> digests;  // Of its batch.
    std::vector<Copy> copies;            // Claimed, and not yet made.
    Instant read_until{};                // Under the lock. Its packets from before then have been claimed.
  };

  void run(Port& port) {
    std::exception_ptr failure;
    try {
      receive(port);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    std::unique_lock lock(mutex_);
    make_copies(port, lock);
    if (failure && !failure_) failure_ = failure;
    if (failure) abandon();
    port.read_until = Instant::max();
    ++finished_;
    if (over()) assembler_.finish();
    progress_.notify_all();
    settled_.notify_one();
  }

  void receive(Port& port) {
    for (bool stopped = false; !abandoned_;) {
      if (stopping_ && !std::exchange(stopped, true)) port.reader.stop();
      const Instant asked_at = wall_time();
      const std::span<const PortReader::Packet> packets = port.reader.read();
      port.digests.clear();
      for (const PortReader::Packet& packet : packets) port.digests.push_back(engine::crc32c(packet.bytes));
      auto lock = engine::lock_soon(mutex_);
      note_overflow(port.reader.take_drops());
      for (std::size_t at = 0; at < packets.size(); ++at) claim(port, packets[at], port.digests[at], lock);
      if (packets.empty()) port.read_until = asked_at;
      make_copies(port, lock);
      assembler_.expire(horizon() - config().pause);
      if (assembler_.ready()) settled_.notify_one();
      if (waiting_ > 0) progress_.notify_all();
      if (!packets.empty()) continue;
      if (stopped) return note_last_overflow(port.reader.take_last_drops());
      lock.unlock();
      port.reader.wait(config().pause / 4);
    }
  }

  void claim(Port& port, const PortReader::Packet& packet, std::uint32_t digest,
             std::unique_lock<std::mutex>& lock) {
    using Kind = Assembler::Claim::Kind;
    port.read_until = packet.time;
    const std::optional<PacketIntake::Accepted> accepted =
        intake_.read(packet.bytes, digest, port.place, *packet.sender);
    if (!accepted) return;
    const Piece& piece = accepted->piece;
    for (bool in_turn = ports_.size() == 1; !abandoned_;) {
      const auto [kind, frame] = assembler_.claim(piece, accepted->source, packet.time, in_turn);
      if (kind == Kind::copy)
        port.copies.push_back({piece.payload, frame->buffer.memory.data() + piece.offset, frame});
      if (kind == Kind::copy || kind == Kind::ignored) return;
      const std::uint64_t loans = loans_;
      make_copies(port, lock);
      if (assembler_.ready()) settled_.notify_one();
      if (waiting_++ > 0) progress_.notify_all();
      if (kind == Kind::needs_buffer) {
        progress_.wait(lock, [&] { return loans_ != loans || abandoned_; });
      } else {
        for (const Port& other : ports_) {
          if (other.read_until < packet.time) other.reader.wake();
        }
        // It has a limit in case the clock is set back.
        const bool woken = progress_.wait_for(
            lock, kLongestTurn, [&] { return loans_ != loans || horizon() >= packet.time || abandoned_; });
        in_turn = !woken || horizon() >= packet.time;
      }
      --waiting_;
    }
  }

  static void make_copies(Port& port, std::unique_lock<std::mutex>& lock) {
    if (port.copies.empty()) return;
    std::mutex& mutex = *lock.mutex();
    lock.unlock();
    for (const Copy& copy : port.copies) {
      if (std::bit_cast<std::uintptr_t>(copy.to) % kCacheLine == 0 && copy.payload.size() % kCacheLine == 0) {
        engine::stream_bytes(copy.payload, copy.to);
      } else {
        copy_bytes(copy.payload, copy.to);
      }
    }
    engine::order_streamed_bytes();
    lock = engine::lock_soon(mutex);
    for (const Copy& copy : port.copies) --copy.frame->writers;
    port.copies.clear();
  }

  // The rest need the lock.

  [[nodiscard]] Instant horizon() const {
    return std::ranges::min_element(ports_, {}, &Port::read_until)->read_until;
  }
  [[nodiscard]] bool over() const { return finished_ == ports_.size(); }

  void abandon() {
    abandoned_ = true;
    progress_.notify_all();
    for (const Port& port : ports_) port.reader.wake();
  }

  void note_overflow(std::uint64_t packets) {
    if (packets > 0 && overflowed_ == 0) {
      engine::log_warning(
          "the sensor's packets came faster than they were taken; look for a slow required subscriber with "
          "framecast ls, or raise net.core.rmem_max");
    }
    overflowed_ += packets;
  }

  void note_last_overflow(std::uint64_t packets) {
    note_overflow(packets);
    const std::optional<std::size_t> per_frame = format().packets_per_frame();
    lost_at_end_ = std::max<std::uint64_t>(lost_at_end_, per_frame ? packets / *per_frame : 0);
  }

  static constexpr std::size_t kCacheLine = 64;
  static constexpr Duration kLongestTurn = std::chrono::seconds(1);

  std::deque<Port> ports_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> abandoned_ = false;

  std::mutex mutex_;  // Guards the rest, but for the threads.
  std::condition_variable settled_;
  std::condition_variable progress_;  // A buffer was lent, or a port was read further.
  PacketIntake intake_;
  Assembler assembler_;
  std::uint64_t loans_ = 0;
  std::size_t waiting_ = 0;  // For progress.
  std::size_t finished_ = 0;
  std::uint64_t overflowed_ = 0;
  std::uint64_t lost_at_end_ = 0;
  std::exception_ptr failure_;

  std::vector<std::jthread> threads_;  // From the first `next`.
};

}  // namespace

std::unique_ptr<Assembly> assemble_sensor(std::unique_ptr<PacketFormat> format, engine::Address first,
                                          std::size_t ports, const SourceOptions& reading,
                                          const Assembly::Options& options) {
  return std::make_unique<SensorAssembly>(std::move(format), first, ports, reading, options);
}

}  // namespace framecast::files
