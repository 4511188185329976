#include "engine/log.hpp"
#include "mcast/rdma/fetcher.hpp"
#include "mcast/sockets/unpacker.hpp"
#include "mcast/tcp/tree_links.hpp"

namespace framecast::mcast::tcp {
namespace {

using engine::FramedConnection;

static_assert((FramedConnection::kBurst + 1) * kMaxPacketBytes <= Stager::kBurstBytes);

constexpr Duration kSettleLimit = std::chrono::milliseconds(200);

enum Tag : std::uint8_t { kMessagesTag, kPacketsTag, kUplinkTag, kForwarderTag };

class TcpReceiveLink final : public ReceiveLink {
 public:
  TcpReceiveLink(const LinkSetup& setup, const Endpoint& publisher)
      : setup_(setup), layout_(layout_for(setup)) {
    std::unique_ptr<engine::ByteStream> stream;
    if (setup.readable) {
      fetcher_ = std::make_unique<rdma::Fetcher>(setup, layout_);
      auto caller = engine::verbs::connect_rc(setup.interface, publisher.address,
                                              terms_for(Purpose::messages, setup, &fetcher_->port()));
      reader_ = caller.get();
      stream = std::move(caller);
    } else {
      unpacker_ = std::make_unique<sockets::Unpacker>(setup);
      stream = connect_for(Purpose::messages, setup, publisher.address);
    }
    messages_ = std::make_unique<FramedConnection>(
        sockets::for_messages(poller_, kMessagesTag, subscribers_terms(setup.keys)), std::move(stream));
  }

  [[nodiscard]] int fd() const override { return poller_.fd(); }
  [[nodiscard]] Path path() const override {
    return fetcher_ ? fetcher_->path() : describe(setup_, layout_, 1);
  }
  engine::CopyBatcher& batcher() override { return fetcher_ ? fetcher_->batcher() : unpacker_->batcher(); }
  [[nodiscard]] bool awaits_copies() const override { return !room_ || fetcher_; }
  Placement& placement() override { return fetcher_ ? fetcher_->placement() : unpacker_->placement(); }

  [[nodiscard]] std::uint32_t free_entries() const override {
    return static_cast<std::uint32_t>(fetcher_ ? kMaxCredit : credit_for(layout_));
  }

  void configure(ReceiverConfig& config) const override {
    config.layout = layout_;
    config.ring_entries = free_entries();
    config.own_lane = config.attaches = true;
  }

  bool tell(ConstBytes message) override { return messages_->send(message); }

  bool feed_back(std::uint32_t port, ConstBytes message) override {
    if (!packets_) {
      packets_ = std::make_unique<FramedConnection>(
          for_packets(poller_, kPacketsTag, setup_),
          connect_for(Purpose::packets, setup_,
                      messages_->remote().with_port(static_cast<std::uint16_t>(port))));
    }
    return packets_->send(message);
  }

  bool poll(Receiver& receiver, Time now) override {
    receiver.session().on_connect();
    room_ = fetcher_ || unpacker_->has_room();
    if (packets_) packets_->pause(!room_ || !packets_->fault().empty());
    if (uplink_) uplink_->connection().pause(!room_);
    for (const std::uint64_t tag : poller_.ready()) {
      if (tag == kMessagesTag) {
        messages_->flush();
        while (const std::optional<ConstBytes> message = messages_->receive())
          receiver.on_message(*message, now);
      } else if (tag >= kForwarderTag) {
        forwarder_->on_ready(tag);
      } else if (room_ && tag == kPacketsTag) {
        take_packets(*packets_, *packets_, receiver, now);
      } else if (room_) {
        take_packets(*uplink_, uplink_->connection(), receiver, now);
      }
    }
    if (receiver.session().in_tree() && receiver.session().start()) tend_tree(receiver);
    if (fetcher_) fetcher_->advance(*reader_, receiver, now);
    if (packets_ && packets_->ending().cut_off) sockets::report_hangup(*packets_, receiver);
    // What a publisher sent before it went away is still worth having, unless it has yet to be READ.
    const bool hung_up = !messages_->fault().empty();
    messages_->pause(hung_up);
    if (hung_up && (fetcher_ || !packets_ || !packets_->fault().empty()) &&
        has_settled(uplink_ != nullptr, now))
      sockets::report_hangup(*messages_, receiver);
    return false;
  }

