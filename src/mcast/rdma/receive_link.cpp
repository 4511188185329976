#include <bit>

#include "engine/poller.hpp"
#include "engine/verbs/connection.hpp"
#include "mcast/rdma/destination.hpp"
#include "mcast/rdma/rdma.hpp"
#include "mcast/rdma/ring.hpp"

namespace framecast::mcast::rdma {
namespace {

namespace verbs = engine::verbs;
using engine::Device;

constexpr int kReapsPerPoll = 8;
constexpr std::size_t kFetchAhead = 6;
// Receives kept out of the credit, for heartbeats, duplicates and strays.
constexpr std::uint32_t kReserve = 32;
// Soft-RoCE shares network queues of 1,000 packets, which drop where a card's link would pause.
constexpr std::uint32_t kSoftwareCredit = 512;
// The CPU and the bus gain nothing from larger batches.
constexpr std::uint32_t kHostBatch = 256;
constexpr Ring::Entry kNotLent = UINT32_MAX;

Layout layout_for(const LinkSetup& setup, const Endpoint& publisher, const verbs::Port& port) {
  if (!port.multicasts()) engine::fail(ErrorCode::unavailable, "{} cannot multicast", port.name());
  if (publisher.packet_bytes > port.mtu()) {
    // On InfiniBand, RC can still serve: its MTU is that of the path.
    engine::fail(port.is_infiniband() ? ErrorCode::unavailable : ErrorCode::conflict,
                 "the publisher's packets need an RDMA MTU of {0}, and {1} has {2}; raise the MTU of {3}, or "
                 "publish with an MTU of {2}",
                 std::bit_ceil(publisher.packet_bytes), port.name(), port.mtu(), setup.interface.name);
  }
  return setup.datagram_layout().fit(publisher.packet_bytes, kRdmaAlignment);
}

class RdmaReceiveLink final : public ReceiveLink {
 public:
  RdmaReceiveLink(const LinkSetup& setup, const Endpoint& publisher)
      : setup_(setup),
        destination_(setup),
        layout_(layout_for(setup, publisher, port_)),
        ring_(port_, setup, layout_,
              setup.in_stripes() ? setup.staging.empty() : destination_.try_direct(setup_.staging)),
        batcher_(setup.device->copy_queue(ring_.direct() ? Device::Route::within_device
                                                         : Device::Route::across_bus),
                 ring_.size()),
        batch_(std::min(ring_.size() / 4,
                        ring_.direct() && !setup.device->cpu_accessible() ? Ring::kMaxBatch : kHostBatch)),
        max_credit_(
            std::min(ring_.max_posted() - kReserve, port_.is_software() ? kSoftwareCredit : UINT32_MAX)),
        placing_(ring_.size()),
        lent_(setup.slots.count, kNotLent),
        group_(std::make_unique<verbs::Group>(
            port_, setup.group, ibv_qp_cap{1, ring_.max_posted(), 1, Ring::kParts, 0}, !setup.own_lane)) {
    if (!ring_.direct()) destination_.give_up_direct();
    ring_.replenish(*group_);
    connection_ =
        verbs::Connection::connect(port_, channel_, publisher.address,
                                   {.ticket = setup.ticket, .sealing = subscribers_terms(setup.keys)});
    poller_.add(port_.fd(), kCompletionTag);
    poller_.add(channel_.fd(), kConnectionTag);
    poller_.add(group_->fd(), kGroupTag);
  }

  [[nodiscard]] int fd() const override { return poller_.fd(); }
  engine::CopyBatcher& batcher() override { return batcher_; }
  Placement& placement() override { return destination_.placement(); }

  [[nodiscard]] Path path() const override {
    const bool all_lent = lends() && layout_.frame_bytes <= layout_.fragment_bytes;
    return describe(setup_, layout_, port_, ring_.registration(), all_lent ? 0 : 1);
  }

  void configure(ReceiverConfig& config) const override {
    config.layout = layout_;
    config.ring_entries = max_credit_;
    config.repair_port = group_->queue_pair_number();
    config.can_read =
        destination_.direct() && setup_.kept == Kept();  // A grant is for any of a frame's bytes.
  }

  [[nodiscard]] std::uint32_t free_entries() const override {
    return std::min(max_credit_, ring_.posted() - std::min(ring_.posted(), kReserve));
  }

  bool tell(ConstBytes message) override { return connection_->send(message); }
  bool feed_back(std::uint32_t /*port*/, ConstBytes message) override { return connection_->send(message); }

  bool read(const Fetch& fetch) override {
    const std::optional<ibv_sge> to =
        destination_.entry_for({placement().place(fetch.slot, *fetch.frame) + fetch.offset, fetch.bytes});
    return to && connection_->read(*to, fetch.address, fetch.key, fetch.lane_sequence);
  }

  void set_spinning(bool spinning) override { port_.set_spinning(spinning); }

