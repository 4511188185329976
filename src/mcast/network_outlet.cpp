#include "engine/backoff.hpp"
#include "engine/host.hpp"
#include "mcast/outlet.hpp"

namespace framecast::mcast {
namespace {

SenderConfig configured(const RosterConfig& roster, const SendLink& link) {
  SenderConfig config{roster};
  config.first_packet = static_cast<std::uint32_t>(engine::random_id());
  link.configure(config);
  return config;
}

class NetworkOutlet final : public Outlet {
 public:
  NetworkOutlet(std::unique_ptr<SendLink> link, const RosterConfig& config, Dispatcher& dispatcher)
      : link_(std::move(link)), sender_(configured(config, *link_), dispatcher, *link_) {}

  [[nodiscard]] int fd() const override { return link_->fd(); }
  [[nodiscard]] Path path() const override { return link_->path(); }
  [[nodiscard]] Endpoint endpoint() const override { return link_->endpoint(); }
  [[nodiscard]] SenderCounters counters() const override { return sender_.counters(); }
  [[nodiscard]] bool wants_turns() const override { return !sender_.idle(); }
  [[nodiscard]] bool done() const override { return sender_.done(); }
  Roster& roster() override { return sender_.roster(); }

  Time receive(Time now) override { return link_->poll(sender_, now) ? now : kNever; }
  Time exchange(Time now) override { return sender_.exchange(link_->queue().finished(), now); }

  void move_to(const engine::Interface& interface) override { link_->move_to(interface); }
  void call(const CallBack& request, Time now) override { link_->call(request, sender_, now); }

  Time send(Time now) override {
    SendQueue& queue = link_->queue();
    const bool moved = queue.refill(sender_, now);
    const Time link = link_->flush(sender_, now);
    const Time staging = staging_.next(now, queue.staging(), moved);
    return moved ? now : std::min({link, staging, queue.has_room() ? sender_.fill_due() : kNever});
  }

 private:
  std::unique_ptr<SendLink> link_;
  Sender sender_;
  engine::Backoff staging_;
};

}  // namespace

std::unique_ptr<Outlet> make_outlet(std::unique_ptr<SendLink> link, const RosterConfig& config,
                                    Dispatcher& dispatcher) {
  return std::make_unique<NetworkOutlet>(std::move(link), config, dispatcher);
}

}  // namespace framecast::mcast
