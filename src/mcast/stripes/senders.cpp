#include "mcast/stripes/senders.hpp"

#include "engine/fail.hpp"
#include "engine/host.hpp"

namespace framecast::mcast {
namespace {

// Under load, the lead has news for a stripe sooner than a sleeping thread could be woken for it.
constexpr Duration kAlert = std::chrono::microseconds(50);

}  // namespace

/// One stripe's sender, and what its thread and the lead's tell each other.
class StripeSenders::One final : public engine::Task {
 public:
  enum class State : std::uint8_t { idle, asked, open, refused, failed };

  One(StripeSenders& owner, Stripe stripe) : owner_(owner), stripe_(stripe) {}

  std::atomic<bool> outdated = false;
  std::atomic<State> state = State::idle;
  std::uint16_t port = 0;  ///< These two hold once the state says so.
  std::exception_ptr error;
  engine::Shown<SenderCounters> counters;

 private:
  Time run(Time now) noexcept override try {
    if (outdated && outdated.exchange(false) && sender_) drop();
    if (state == State::asked) open();
    if (!sender_) return kNever;
    Time deadline = sender_->receive(now);
    deadline = std::min(deadline, sender_->exchange(now));
    deadline = std::min(deadline, sender_->send(now));
    sender_->membership().take_departures();  // The lead reports them.
    SenderCounters sum = sender_->counters();
    earlier_.add_to(sum);
    counters.store(sum);
    if (deadline <= now) stay_alert(Clock::now() + kAlert);
    return deadline;
  } catch (const std::exception&) {
    error = std::current_exception();
    state = sender_ ? State::failed : State::refused;
    sender_.reset();
    owner_.wake_lead();
    return kNever;
  }

  void watch(std::vector<pollfd>& descriptors) const override {
    if (sender_) descriptors.push_back({sender_->fd(), POLLIN, 0});
  }

  void open() {
    SenderConfig config{owner_.config_};
    config.hub = &owner_;
    config.stripe = stripe_;
    roll_ = std::make_unique<Dispatcher>(Dispatcher::Config{.slots = 1, .stall_limit = Duration::max()});
    sender_ = make_sender(owner_.opener_(stripe_), config, *roll_);
    port = sender_->endpoint().address.port;
    state = State::open;
    owner_.wake_lead();
  }

  void drop() {
    SenderCounters sum;
    counters.add_to(sum);
    earlier_.store(sum);
    sender_->replace_link(nullptr);  // Its sends must end before the lead may free their slots.
    sender_.reset();
    state = State::idle;
    owner_.wake_lead();
  }

  StripeSenders& owner_;
  const Stripe stripe_;
  std::unique_ptr<Dispatcher> roll_;  // It has subscribers, and never a frame.
  std::unique_ptr<TransportSender> sender_;
  engine::Shown<SenderCounters> earlier_;  // Of the links that it has dropped.
};

StripeSenders::StripeSenders(Stripe any, const MembershipConfig& config, Opener opener,
                             std::unique_ptr<StripeScheduler> scheduler)
    : any_(any), config_(config), opener_(std::move(opener)), scheduler_(std::move(scheduler)) {}

StripeSenders::~StripeSenders() {
  for (std::size_t number = 0; number < stripes_.size(); ++number)
    scheduler_->remove(number, *stripes_[number]);
}

// Those that could not open try again for the next subscriber. Whatever they lack, the stream goes on.
std::optional<StripePorts> StripeSenders::ports() try {
  if (!engine::has_spare_descriptors(kDescriptorsPerStripe * any_.count))
    engine::fail(ErrorCode::exhausted, "it has too few descriptors left");
  stripes_.reserve(any_.count);
  for (auto number = static_cast<std::uint32_t>(stripes_.size()); number < any_.count; ++number) {
    auto stripe = std::make_unique<One>(*this, any_.sibling(number));
    scheduler_->add(number, *stripe);
    stripes_.push_back(std::move(stripe));
  }
  StripePorts open;
  std::exception_ptr refusal;
  bool opening = false;
  for (std::size_t number = 0; number < any_.count; ++number) {
    One& stripe = *stripes_[number];
    const One::State state = stripe.state;
    if (state == One::State::open) open.ports.at(open.count++) = stripe.port;
    if (state == One::State::refused) refusal = stripe.error;
    opening = opening || state == One::State::idle || state == One::State::asked;
    if (state != One::State::idle) continue;
    stripe.state = One::State::asked;
    scheduler_->wake(number, stripe);
  }
  if (!refusal || opening) return open.count == any_.count ? std::optional(open) : std::nullopt;
  for (const std::unique_ptr<One>& stripe : stripes_) {
    if (stripe->state == One::State::refused) stripe->state = One::State::idle;
  }
  std::rethrow_exception(refusal);
} catch (const std::exception& error) {
  engine::fail(ErrorCode::exhausted, "the publisher cannot open its stripes: {}", error.what());
}

void StripeSenders::wake_stripes() {
  for (std::size_t number = 0; number < stripes_.size(); ++number)
    scheduler_->wake(number, *stripes_[number]);
}

void StripeSenders::check() const {
  for (const std::unique_ptr<One>& stripe : stripes_) {
    if (stripe->state == One::State::failed) std::rethrow_exception(stripe->error);
  }
}

void StripeSenders::add_to(SenderCounters& counters) const {
  for (const std::unique_ptr<One>& stripe : stripes_) stripe->counters.add_to(counters);
}

void StripeSenders::drop_link(std::uint32_t stripe) {
  if (stripe >= stripes_.size()) return;
  stripes_[stripe]->outdated = true;
  scheduler_->wake(stripe, *stripes_[stripe]);
}

}  // namespace framecast::mcast
