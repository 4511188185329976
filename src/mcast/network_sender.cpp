#include "engine/backoff.hpp"
#include "engine/host.hpp"
#include "mcast/stripes/senders.hpp"

namespace framecast::mcast {
namespace {

SenderConfig configured(SenderConfig config, const SendLink& link, StripeSenders* stripes = nullptr) {
  if (stripes != nullptr) config.hub = stripes;
  config.first_packet = static_cast<std::uint32_t>(engine::random_id());
  link.configure(config);
  return config;
}

/// The sender has no connected peer while there is no link.
class NetworkSender final : public TransportSender, SenderPort {
 public:
  NetworkSender(std::unique_ptr<SendLink> link, const SenderConfig& config, Dispatcher& dispatcher,
                std::unique_ptr<StripeSenders> stripes)
      : link_(std::move(link)),
        stripes_(std::move(stripes)),
        sender_(configured(config, *link_, stripes_.get()), dispatcher, *this) {}

  [[nodiscard]] int fd() const override { return link_ ? link_->fd() : -1; }
  [[nodiscard]] Path path() const override { return link_ ? link_->path() : Path(); }
  [[nodiscard]] Endpoint endpoint() const override { return link_ ? link_->endpoint() : Endpoint(); }
  [[nodiscard]] SenderCounters counters() const override {
    SenderCounters sum = sender_.counters();
    if (stripes_) stripes_->add_to(sum);
    return sum;
  }
  [[nodiscard]] bool wants_polls() const override { return !sender_.idle(); }
  [[nodiscard]] bool done() const override { return sender_.done(); }
  Membership& membership() override { return sender_.membership(); }

  Time receive(Time now) override { return link_ && link_->poll(sender_, now) ? now : kNever; }
  Time exchange(Time now) override {
    if (stripes_) stripes_->check();
    return sender_.exchange(link_ ? link_->queue().finished() : batches_, now);
  }

  void move_to(const engine::Interface& interface) override {
    if (link_) link_->move_to(interface);
  }

  void call(const CallBack& request, Time now) override {
    if (link_) link_->call(request, sender_, now);
  }

  void replace_link(std::unique_ptr<SendLink> link) override {
    if (link_) {
      batches_ = link_->queue().filled();
      link_.reset();  // Its queue pairs go first: only then may the sender free slots.
      sender_.on_link_closed("the publisher's card or address changed");
    }
    link_ = std::move(link);
    if (!link_) return;
    link_->queue().continue_after(batches_);
    sender_.on_link_opened(configured({}, *link_));
  }

  Time send(Time now) override {
    if (!link_)
      return sender_.idle() ? kNever : now + kIdleHeartbeat;  // Or the membership would count a pause.
    SendQueue& queue = link_->queue();
    const bool moved = queue.refill(sender_, now);
    const Time link = link_->flush(sender_, now);
    const Time staging = staging_.next(now, queue.staging(), moved);
    return moved ? now : std::min({link, staging, queue.has_room() ? sender_.fill_due() : kNever});
  }

 private:
  bool tell(PeerId peer, ConstBytes message) override { return link_->tell(peer, message); }
  void close(PeerId peer) override { link_->close(peer); }
  [[nodiscard]] std::optional<Duration> unanswered(PeerId peer) const override {
    return link_->unanswered(peer);
  }
  [[nodiscard]] std::uint32_t read_key(const std::byte* payload) const override {
    return link_->read_key(payload);
  }

  void route(PeerId peer, std::uint32_t repair_port, std::size_t bytes_in_flight) override {
    link_->route(peer, repair_port, bytes_in_flight);
  }

  void use_segments(PeerId peer, std::uint16_t probe_port) override { link_->use_segments(peer, probe_port); }

  void feed(PeerId peer, std::optional<std::uint32_t> next_packet) override {
    link_->feed(peer, next_packet);
  }
  [[nodiscard]] HostAddress host_of(PeerId peer) const override { return link_->host_of(peer); }
  [[nodiscard]] bool congested(PeerId peer) const override { return link_->congested(peer); }

  // These two are also called for a peer that has just gone.
  [[nodiscard]] Duration clear_round_trip(PeerId peer) const override {
    return link_ ? link_->clear_round_trip(peer) : Duration();
  }

  void revoke(PeerId peer, std::uint64_t lane_sequence) override {
    if (link_) link_->revoke(peer, lane_sequence);
  }

  std::unique_ptr<SendLink> link_;
  std::unique_ptr<StripeSenders> stripes_;  // If it is a lead.
  Sender sender_;
  engine::Backoff staging_;
  std::uint64_t batches_ = 0;  // Of earlier links.
};

}  // namespace

std::unique_ptr<TransportSender> make_sender(std::unique_ptr<SendLink> link, const SenderConfig& config,
                                             Dispatcher& dispatcher) {
  return make_lead_sender(std::move(link), config, dispatcher, nullptr);
}

std::unique_ptr<TransportSender> make_lead_sender(std::unique_ptr<SendLink> link, const SenderConfig& config,
                                                  Dispatcher& dispatcher,
                                                  std::unique_ptr<StripeSenders> stripes) {
  return std::make_unique<NetworkSender>(std::move(link), config, dispatcher, std::move(stripes));
}

}  // namespace framecast::mcast
