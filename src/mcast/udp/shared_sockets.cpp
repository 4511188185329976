#include "mcast/udp/shared_sockets.hpp"

#include "engine/net/tcp.hpp"
#include "mcast/pool.hpp"
#include "mcast/udp/segment_stream.hpp"

namespace framecast::mcast::udp {
namespace {

constexpr std::size_t kBytesPerPoll = 2 * engine::DatagramReader::kMaxBytes;
constexpr std::size_t kKernelOverheadBytes = 512;  // At least, for each datagram in a socket's buffer.
constexpr Duration kAcceptInterval = std::chrono::seconds(1);

}  // namespace

SharedSockets::SharedSockets(const LinkSetup& setup)
    : loop_(*setup.loop),
      pool_(setup.pool),
      stager_(pool_->stager(&loop_)),
      interface_(setup.interface),
      group_port_(setup.group.port),
      group_(engine::open_socket_for_groups(setup.group)),
      unicast_(engine::open_unicast_socket(interface_)),
      listener_(engine::listen_tcp(interface_)) {
  loop_.add(*this);
}

SharedSockets::~SharedSockets() {
  loop_.remove(*this);
}

bool SharedSockets::add(const LinkSetup& setup, Link& link) {
  const std::lock_guard lock(mutex_);
  if (links_.size() == kMaxLinks || links_.contains(setup.epoch) || setup.pool != pool_ ||
      setup.loop != &loop_ || setup.interface.address != interface_.address ||
      setup.interface.index != interface_.index || setup.group.port != group_port_)
    return false;
  try {
    if (!setup.own_lane) engine::join_group(group_, interface_, setup.group);
  } catch (const Error&) {
    if (links_.empty()) throw;
    return false;  // This host allows fewer groups, or two publishers have the same.
  }
  links_.emplace(setup.epoch, &link);
  return true;
}

void SharedSockets::remove(const LinkSetup& setup) {
  const std::lock_guard lock(mutex_);
  links_.erase(setup.epoch);
  if (!setup.own_lane) engine::leave_group(group_, interface_, setup.group);
}

void SharedSockets::watch(std::vector<pollfd>& descriptors) const {
  if (blocked_) return;
  for (const engine::Fd* socket : {&group_, &unicast_}) descriptors.push_back({socket->get(), POLLIN, 0});
}

Time SharedSockets::run(Time now) noexcept try {
  if (now >= accept_at_) {
    for (std::size_t calls = 0; calls < 2 * kMaxLinks && listener_->accept();) ++calls;
    accept_at_ = now + kAcceptInterval;
  }
  const bool placed = stager_.batcher().poll();
  const std::lock_guard lock(mutex_);
  const bool more_packets = read(group_, kBytesPerPoll, now);
  const bool more = read(unicast_, kBytesPerPoll, now) || more_packets;
  const Time retry = staging_.next(now, blocked_, placed);
  return more && !blocked_ ? now : retry;
} catch (const std::exception&) {
  blocked_ = true;  // The GPU has failed, as each link finds out for itself.
  return now + kIdleHeartbeat;
}

void SharedSockets::drain(Time now) {
  const std::lock_guard lock(mutex_);
  for (const engine::Fd* socket : {&group_, &unicast_})
    read(*socket, 2 * std::size_t{engine::kSocketBufferBytes}, now);
  if (blocked_) loop_.wake(*this);
}

// Returns whether there may be more.
bool SharedSockets::read(const engine::Fd& socket, std::size_t most_bytes, Time now) {
  for (std::size_t bytes = 0; bytes < most_bytes;) {
    blocked_ = !stager_.make_room();
    if (blocked_) return true;
    for (const Bytes datagram : reader_.read(socket)) {
      bytes += datagram.size() + kKernelOverheadBytes;
      const std::optional<Prefix> prefix = decode_prefix(datagram);
      if (!prefix) continue;
      const auto link = links_.find(prefix->identity.epoch);
      if (!SegmentStream::recognise(datagram)) {
        if (link != links_.end()) link->second->on_packet(*prefix, datagram, now);
      } else if (link == links_.end() || !link->second->on_segment(*prefix, datagram, now)) {
        SegmentStream::turn_away(datagram, [&](ConstBytes reset) {
          engine::send_datagram(unicast_, reader_.sender_of(datagram), reset);
        });
      }
    }
    if (reader_.drained()) return false;
  }
  return true;
}

std::shared_ptr<SharedSockets> SocketPool::add(const LinkSetup& setup, SharedSockets::Link& link) {
  const std::lock_guard lock(mutex_);
  std::erase_if(sockets_, [](const std::weak_ptr<SharedSockets>& one) { return one.expired(); });
  for (const std::weak_ptr<SharedSockets>& known : sockets_) {
    if (std::shared_ptr<SharedSockets> sockets = known.lock(); sockets && sockets->add(setup, link))
      return sockets;
  }
  auto sockets = std::make_shared<SharedSockets>(setup);
  sockets->add(setup, link);
  sockets_.push_back(sockets);
  return sockets;
}

}  // namespace framecast::mcast::udp