  Time flush(Time now) override { return settled_by_ > now ? settled_by_ : kNever; }
  bool may_leave(Time now) override { return has_settled(false, now); }
  [[nodiscard]] bool flushed() const override { return messages_->backlog() == 0; }

  void close() override {
    uplink_.reset();
    forwarder_.reset();
    // To disconnect after the network has failed would tell the publisher that this end has died.
    if (messages_->ending().cut_off || (packets_ && packets_->ending().cut_off)) return;
    messages_.reset();
    packets_.reset();
  }

 private:
  template <class Source>
  void take_packets(Source& source, FramedConnection& connection, Receiver& receiver, Time now) {
    connection.flush();
    while (const std::optional<ConstBytes> packet = source.receive()) {
      if (!connection.intact()) {
        receiver.on_damaged(*packet);
        continue;
      }
      if (forwarder_ && !alone_) forwarder_->keep(*packet);
      fetcher_ ? fetcher_->land(*packet, receiver, now) : unpacker_->land(*packet, receiver, now);
    }
    if (uplink_) room_ = unpacker_->has_room();  // The other connection may have a burst too.
  }

  // Whether the packets in the tree have passed this subscriber, or have had their time.
  bool has_settled(bool more_may_come, Time now) {
    if (!more_may_come && (!forwarder_ || forwarder_->drained())) return true;
    settled_by_ = std::min(settled_by_, now + kSettleLimit);
    return now >= settled_by_;
  }

  // Whatever fails here, the publisher sends this subscriber and its children their packets itself.
  void tend_tree(Receiver& receiver) {
    Session& session = receiver.session();
    try {
      // A lead's packets are too small to be worth it.
      if (!std::exchange(in_tree_, true) && setup_.forwards && layout_.stripes == 0)
        forwarder_ =
            std::make_unique<Forwarder>(setup_, layout_, poller_, kForwarderTag, session.packet_identity());
      if (const std::optional<Parent> parent = session.take_parent()) follow(*parent, receiver);
    } catch (const Error& error) {
      engine::log_info(std::string("a subscriber cannot take its place in the tree: ") + error.what());
    }
    if (uplink_ && !uplink_->connection().fault().empty()) uplink_.reset();
    if (forwarder_) forwarder_->flush();
    TreeReport report = forwarder_ ? forwarder_->offer() : TreeReport();
    report.attached = uplink_ ? uplink_->attached() : 0;
    session.report_place(report);
  }

  // A loopback address on another host would lead to some service of this one.
  void follow(const Parent& parent, Receiver& receiver) {
    uplink_.reset();
    alone_ = parent.alone != 0;
    if (parent.port == 0 ||
        engine::Address(parent.host, 0).is_loopback() != messages_->remote().is_loopback())
      return;
    uplink_ = std::make_unique<Uplink>(setup_, poller_, kUplinkTag, parent,
                                       receiver.session().packet_identity(), receiver.next_packet());
  }

  LinkSetup setup_;
  Layout layout_;
  std::unique_ptr<rdma::Fetcher> fetcher_;  // There is this or the next.
  std::unique_ptr<sockets::Unpacker> unpacker_;
  engine::verbs::RcCaller* reader_ = nullptr;  // Under `messages_`, for the fetcher.
  engine::Poller poller_;
  std::unique_ptr<FramedConnection> messages_;
  std::unique_ptr<FramedConnection> packets_;
  std::unique_ptr<Uplink> uplink_;
  std::unique_ptr<Forwarder> forwarder_;
  bool in_tree_ = false;
  bool alone_ = false;
  Time settled_by_ = kNever;
  bool room_ = true;  // For more packets, when last asked.
};

}  // namespace

std::unique_ptr<ReceiveLink> open_receive_link(const LinkSetup& setup, const Endpoint& publisher) {
  return std::make_unique<TcpReceiveLink>(setup, publisher);
}

}  // namespace framecast::mcast::tcp
