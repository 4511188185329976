#include "files/sensor_source.hpp"

#include <poll.h>

#include "engine/notifier.hpp"
#include "files/sender_ids.hpp"
#include "files/sensor_port.hpp"

namespace framecast::files {
namespace {

class SensorSource final : public FrameSource {
 public:
  SensorSource(SensorPort port, const SourceOptions& options)
      : description_(describe_datagrams(options)),
        watch_(std::move(port.watch)),
        sockets_(std::move(port.sockets)),
        senders_(options.source) {}

  [[nodiscard]] const Description& description() const override { return description_; }
  [[nodiscard]] bool live() const override { return true; }

  void stop() override {
    std::ranges::for_each(sockets_, &SensorSocket::stop);
    stopped_ = true;
  }

  // Each socket has a run of reads, so that the quiet ones cost few system calls.
  std::optional<Sample> read(Bytes frame) override {
    constexpr unsigned kLongestRun = 64;
    if (over_) return std::nullopt;
    for (std::size_t tried = 0; tried <= sockets_.size(); ++tried) {
      const std::optional<SensorSocket::Datagram> datagram =
          run_++ < kLongestRun ? sockets_[current_].receive(frame) : std::nullopt;
      if (datagram) return take(*datagram, frame.size());
      if (!stopped_ && run_ <= kLongestRun) return idle();
      current_ = (current_ + 1) % sockets_.size();
      run_ = 0;
    }
    over_ = true;
    return lose_uncounted();
  }

 private:
  Sample take(const SensorSocket::Datagram& datagram, std::size_t room) {
    watch_.heard(Clock::now());
    const std::uint64_t dropped = note_drops(datagram.dropped);
    if (datagram.bytes <= room) return {datagram.bytes, datagram.time, dropped, senders_.of(datagram.sender)};
    if (!std::exchange(warned_of_size_, true)) {
      engine::log_warning(
          fmt::format("a datagram of {} B is over --frame-bytes; each such counts as lost", datagram.bytes));
    }
    return {.dropped = dropped + 1};
  }

  Sample idle() {
    std::vector<pollfd> watched;
    watched.reserve(sockets_.size());
    for (const SensorSocket& socket : sockets_) watched.push_back({socket.fd().get(), POLLIN, 0});
    engine::poll_until(watched, Clock::now() + SensorPort::kLongestListen);
    run_ = 0;
    for (std::size_t step = 0; step < watched.size(); ++step) {
      current_ = (current_ + 1) % watched.size();
      if (watched[current_].revents != 0) return {};
    }
    watch_.idle(Clock::now(), sockets_.front().fd());
    return lose_uncounted();
  }

  // A datagram tells of the drops before it. Those after the last one must be asked for.
  Sample lose_uncounted() {
    Sample sample;
    for (SensorSocket& socket : sockets_) sample.dropped += note_drops(socket.take_drops());
    return sample;
  }

  std::uint32_t note_drops(std::uint32_t count) {
    if (count > 0 && !std::exchange(warned_of_drops_, true)) {
      engine::log_warning(
          "the sensor's datagrams came faster than they were sent on, and count as lost; look for a slow "
          "required subscriber with framecast ls, or raise net.core.rmem_max");
    }
    return count;
  }

  Description description_;
  SensorWatch watch_;
  std::vector<SensorSocket> sockets_;
  std::size_t current_ = 0;
  unsigned run_ = 0;
  SenderIds senders_;
  bool stopped_ = false;
  bool over_ = false;
  bool warned_of_size_ = false;
  bool warned_of_drops_ = false;
};

}  // namespace

std::unique_ptr<FrameSource> open_sensor(const std::string& address, const SourceOptions& options) {
  if (options.ports)
    engine::fail(ErrorCode::invalid_argument, "--port is for captures; give udp://HOST:PORT alone");
  return std::make_unique<SensorSource>(
      SensorPort::open(engine::Address::resolve(address), options.interface, engine::Merging::off), options);
}

}  // namespace framecast::files
