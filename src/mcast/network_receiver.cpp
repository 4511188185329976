#include "engine/shown.hpp"
#include "engine/spsc_queue.hpp"
#include "mcast/delivery/freshness.hpp"
#include "mcast/intake.hpp"
#include "mcast/stripes/receivers.hpp"

namespace framecast::mcast {
namespace {

// A lossy receiver runs at least every kTick. If it has not for kPause, the process was stopped, and all that
// waits in its slots and its sockets may be stale.
constexpr Duration kTick = std::chrono::milliseconds(100);
constexpr Duration kPause = std::chrono::milliseconds(300);
constexpr std::size_t kRememberedLosses = 256;
constexpr std::size_t kFetchAhead = 3;

/// Keeps the frames that have landed until the subscriber takes them, and drops those that grow stale. Where
/// none can, frames go to the subscriber and come back without its lock.
class NetworkReceiver final : public TransportReceiver {
 public:
  NetworkReceiver(std::unique_ptr<ReceiveLink> link, ReceiverConfig config,
                  std::unique_ptr<StripeReceivers> stripes)
      : intake_(std::move(link), std::move(config)),
        stripes_(std::move(stripes)),
        path_(link_.path()),
        interest_(receiver_.session().interest()),
        ready_(interest_.slots),
        returned_(2 * interest_.slots),
        skips_(interest_.skips()) {}

  [[nodiscard]] Path path() const override { return path_; }
  [[nodiscard]] int fd() const override { return intake_.fd(); }
  [[nodiscard]] bool has_news() const override {
    const Session& state = intake_.receiver().session();
    return lossy() || untold_ || intake_.landed() || intake_.settled_below() != settled_lane_sequence_ ||
           state.state() != Session::State::running || state.end() || state.messages() != messages_ ||
           state.complains();
  }
  Session& session() override { return receiver_.session(); }
  [[nodiscard]] bool closed() const override { return intake_.closed() && stripes_quiet(); }
  [[nodiscard]] bool owes_credit() const override {
    return (rationed_ && ready_.size() <= ready_count_ / 2) || (ready_.empty() && !returned_.all_taken());
  }
  [[nodiscard]] std::uint64_t known_below() const override { return receiver_.known_below(); }
  [[nodiscard]] ReceiverCounters counters() const override {
    ReceiverCounters sum;
    shown_.add_to(sum);
    return sum;
  }

  Time run(Time now) override {
    if (!lossy()) take_returns();
    intake_.receive(now);
    if (stripes_) stripes_->tend(receiver_, placement_, now);
    intake_.collect();
    const std::size_t waiting = (lossy() ? ready_count_ : ready_.size()) + intake_.landing();
    placement_.set_waiting(waiting);
    receiver_.set_room(room(waiting));
    // While room is short, each `take` must know what the publisher was told of it, which needs the lock.
    const bool lockless = !lossy() && !rationed_ && !short_of_room(waiting);
    const std::uint64_t awaited = receiver_.next_lane_sequence();
    const Time deadline = intake_.respond(now);
    if (stripes_ && session().state() == Session::State::closed) stripes_->stop();
    if (lockless && pass_on(now)) {
      __sync_synchronize();  // The subscriber says that it has run dry, and then looks again.
      untold_ = untold_ || dry_;
    }
    // Handing a frame over may push an older one out, and its slot is credit to be sent.
    if (lossy() && intake_.landed()) return now;
    // Frames that waited behind one that it has given up can now go to the stripes.
    if (stripes_ && receiver_.next_lane_sequence() != awaited) return now;
    return std::min(deadline, lossy() && intake_.on_network() ? now + kTick : kNever);
  }

  void abandon() override {
    if (stripes_) stripes_->stop();
    intake_.abandon();
  }

  bool exchange(Time now) override {
    Session& session = receiver_.session();
    if (lossy() && session.start() && now - ran_at_ > kPause) {
      session.sync();
      withheld_ = true;
    }
    ran_at_ = now;
    bool news = pass_on(now);
    news = std::exchange(untold_, false) || news;
    if (withheld_ && !session.syncing()) {
      withheld_ = false;
      receiver_.excuse_losses();
      news = true;
    }
    if (const std::optional<End>& end = session.end();
        end && (closed() || settled_lane_sequence_ >= end->lane_sequence)) {
      note_losses(end->lane_sequence, end->sequence);
    }
    running_ = intake_.on_network();
    floor_ = session.floor();
    messages_ = session.messages();
    usable_slots_ = std::min(interest_.slots, session.welcome().slots);
    if (lossy()) prune(now);
    tend_placement();
    returned_.commit();
    take_returns();
    if (news) dry_ = false;
    return news;
  }