  bool poll(Receiver& receiver, Time now) override {
    port_.events().read(now);
    for (const std::uint64_t tag : poller_.ready()) {
      if (tag == kCompletionTag) port_.take_notifications();
      if (tag == kConnectionTag) take_events(receiver);
      if (tag == kGroupTag) group_->check_membership();
    }
    const bool fetched = take_messages(receiver, now);
    const std::size_t packets = take_packets(receiver, now);
    // Only work that is submitted after the completions, and after this, is sure to see the card's writes.
    if (ring_.direct() && (fetched || packets > 0)) setup_.device->order_peer_writes();
    if (batcher_.gathered() >= batch_) batcher_.flush();
    while (!placing_.empty() && batcher_.reached(placing_.front().placed_at))
      ring_.free(placing_.pop().entry);
    ring_.replenish(*group_);

    // What a publisher sent before it went away is still worth having.
    if (packets == 0 && !connection_->fault().empty())
      receiver.session().on_close(connection_->fault(), hangup_of(*connection_));
    receiver.session().on_deafness(destination_.outgrown() ? kOutgrown : group_->fault());
    return packets > 0;
  }

  [[nodiscard]] const std::byte* lent(SlotId slot) const override {
    return lent_[slot] == kNotLent ? nullptr : ring_.payload(lent_[slot]);
  }

  void release(SlotId slot) override {
    if (lent_[slot] == kNotLent) return;
    ring_.free(std::exchange(lent_[slot], kNotLent));
    --lent_count_;
  }

  [[nodiscard]] bool flushed() const override {
    return connection_->flushed() || !connection_->fault().empty();
  }

  void close() override {
    for (const int channel : {port_.fd(), channel_.fd(), group_->fd()}) poller_.remove(channel);
    // A failed queue pair writes nothing more. To disconnect it would tell the publisher that this end has
    // died.
    if (!connection_->cut_off()) connection_.reset();
    group_.reset();
    ring_.deregister();
    destination_.give_up_direct();
  }

 private:
  struct Placing {
    Ring::Entry entry;
    engine::CopyBatcher::Ticket placed_at;
  };

  [[nodiscard]] bool lends() const { return ring_.direct() && !setup_.in_slots && !setup_.in_stripes(); }

  void take_events(Receiver& receiver) {
    while (const std::optional<verbs::CmEvent> event = channel_.next()) connection_->on_event(*event);
    if (connection_->established()) receiver.session().on_connect();
  }

  bool take_messages(Receiver& receiver, Time now) {
    bool fetched = false;
    while (const auto arrival = connection_->next()) {
      if (arrival->message) {
        if (!unsealer_) unsealer_ = PacketUnsealer::of(connection_->association());
        receiver.on_message(*arrival->message, now);
      } else {
        receiver.on_read(arrival->read_tag);
        fetched = true;
      }
    }
    return fetched;
  }

  std::size_t take_packets(Receiver& receiver, Time now) {
    std::size_t packets = 0;
    for (int poll = 0; poll < kReapsPerPoll; ++poll) {
      const std::span<const ibv_wc> completions = group_->poll();
      if (completions.empty()) break;
      for (std::size_t i = 0; i < completions.size() + kFetchAhead; ++i) {
        if (i < completions.size()) ring_.fetch_header(static_cast<Ring::Entry>(completions[i].wr_id));
        if (i >= kFetchAhead) land(completions[i - kFetchAhead], receiver, now);
      }
      packets += completions.size();
    }
    return packets;
  }

  // Packets that come before the welcome cannot be judged. A stray may have spilt over its entry.
  bool unseal(Bytes header, Bytes payload, Receiver& receiver) {
    if (!unsealer_) return false;
    const bool fits = payload.size() <= layout_.fragment_bytes;
    return admit(fits ? unsealer_->unseal(header, payload) : engine::Unsealed::forged, header, receiver);
  }

  void land(const ibv_wc& completion, Receiver& receiver, Time now) {
    const auto entry = static_cast<Ring::Entry>(completion.wr_id);
    const std::size_t bytes = completion.byte_len - verbs::kGrhBytes;
    const Bytes header(ring_.header(entry), std::min(bytes, layout_.header_bytes()));
    const std::size_t payload_bytes = bytes - header.size();
    ring_.consume();
    if (setup_.keys && !unseal(header, {ring_.payload(entry), payload_bytes}, receiver))
      return ring_.free(entry);

    const std::optional<Landing> landing = receiver.on_packet(header, payload_bytes, now);
    if (!landing || payload_bytes == 0) {
      ring_.free(entry);
    } else if (landing->whole_frame && lends() && lent_count_ < ring_.size() / 4) {
      lent_[landing->slot] = entry;
      ++lent_count_;
    } else {
      batcher_.add(placement().move(landing->slot, receiver.record(landing->slot).info, landing->offset,
                                    {ring_.payload(entry), payload_bytes}));
      placing_.push({entry, batcher_.ticket()});
    }
  }

  LinkSetup setup_;
  Destination destination_;
  verbs::Port& port_ = destination_.port();
  Layout layout_;
  Ring ring_;
  engine::CopyBatcher batcher_;
  std::uint32_t batch_;
  std::uint32_t max_credit_;
  engine::Fifo<Placing> placing_;
  std::vector<Ring::Entry> lent_;  // By slot.
  std::uint32_t lent_count_ = 0;
  std::unique_ptr<PacketUnsealer> unsealer_;
  engine::Poller poller_;

  // Queue pairs come last, so that they are gone before the memory they write.
  std::unique_ptr<verbs::Group> group_;
  verbs::CmChannel channel_;
  std::unique_ptr<verbs::Connection> connection_;
};

}  // namespace

std::unique_ptr<ReceiveLink> open_receive_link(const LinkSetup& setup, const Endpoint& publisher) {
  return std::make_unique<RdmaReceiveLink>(setup, publisher);
}

}  // namespace framecast::mcast::rdma
