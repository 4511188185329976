#include "files/sensor_source.hpp"

#include <net/if.h>
#include <poll.h>

#include <map>
#include <thread>

#include "engine/notifier.hpp"
#include "files/sensor_watch.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::files {
namespace {

using engine::Address;

constexpr Duration kLongestListen = std::chrono::milliseconds(100);

// To join a group, an interface needs no address.
std::optional<engine::Interface> member_for(Address address, const std::string& name) {
  if (!address.is_multicast()) return std::nullopt;
  if (name.empty()) {
    engine::fail(ErrorCode::invalid_argument,
                 "{} is a multicast group; name its network with --sensor-interface", address.host());
  }
  const auto index = static_cast<int>(if_nametoindex(name.c_str()));
  return index != 0 ? engine::Interface{name, index, {}} : engine::interface_named(name);
}

engine::Fd listen_at(Address address) {
  engine::Fd socket = engine::open_udp_socket(address.family(), engine::Merging::off);
  // Another publisher's SensorWatch may have the port for a moment.
  for (const Time limit = Clock::now() + 2 * SensorWatch::kSearch; Clock::now() < limit;
       std::this_thread::sleep_for(kLongestListen)) {
    if (engine::try_bind(socket, address)) return socket;
    if (errno != EADDRINUSE) break;
  }
  engine::bind_to(socket, address);
  return socket;
}

// A socket with an address of its own hears no broadcast, which is how many lidars leave the factory.
void listen_to_broadcasts(Address address, std::vector<SensorSocket>& sockets) {
  if (address.is_ipv6() || address.is_loopback()) return;
  for (const engine::Interface& interface : engine::usable_interfaces()) {
    if (interface.address.ip != address.ip) continue;
    const std::uint32_t hosts = ~Address(interface.netmask, 0).ipv4();
    for (const std::uint32_t everyone : {INADDR_BROADCAST, address.ipv4() | hosts}) {
      engine::Fd socket = engine::open_udp_socket(AF_INET, engine::Merging::off);
      engine::set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1, "share the broadcasts");
      const bool wanted = everyone == INADDR_BROADCAST || hosts > 1;
      if (wanted && engine::try_option(socket, SOL_SOCKET, SO_BINDTOIFINDEX, interface.index) &&
          engine::try_bind(socket, {everyone, address.port}))
        sockets.emplace_back(std::move(socket));
    }
    return;
  }
}

class SensorSource final : public FrameSource {
 public:
  SensorSource(Address address, const std::optional<engine::Interface>& member, const SourceOptions& options)
      : description_(describe_datagrams(options)), watch_(address, member), first_source_(options.source) {
    sockets_.emplace_back(member ? engine::open_group_socket(*member, address, engine::Merging::off)
                                 : listen_at(address));
    listen_to_broadcasts(address, sockets_);
  }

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
    Sample sample{.dropped = note_drops(datagram.dropped)};
    if (datagram.bytes <= room)
      return {datagram.bytes, datagram.time, sample.dropped, source_of(datagram.sender)};
    if (!std::exchange(warned_of_size_, true)) {
      engine::log_warning(
          fmt::format("a datagram of {} B is over --frame-bytes; each such counts as lost", datagram.bytes));
    }
    ++sample.dropped;
    return sample;
  }

  // By address alone, as a sensor that starts again may take another port.
  std::uint64_t source_of(const Address& sender) {
    if (senders_.size() == limits::kPublishers && !senders_.contains(sender.ip))
      return first_source_ + senders_.size();
    const auto [known, added] = senders_.try_emplace(sender.ip, first_source_ + senders_.size());
    if (added && senders_.size() == 1) first_sender_ = sender.host();
    if (added && senders_.size() > 1) {
      engine::log_warning(fmt::format("{} sends to this port too, and is source {}; {} is source {}",
                                      sender.host(), known->second, first_sender_, first_source_));
    }
    return known->second;
  }

  Sample idle() {
    std::vector<pollfd> watched;
    watched.reserve(sockets_.size());
    for (const SensorSocket& socket : sockets_) watched.push_back({socket.fd().get(), POLLIN, 0});
    engine::poll_until(watched, Clock::now() + kLongestListen);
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
  std::uint64_t first_source_;
  std::string first_sender_;
  std::map<Address::Ip, std::uint64_t> senders_;  // Their source ids.
  bool stopped_ = false;
  bool over_ = false;
  bool warned_of_size_ = false;
  bool warned_of_drops_ = false;
};

}  // namespace

std::unique_ptr<FrameSource> open_sensor(const std::string& address, const SourceOptions& options) {
  if (options.port)
    engine::fail(ErrorCode::invalid_argument, "--port is for captures; give udp://HOST:PORT alone");
  const Address resolved = Address::resolve(address);
  return std::make_unique<SensorSource>(resolved, member_for(resolved, options.interface), options);
}

}  // namespace framecast::files