  std::optional<Arrival> take() override {
    if (lossy()) {
      const Time now = link_.time();
      if (running_ && (withheld_ || now - ran_at_ > kPause)) return std::nullopt;
      prune(now);
    }
    if (ready_.empty() && !dry_) {
      dry_ = true;
      __sync_synchronize();
    }
    if (ready_.empty()) return std::nullopt;
    held_.store(held_ + 1, std::memory_order_relaxed);
    if (const Ready* later = ready_.peek(kFetchAhead)) engine::prefetch(later->arrival.info);
    return ready_.pop().arrival;
  }

  // While more frames wait, slots go back a quarter at a time. A publisher that lacks credit meanwhile sends
  // a heartbeat, and that gets it the rest.
  bool give_back(const Return& frame) override {
    if (!frame.kept) held_.store(held_ - 1, std::memory_order_relaxed);
    returned_.stage() = frame;
    const bool urgent = frame.verdict || ready_.empty();
    // Each commit takes two cache lines from the other thread.
    if (!urgent && 64 * returned_.uncommitted() < usable_slots_) return false;
    returned_.commit();
    return urgent || 4 * returned_.size() >= usable_slots_;
  }

  [[nodiscard]] std::uint64_t lane_sequence() const override {
    const std::uint64_t settled = settled_lane_sequence_;  // First, as the frames below it come before it.
    return ready_.empty() ? settled : ready_.front().lane_sequence;
  }
  [[nodiscard]] bool empty() const override { return ready_.empty(); }
  [[nodiscard]] std::uint64_t backlog() const override { return ready_.size(); }

  std::optional<Missed> next_loss(std::uint64_t sequence) override {
    while (!losses_.empty() && losses_.front().first + losses_.front().count <= sequence) losses_.pop();
    return losses_.empty() ? std::nullopt : std::optional(losses_.front());
  }

 private:
  struct Ready {
    Arrival arrival;
    std::uint64_t lane_sequence;
    Time since;
  };

  [[nodiscard]] bool lossy() const { return skips_; }

  [[nodiscard]] bool stripes_quiet() const { return !stripes_ || stripes_->quiet(); }

  // The counters go first, so that whoever takes the last frame sees them whole. Returns whether `take` may
  // have news.
  bool pass_on(Time now) {
    ReceiverCounters sum = receiver_.counters();
    if (stripes_) stripes_->add_to(sum);
    shown_.store(sum);
    bool news = false;
    while (intake_.landed()) news = accept(intake_.pop(), now) || news;
    if (news) ready_.commit();
    const std::uint64_t settled = intake_.settled_below();
    if (settled == settled_lane_sequence_) return news;
    settled_lane_sequence_ = settled;
    return true;
  }

  void tend_placement() {
    placement_.set_waiting(ready_.size() + intake_.landing());
    while (lossy() && ready_.size() > 1 && placement_.crowds()) {
      returned_.push({ready_.pop().arrival.id});
      placement_.set_waiting(ready_.size() + intake_.landing());
    }
    ready_count_ = ready_.size();
    rationed_ = short_of_room(ready_count_);
    if (intake_.quiet() && stripes_quiet()) placement_.quiesce();
  }

  [[nodiscard]] bool short_of_room(std::size_t waiting) const {
    return intake_.on_network() && room(waiting) + waiting + held_ < interest_.slots;
  }

  // A subscriber that skips frames makes room by that. A guest cannot slow its publisher, so it takes all
  // that it can.
  [[nodiscard]] std::uint32_t room(std::size_t waiting) const {
    if (skips_) return Status::kAnyRoom;
    if (interest_.role == Role::guest) return placement_.crowds() ? 0 : Status::kAnyRoom;
    const std::size_t lead = placement_.lead();
    return static_cast<std::uint32_t>(
        std::min<std::size_t>(placement_.room(), lead - std::min(lead, waiting + held_)));
  }

