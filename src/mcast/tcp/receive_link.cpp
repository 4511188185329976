#include "mcast/rdma/fetcher.hpp"
#include "mcast/sockets/unpacker.hpp"
#include "mcast/tcp/tcp.hpp"

namespace framecast::mcast::tcp {
namespace {

using engine::FramedConnection;

constexpr std::size_t kCreditBytes = 4U << 20U;
constexpr std::size_t kMaxCredit = 4096;
static_assert((FramedConnection::kBurst + 1) * kMaxPacketBytes <= Stager::kBurstBytes);

enum Tag : std::uint8_t { kMessagesTag, kPacketsTag };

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
    return static_cast<std::uint32_t>(fetcher_ ? kMaxCredit
                                               : std::min(kCreditBytes / layout_.packet_bytes(), kMaxCredit));
  }

  void configure(ReceiverConfig& config) const override {
    config.layout = layout_;
    config.ring_entries = free_entries();
    config.own_lane = config.attaches = true;
  }

  bool tell(ConstBytes message) override { return messages_->send(message); }
  bool read(const Fetch& /*fetch*/) override { return false; }

  bool feed_back(std::uint32_t port, ConstBytes message) override {
    if (!packets_) {
      packets_ = std::make_unique<FramedConnection>(
          FramedConnection::Setup{.poller = poller_,
                                  .tag = kPacketsTag,
                                  .largest_input = kMaxPacketBytes,
                                  .passes_damaged = true,
                                  .sealing = subscribers_terms(setup_.keys)},
          connect_for(Purpose::packets, setup_,
                      messages_->remote().with_port(static_cast<std::uint16_t>(port))));
    }
    return packets_->send(message);
  }

  bool poll(Receiver& receiver, Time now) override {
    receiver.session().on_connect();
    room_ = fetcher_ || unpacker_->has_room();
    if (packets_) packets_->pause(!room_ || !packets_->fault().empty());
    for (const std::uint64_t tag : poller_.ready()) {
      if (tag == kMessagesTag) {
        messages_->flush();
        while (const std::optional<ConstBytes> message = messages_->receive())
          receiver.on_message(*message, now);
      } else if (room_) {
        packets_->flush();
        while (const std::optional<ConstBytes> packet = packets_->receive()) land(*packet, receiver, now);
      }
    }
    if (fetcher_) fetcher_->advance(*reader_, receiver, now);
    if (packets_ && packets_->ending().cut_off) sockets::report_hangup(*packets_, receiver);
    // What a publisher sent before it went away is still worth having, unless it has yet to be READ.
    const bool hung_up = !messages_->fault().empty();
    messages_->pause(hung_up);
    if (hung_up && (fetcher_ || !packets_ || !packets_->fault().empty()))
      sockets::report_hangup(*messages_, receiver);
    return false;
  }

  [[nodiscard]] bool flushed() const override { return messages_->backlog() == 0; }

  void close() override {
    // To disconnect after the network has failed would tell the publisher that this end has died.
    if (messages_->ending().cut_off || (packets_ && packets_->ending().cut_off)) return;
    messages_.reset();
    packets_.reset();
  }

 private:
  void land(ConstBytes packet, Receiver& receiver, Time now) {
    if (!packets_->intact()) return receiver.on_damaged(packet);
    fetcher_ ? fetcher_->land(packet, receiver, now) : unpacker_->land(packet, receiver, now);
  }

  LinkSetup setup_;
  Layout layout_;
  std::unique_ptr<rdma::Fetcher> fetcher_;  // There is this or the next.
  std::unique_ptr<sockets::Unpacker> unpacker_;
  engine::verbs::RcCaller* reader_ = nullptr;  // Under `messages_`, for the fetcher.
  engine::Poller poller_;
  std::unique_ptr<FramedConnection> messages_;
  std::unique_ptr<FramedConnection> packets_;
  bool room_ = true;  // For more packets, when last asked.
};

}  // namespace

std::unique_ptr<ReceiveLink> open_receive_link(const LinkSetup& setup, const Endpoint& publisher) {
  return std::make_unique<TcpReceiveLink>(setup, publisher);
}

}  // namespace framecast::mcast::tcp
