#include "engine/loop.hpp"
#include "mcast/udp/receive_base.hpp"
#include "mcast/udp/udp.hpp"

namespace framecast::mcast::udp {
namespace {

constexpr int kReadsPerPoll = 2;
constexpr unsigned kPollsPerSurvey = 8;

enum Tag : std::uint8_t { kGroupTag, kUnicastTag, kConnectionTag };

/// A link with sockets of its own.
class UdpReceiveLink final : public ReceiveBase {
 public:
  UdpReceiveLink(const LinkSetup& given, const Endpoint& publisher)
      : ReceiveBase(given, publisher),
        group_(given.own_lane ? engine::Fd() : engine::open_group_socket(given.interface, given.group)),
        unicast_(engine::open_unicast_socket(given.interface)),
        connection_(std::make_unique<engine::FramedConnection>(
            sockets::for_messages(poller_, kConnectionTag, subscribers_terms(given.keys)),
            engine::connect_tcp(given.interface, publisher.address))) {
    take_credit(unicast_, 1);
    watch_sockets(true);
  }

  [[nodiscard]] int fd() const override { return poller_.fd(); }
  [[nodiscard]] bool awaits_copies() const override { return !watching_; }
  bool tell(ConstBytes message) override { return connection_->send(message); }

  bool poll(Receiver& receiver, Time now) override {
    receiver.session().on_connect();
    watch_sockets(has_room());
    // A thread that polls would spend half its time asking which socket to read.
    if (engine::Loop::driving() && watching_ && group_ && ++polls_ % kPollsPerSurvey != 0)
      return read_packets(group_, receiver, now);
    bool more = false;
    for (const std::uint64_t tag : poller_.ready()) {
      if (tag == kConnectionTag) {
        read_messages(receiver, now);
      } else {
        more = read_packets(tag == kGroupTag ? group_ : unicast_, receiver, now) || more;
      }
    }
    // What a publisher sent before it went away is still worth having.
    if (!more && watching_ && !connection_->fault().empty()) sockets::report_hangup(*connection_, receiver);
    return more;
  }

  [[nodiscard]] bool flushed() const override { return connection_->backlog() == 0; }

  void close() override {
    watch_sockets(false);
    group_ = {};
    unicast_ = {};
    // To disconnect after the network has failed would tell the publisher that this end has died.
    if (!connection_->ending().cut_off) connection_.reset();
  }

 private:
  [[nodiscard]] const engine::Fd& unicast() const override { return unicast_; }

  // While the GPU is too far behind, packets wait in the sockets, and must not keep waking the loop.
  void watch_sockets(bool wanted) {
    if (std::exchange(watching_, wanted) == wanted) return;
    if (wanted) {
      if (group_) poller_.add(group_.get(), kGroupTag);
      poller_.add(unicast_.get(), kUnicastTag);
    } else {
      if (group_) poller_.remove(group_.get());
      poller_.remove(unicast_.get());
    }
  }

  void read_messages(Receiver& receiver, Time now) {
    connection_->flush();
    while (const std::optional<ConstBytes> message = connection_->receive()) {
      take_seals(*connection_);
      receiver.on_message(*message, now);
    }
  }

  bool read_packets(const engine::Fd& socket, Receiver& receiver, Time now) {
    for (int read = 0; read < kReadsPerPoll; ++read) {
      if (!has_room()) return true;
      for (const Bytes datagram : reader_.read(socket)) land(datagram, receiver, now);
      if (reader_.drained()) return false;
    }
    return true;
  }

  engine::Poller poller_;
  engine::Fd group_;
  engine::Fd unicast_;
  std::unique_ptr<engine::FramedConnection> connection_;
  engine::DatagramReader reader_;
  unsigned polls_ = 0;
  bool watching_ = false;
};

}  // namespace

std::unique_ptr<ReceiveLink> open_receive_link(const LinkSetup& setup, const Endpoint& publisher) {
  if (setup.sockets) return open_shared_link(setup, publisher);
  return std::make_unique<UdpReceiveLink>(setup, publisher);
}

}  // namespace framecast::mcast::udp
