#include <thread>

#include "engine/backoff.hpp"
#include "engine/log.hpp"
#include "engine/loop.hpp"
#include "framecast/core/error.hpp"
#include "mcast/delivery/freshness.hpp"
#include "mcast/transport_receiver.hpp"

namespace framecast::mcast {
namespace {

// A lossy receiver runs at least every kTick. If it has not for kPause, the process was stopped, and all that
// waits in its slots and its sockets may be stale.
constexpr Duration kTick = std::chrono::milliseconds(100);
constexpr Duration kPause = std::chrono::milliseconds(300);
constexpr std::size_t kRememberedLosses = 256;

ReceiverConfig configured(ReceiverConfig config, const ReceiveLink& link) {
  link.configure(config);
  return config;
}

class NetworkReceiver final : public TransportReceiver {
 public:
  NetworkReceiver(std::unique_ptr<ReceiveLink> link, ReceiverConfig config)
      : link_(std::move(link)),
        path_(link_->path()),
        placement_(link_->placement()),
        receiver_(configured(std::move(config), *link_), *link_, link_->time()),
        interest_(receiver_.session().interest()),
        skips_(interest_.skips()),
        landing_(interest_.slots),
        ready_(interest_.slots),
        returned_(2 * interest_.slots) {}
  ~NetworkReceiver() override { link_.reset(); }  // Until then, shared sockets may call the receiver.

  [[nodiscard]] Path path() const override { return path_; }
  [[nodiscard]] int fd() const override { return on_network_ ? link_->fd() : -1; }
  Session& session() override { return receiver_.session(); }
  [[nodiscard]] bool closed() const override {
    return !on_network_ && landing_.empty() && (abandoned_ || !copying());
  }
  [[nodiscard]] bool rationed() const override { return rationed_; }
  [[nodiscard]] std::uint64_t known_below() const override { return receiver_.known_below(); }
  [[nodiscard]] ReceiverCounters counters() const override { return receiver_.counters(); }

  Time run(Time now) override {
    engine::CopyBatcher& batcher = link_->batcher();
    const bool placed = batcher.poll();
    const Time deadline = on_network_ ? converse(now) : kNever;
    // Handing a frame over may push an older one out, and its slot is credit to be sent.
    if (lossy() && !landing_.empty() && batcher.reached(landing_.front().placed_at)) return now;
    // The batcher may be busy with other connections' copies alone.
    const bool waits = !landing_.empty() || (on_network_ ? link_->awaits_copies() : copying());
    return std::min({deadline, placing_.next(now, waits && batcher.busy(), placed),
                     lossy() && on_network_ ? now + kTick : kNever});
  }

  void abandon() override {
    leave_network();
    landing_.clear();
    abandoned_ = true;
    // Other connections keep the batcher going, after this one's slots have been freed.
    try {
      for (engine::CopyBatcher& batcher = link_->batcher(); copying(); batcher.poll()) batcher.flush();
    } catch (const Error& error) {
      engine::log_info(error.what());  // The GPU has failed, and copies nothing more.
    }
  }

  bool exchange(Time now) override {
    Session& session = receiver_.session();
    if (lossy() && session.start() && now - ran_at_ > kPause) {
      session.sync();
      withheld_ = true;
    }
    ran_at_ = now;
    bool news = false;
    while (!landing_.empty() && link_->batcher().reached(landing_.front().placed_at)) {
      news = accept(landing_.pop().frame, now) || news;
    }
    const std::uint64_t settled = landing_.empty()
                                      ? receiver_.next_lane_sequence()
                                      : receiver_.record(landing_.front().frame.slot).lane_sequence;
    news = std::exchange(settled_lane_sequence_, settled) != settled || news;
    if (withheld_ && !session.syncing()) {
      withheld_ = false;
      receiver_.excuse_losses();
      news = true;
    }
    if (const std::optional<End>& end = session.end(); end && (closed() || settled >= end->lane_sequence)) {
      note_losses(end->lane_sequence, end->sequence);
    }
    running_ = on_network_;
    floor_ = session.floor();
    if (lossy()) prune(now);
    tend_placement();
    take_returns();
    return news;
  }

  std::optional<Arrival> take() override {
    if (lossy()) {
      const Time now = link_->time();
      if (running_ && (withheld_ || now - ran_at_ > kPause)) return std::nullopt;
      prune(now);
    }
    if (ready_.empty()) return std::nullopt;
    ++held_;
    return ready_.pop().arrival;
  }

  bool give_back(const Return& frame) override {
    held_ -= frame.kept ? 0 : 1;
    returned_.push(frame);
    return true;
  }

  [[nodiscard]] std::uint64_t lane_sequence() const override {
    return ready_.empty() ? settled_lane_sequence_ : ready_[0].lane_sequence;
  }
  [[nodiscard]] bool empty() const override { return ready_.empty(); }
  [[nodiscard]] std::uint64_t backlog() const override { return ready_.size(); }

  std::optional<Missed> next_loss(std::uint64_t sequence) override {
    while (!losses_.empty() && losses_.front().first + losses_.front().count <= sequence) losses_.pop();
    return losses_.empty() ? std::nullopt : std::optional(losses_.front());
  }

