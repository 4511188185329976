#include "mcast/udp/receive_base.hpp"
#include "mcast/udp/segment_stream.hpp"
#include "mcast/udp/shared_sockets.hpp"
#include "mcast/udp/udp.hpp"

namespace framecast::mcast::udp {
namespace {

/// A link with no descriptor of its own, once it has been welcomed. Until then it has a TCP connection.
class SharedLink final : public ReceiveBase, SharedSockets::Link {
 public:
  SharedLink(const LinkSetup& given, const Endpoint& publisher)
      : ReceiveBase(given, publisher),
        handshake_(
            std::make_unique<Handshake>(engine::connect_tcp(given.interface, publisher.address), given)),
        sockets_(given.sockets->add(given, *this)) {
    take_credit(sockets_->unicast(), SharedSockets::kMaxLinks);
  }
  ~SharedLink() override { SharedLink::close(); }

  [[nodiscard]] int fd() const override { return handshake_ ? handshake_->poller.fd() : -1; }
  [[nodiscard]] bool awaits_copies() const override { return false; }
  [[nodiscard]] bool flushed() const override { return !stream_ || stream_->flushed(); }
  Time flush(Time now) override { return stream_ ? stream_->advance(now) : kNever; }

  void configure(ReceiverConfig& config) const override {
    ReceiveBase::configure(config);
    config.probe_port = sockets_->probe_port();
  }

  bool tell(ConstBytes message) override {
    return stream_ ? stream_->send(message, Clock::now()) : handshake_->connection.send(message);
  }

  bool poll(Receiver& receiver, Time now) override {
    receiver_ = &receiver;
    receiver.session().on_connect();
    if (handshake_) await_welcome(now);
    // If this process was stopped, what waits unread shows that the publisher was not.
    // And what a publisher sent before it went away is still worth having.
    const bool ended = stream_ && stream_->ended();
    if (ended || (stream_ && now - receiver.session().heard_at() > 2 * kIdleHeartbeat)) sockets_->drain(now);
    if (fault_) std::rethrow_exception(fault_);
    if (ended) receiver.session().on_close("the connection closed");
    return false;
  }

  void close() override {
    if (!std::exchange(open_, false)) return;
    sockets_->remove(setup());
    if (stream_) stream_->reset();
    handshake_.reset();
  }

 private:
  struct Handshake {
    Handshake(std::unique_ptr<engine::ByteStream> stream, const LinkSetup& setup)
        : connection(sockets::for_messages(poller, 0, subscribers_terms(setup.keys)), std::move(stream)) {}

    engine::Poller poller{engine::Poller::Opening::late};
    engine::FramedConnection connection;
  };

  [[nodiscard]] const engine::Fd& unicast() const override { return sockets_->unicast(); }

  void await_welcome(Time now) {
    Session& session = receiver_->session();
    handshake_->connection.flush();
    while (const std::optional<ConstBytes> message = handshake_->connection.receive()) {
      take_seals(handshake_->connection);
      receiver_->on_message(*message, now);
      if (session.state() != Session::State::probing) continue;
      stream_ = std::make_unique<SegmentStream>(
          *message,
          [this, port = session.welcome().feedback_port](ConstBytes segment) { send_to(port, segment); });
      return handshake_.reset();
    }
    if (!handshake_->connection.fault().empty()) sockets::report_hangup(handshake_->connection, *receiver_);
  }

  // A sealed segment has no checksum on the outside, and so comes here.
  void on_packet(const Prefix& prefix, Bytes packet, Time now) override {
    if (receiver_ == nullptr || fault_) return;
    try {
      setup().keys&& prefix.type == Type::segment ? on_sealed_segment(packet, now)
                                                  : land(packet, *receiver_, now);
    } catch (const std::exception&) {
      fault_ = std::current_exception();  // The fragment counts as had, so its frame must never be given.
    }
    setup().wake();
  }

  void on_sealed_segment(Bytes datagram, Time now) {
    if (!stream_) return;
    const ConstBytes segment = unseal(datagram).value_or(ConstBytes());
    const std::optional<Prefix> prefix = SegmentStream::recognise(segment);
    if (!prefix || !take_segment(*prefix, segment, now)) receiver_->on_damaged({});
  }

  bool on_segment(const Prefix& prefix, ConstBytes segment, Time now) override {
    if (!setup().keys) return take_segment(prefix, segment, now);
    if (receiver_ != nullptr) receiver_->on_damaged({});
    return true;
  }

  bool take_segment(const Prefix& prefix, ConstBytes segment, Time now) {
    if (!stream_) return true;  // The welcome may be on its way.
    if (!stream_->owns(prefix)) return false;
    if (const std::optional<ConstBytes> message = stream_->receive(segment, now))
      receiver_->on_message(*message, now);
    setup().wake();
    return true;
  }

  std::unique_ptr<Handshake> handshake_;
  std::unique_ptr<SegmentStream> stream_;
  Receiver* receiver_ = nullptr;  // From the first poll on.
  std::exception_ptr fault_;
  bool open_ = true;
  std::shared_ptr<SharedSockets> sockets_;  // Last, as it may call this link at once.
};

}  // namespace

std::unique_ptr<ReceiveLink> open_shared_link(const LinkSetup& setup, const Endpoint& publisher) {
  return std::make_unique<SharedLink>(setup, publisher);
}

}  // namespace framecast::mcast::udp
