#pragma once

#include <map>

#include "engine/backoff.hpp"
#include "engine/loop.hpp"
#include "engine/net/byte_stream.hpp"
#include "engine/net/udp.hpp"
#include "mcast/link.hpp"
#include "mcast/stager.hpp"

namespace framecast::mcast::udp {

/// The sockets by which one subscriber hears several publishers. It reads them on the I/O thread, and hands
/// each datagram to the link of the publisher that sent it. Never destroy it on that thread.
class SharedSockets final : public engine::Task {
 public:
  /// As many groups as Linux lets one socket join by default.
  static constexpr std::size_t kMaxLinks = 20;

  class Link {
   public:
    virtual ~Link() = default;
    virtual void on_packet(const Prefix& prefix, Bytes packet, Time now) = 0;
    /// Returns false if the segment is of another stream than its own.
    virtual bool on_segment(const Prefix& prefix, ConstBytes segment, Time now) = 0;
  };

  explicit SharedSockets(const LinkSetup& setup);
  ~SharedSockets() override;

  /// Joins the publisher's group. Returns false if these sockets cannot serve that link too.
  bool add(const LinkSetup& setup, Link& link);
  /// The link is not called after this.
  void remove(const LinkSetup& setup);

  /// Reads all that the sockets can have held until now. For the I/O thread.
  void drain(Time now);

  [[nodiscard]] const engine::Fd& unicast() const { return unicast_; }
  /// Where a publisher can learn from the kernel that this process lives.
  [[nodiscard]] std::uint16_t probe_port() const { return listener_->address().port; }

 private:
  Time run(Time now) noexcept override;
  void watch(std::vector<pollfd>& descriptors) const override;
  bool read(const engine::Fd& socket, std::size_t most_bytes, Time now);

  engine::Loop& loop_;
  const std::shared_ptr<Pool> pool_;
  Stager& stager_;
  const engine::Interface interface_;
  const std::uint16_t group_port_;
  engine::Fd group_;
  engine::Fd unicast_;
  std::unique_ptr<engine::StreamListener> listener_;
  engine::DatagramReader reader_;
  engine::Backoff staging_;
  bool blocked_ = false;  // The GPU is too far behind.
  Time accept_at_{};
  std::mutex mutex_;                      // Guards the next, and is held while a link is called.
  std::map<std::uint64_t, Link*> links_;  // By epoch.
};

/// All of one subscriber's shared sockets. Thread-safe.
class SocketPool {
 public:
  /// Adds the link to sockets that have room for it, or to new ones.
  std::shared_ptr<SharedSockets> add(const LinkSetup& setup, SharedSockets::Link& link);

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<SharedSockets>> sockets_;
};

}  // namespace framecast::mcast::udp