 private:
  struct Placing {
    Reassembly::Settled frame;
    engine::CopyBatcher::Ticket placed_at;
  };
  struct Ready {
    Arrival arrival;
    std::uint64_t lane_sequence;
    Time since;
  };

  [[nodiscard]] bool lossy() const { return skips_; }

  Time converse(Time now) {
    engine::CopyBatcher& batcher = link_->batcher();
    const ReceiverCounters before = receiver_.counters();
    const bool more_input = link_->poll(receiver_, now);
    const bool heard = receiver_.counters().fragments != before.fragments;
    if (before.damaged == 0 && receiver_.counters().damaged > 0) {
      engine::log_warning("damaged packets arrive on " + path_.interface +
                          ", and count as rejected; check the cards, cables and switches on the way");
    }
    if (heard) spin_until_ = link_->time() + link_->spin_time();
    collect(batcher);
    placement_.set_waiting(ready_count_ + landing_.size());
    receiver_.set_room(room());
    Time deadline = receiver_.advance(now, link_->free_entries());
    deadline = std::min(deadline, link_->flush(now));
    collect(batcher);

    if (receiver_.session().state() == Session::State::closed) {
      linger_until_ = std::min(linger_until_, now + kLinger);
      if ((receiver_.session().said_all() && link_->flushed()) || now >= linger_until_) {
        leave_network();
        batcher.flush();
        return kNever;
      }
    }
    const bool spinning = now < spin_until_;
    if (spinning && !heard && !engine::Loop::driving()) std::this_thread::yield();
    return more_input || spinning ? now : std::min(deadline, linger_until_);
  }

  // Even a frame that was given up waits for its copies, or they could land in the slot's next frame.
  void collect(engine::CopyBatcher& batcher) {
    const std::size_t before = landing_.size();
    while (const std::optional<Reassembly::Settled> frame = receiver_.pop())
      landing_.push({*frame, batcher.ticket()});
    if (landing_.size() != before) batcher.flush();
  }

  // Its blocks go to other connections, so the copies of unfinished frames must end before it has closed.
  void leave_network() {
    if (!std::exchange(on_network_, false)) return;
    link_->close();
    last_copy_ = link_->batcher().ticket();
  }

  [[nodiscard]] bool copying() const { return !link_->batcher().reached(last_copy_); }

  void tend_placement() {
    placement_.set_waiting(ready_.size() + landing_.size());
    while (lossy() && ready_.size() > 1 && placement_.crowds()) {
      returned_.push({ready_.pop().arrival.id});
      placement_.set_waiting(ready_.size() + landing_.size());
    }
    ready_count_ = ready_.size();
    rationed_ = on_network_ && room() + ready_count_ + held_ < interest_.slots;
    if (!on_network_ && !copying()) placement_.quiesce();
  }

  // A subscriber that skips frames makes room by that. A guest cannot slow its publisher, so it takes all
  // that it can.
  [[nodiscard]] std::uint32_t room() const {
    if (skips_) return Status::kAnyRoom;
    if (interest_.role == Role::guest) return placement_.crowds() ? 0 : Status::kAnyRoom;
    return placement_.room();
  }

  bool accept(Reassembly::Settled frame, Time now) {
    if (!frame.whole) {
      returned_.push({frame.slot});
      return false;
    }
    const FrameRecord& record = receiver_.record(frame.slot);
    note_losses(record.lane_sequence, record.info.sequence);
    expected_ = {record.lane_sequence + 1, 0, record.info.sequence + 1};
    const std::byte* lent = link_->lent(frame.slot);
    ready_.push({{frame.slot, lent != nullptr ? lent : placement_.place(frame.slot), &record.info},
                 record.lane_sequence,
                 now});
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
      if (verdict && on_network_)
        receiver_.session().report(
            {receiver_.record(slot).info.sequence, static_cast<std::uint8_t>(*verdict)});
      if (kept) continue;
      link_->release(slot);
      placement_.release(slot);
      receiver_.release(slot);
    }
  }

  std::unique_ptr<ReceiveLink> link_;
  Path path_;
  Placement& placement_;
  Receiver receiver_;
  const Interest& interest_;
  bool skips_;  // Known from the start, so any thread may read it.
  engine::Fifo<Placing> landing_;
  engine::Backoff placing_;
  Time spin_until_{};
  Time linger_until_ = kNever;
  bool on_network_ = true;
  bool abandoned_ = false;
  engine::CopyBatcher::Ticket last_copy_ = 0;  // Once it has left the network.
  std::size_t ready_count_ = 0;                // At the last exchange.
  std::optional<Start> expected_;

  // Under the subscriber's lock.
  engine::Fifo<Ready> ready_;
  engine::Fifo<Return> returned_;
  engine::Fifo<Missed> losses_{kRememberedLosses};
  std::size_t held_ = 0;
  std::uint64_t settled_lane_sequence_ = 0;
  std::uint64_t floor_ = 0;
  Time ran_at_ = link_->time();
  bool withheld_ = false;
  bool running_ = true;
  bool rationed_ = false;
};

}  // namespace

std::unique_ptr<TransportReceiver> make_receiver(std::unique_ptr<ReceiveLink> link, ReceiverConfig config) {
  return std::make_unique<NetworkReceiver>(std::move(link), std::move(config));
}

}  // namespace framecast::mcast