  bool accept(Reassembly::Settled frame, Time now) {
    if (!frame.whole) {
      release(frame.slot);
      return false;
    }
    const FrameRecord& record = receiver_.record(frame.slot);
    note_losses(record.lane_sequence, record.info.sequence);
    expected_ = {record.lane_sequence + 1, 0, record.info.sequence + 1};
    placement_.on_frame(record.info);
    const std::byte* lent = link_.lent(frame.slot);
    ready_.stage() = {
        {frame.slot, lent != nullptr ? lent : placement_.place(frame.slot, record.info), &record.info},
        record.lane_sequence,
        now};
    return true;
  }

  // A lane sequence number that never arrived was sent and lost, unless it was already too old after a pause.
  void note_losses(std::uint64_t lane_sequence, std::uint64_t sequence) {
    if (interest_.delivery != Delivery::best_effort || !lossy()) return;
    const Start expected = expected_.value_or(receiver_.session().start().value_or(Start()));
    const std::uint64_t first = std::max(expected.sequence, receiver_.session().floor());
    expected_ = {lane_sequence, 0, sequence};
    if (lane_sequence <= expected.lane_sequence || sequence <= first || withheld_) return;
    if (losses_.full()) losses_.pop();
    losses_.push({first, sequence - first, Missed::Cause::network});
  }

  // A quarter of the slots stays free for frames on their way.
  void prune(Time now) {
    const std::size_t most = interest_.slots - std::max(interest_.slots / 4, 1U);
    while (!ready_.empty()) {
      const Ready& oldest = ready_.front();
      const bool newest = ready_.size() == 1;
      if (oldest.arrival.info->sequence >= floor_ && (newest || ready_.size() + held_ <= most) &&
          !Freshness::of(interest_).stale(now - oldest.since, newest))
        return;
      returned_.push({ready_.pop().arrival.id});
    }
  }

  void take_returns() {
    while (!returned_.empty()) {
      const auto [slot, verdict, kept] = returned_.pop();
      if (verdict && intake_.on_network())
        receiver_.session().report(
            {receiver_.record(slot).info.sequence, static_cast<std::uint8_t>(*verdict)});
      if (!kept) release(slot);
    }
  }

  void release(SlotId slot) {
    link_.release(slot);
    placement_.release(slot);
    receiver_.release(slot);
  }

  Intake intake_;
  std::unique_ptr<StripeReceivers> stripes_;  // If it is a lead. They go first, as they write its blocks.
  ReceiveLink& link_ = intake_.link();
  Receiver& receiver_ = intake_.receiver();
  Placement& placement_ = link_.placement();
  Path path_;
  const Interest& interest_;
  std::uint64_t messages_ = 0;  // At the last exchange.
  std::optional<Start> expected_;
  bool untold_ = false;  // A subscriber that had run dry has news.

  // From the thread that runs it to any that has the subscriber's lock.
  engine::SpscQueue<Ready> ready_;
  std::atomic<std::uint64_t> settled_lane_sequence_ = 0;
  engine::Shown<ReceiverCounters> shown_;

  // The other way.
  engine::SpscQueue<Return> returned_;
  std::atomic<std::size_t> held_ = 0;
  alignas(64) std::atomic<bool> dry_ =
      true;  // It has found no frame, and may not ask again until it is told of one.

  alignas(64) const bool skips_;

  // Under the subscriber's lock.
  std::size_t ready_count_ = 0;  // At the last exchange. Only that writes it and the next.
  bool rationed_ = false;
  engine::Fifo<Missed> losses_{kRememberedLosses};
  std::uint32_t usable_slots_ = 0;
  std::uint64_t floor_ = 0;
  Time ran_at_ = link_.time();
  bool withheld_ = false;
  bool running_ = true;
};

}  // namespace

std::unique_ptr<TransportReceiver> make_receiver(std::unique_ptr<ReceiveLink> link, ReceiverConfig config) {
  return make_lead_receiver(std::move(link), std::move(config), nullptr);
}

std::unique_ptr<TransportReceiver> make_lead_receiver(std::unique_ptr<ReceiveLink> link,
                                                      ReceiverConfig config,
                                                      std::unique_ptr<StripeReceivers> stripes) {
  return std::make_unique<NetworkReceiver>(std::move(link), std::move(config), std::move(stripes));
}

}  // namespace framecast::mcast
