#include "pipeline/relay.hpp"

#include "control/rules.hpp"
#include "pipeline/publish/options.hpp"

namespace framecast::pipeline {

/// A publisher whose window is a feed's. A slot is the feed's until a frame lands in it, and then the
/// publisher's until it can be acquired again.
class Relay::Branch : Immovable {
 public:
  Branch(std::shared_ptr<Runtime> runtime, const std::string& stream, const PublisherOptions& options,
         std::shared_ptr<Feed> feed)
      : feed_(std::move(feed)), publisher_(std::move(runtime), stream, options, &feed_->window()) {
    publisher_.open(options);
  }

  ~Branch() { publisher_.close(); }

  [[nodiscard]] const Feed* feed() const { return feed_.get(); }
  PublisherCore& publisher() { return publisher_; }

  /// Takes every slot from the publisher, which waits for required subscribers. Returns whether it has.
  Result<> start(Timeout timeout) {
    if (reclaimer_.joinable()) return Result<>(std::monostate());
    Result<> taken = publisher_.acquire(publisher_.slots(), timeout, nullptr, [](mcast::SlotId) {});
    if (taken) reclaimer_ = std::jthread([this] { reclaim(); });
    return taken;
  }

  void publish(mcast::SlotId slot) {
    const mcast::FrameInfo& info = *feed_->held(slot).info;
    const FrameOptions options{info.bytes, info.index, std::chrono::nanoseconds(info.capture_ns),
                               info.control, info.source};
    publisher_.publish(1, [slot](std::size_t) { return slot; }, nullptr, {&options, 1});
  }

  std::optional<Event> open_run;

 private:
  void reclaim() {
    mcast::SlotId slot = 0;
    while (publisher_.acquire(1, kForever, nullptr, [&](mcast::SlotId free) { slot = free; })) {
      feed_->release(1, [slot](std::size_t) { return slot; }, nullptr, true);
    }
  }

  std::shared_ptr<Feed> feed_;
  PublisherCore publisher_;
  std::jthread reclaimer_;
};

Relay::Relay(const Client& upstream, const Client& downstream, Plan plan)
    : downstream_(Runtime::of(downstream)),
      plan_(std::move(plan)),
      input_(Runtime::of(upstream), plan_.from, plan_.input, true) {
  control::check_stream_name(plan_.from);
  control::check_stream_name(plan_.to);
  if (plan_.from == plan_.to && Runtime::of(upstream)->control().name() == downstream_->control().name()) {
    engine::fail(ErrorCode::invalid_argument,
                 "{} would be relayed into itself; give another name, or another daemon", plan_.from);
  }
  input_.open();
}

// The input goes first, so that nothing lands in a slot that a subscriber may still be reading.
Relay::~Relay() {
  input_.close();
}

// A feed that has joined again has new slots, and so needs a new publisher.
Relay::Branch& Relay::branch_for(const std::shared_ptr<Feed>& feed) {
  std::unique_ptr<Branch>& branch = branches_[feed->epoch()];
  if (branch && branch->feed() == feed.get()) return *branch;
  PublisherOptions options = describing(plan_.output, *input_.description({}));
  options.memory = plan_.input.memory;
  options.source = feed->source();
  // Told as a crash, this has subscribers wait for the new publisher, and read the old one's frames first.
  if (branch)
    std::ignore = branch->publisher().finish({"its relay had to join the input again", Clock::now()}, {});
  auto next = std::make_unique<Branch>(downstream_, plan_.to, options, feed);
  paths_ = next->publisher().paths();
  if (branch) {
    next->open_run = branch->open_run;
    if (const std::optional<Event>& run = next->open_run) next->publisher().mark(run->marker, run->source);
    finishing_.push_back(std::move(branch));
  }
  branch = std::move(next);
  return *branch;
}

Result<> Relay::step(Timeout timeout) try {
  std::erase_if(finishing_, [&](const std::unique_ptr<Branch>& branch) { return finished(*branch, {}); });
  if (!pending_) {
    Result<> got = input_.receive(1, true, timeout, [&](Delivered&& item) { pending_ = std::move(item); });
    if (!pending_) return got;
  }
  const Delivered item = *pending_;
  if (item.feed) {
    Branch& branch = branch_for(item.feed);
    Result<> ready =
        item.event ? branch.publisher().wait_for_subscribers(plan_.wait_for, timeout) : branch.start(timeout);
    if (!ready) return ready;
    if (!item.event) branch.publish(item.id);
  } else if (item.event) {
    pass_on(*item.event, item.crashed_at);
  }
  pending_.reset();
  return Result<>(std::monostate());
} catch (const Error& error) {
  if (error.code() != ErrorCode::unreachable) throw;
  return Result<>(Outcome::timed_out, error.what());  // The output's registry may come back.
}

void Relay::pass_on(const Event& event, std::optional<Time> crashed_at) {
  const auto found = branches_.find(event.epoch);
  if (found == branches_.end() || !found->second) return;  // It could not be joined.
  Branch& branch = *found->second;
  if (event.kind == Event::Kind::marker) {
    branch.publisher().mark(event.marker, event.source);
    if (event.marker.kind == Marker::Kind::run_start) branch.open_run = event;
    if (event.marker.kind == Marker::Kind::run_end) branch.open_run.reset();
  } else if (event.kind == Event::Kind::missed) {
    if (event.missed.lost()) branch.publisher().declare_dropped(event.missed.count, event.source);
  } else {
    std::ignore = branch.publisher().finish({event.message, crashed_at}, {});
    finishing_.push_back(std::move(branches_.extract(found).mapped()));
  }
}

Result<> Relay::finish(const std::string& failure, Timeout timeout) {
  input_.close();
  for (auto& [epoch, branch] : std::exchange(branches_, {})) {
    if (!branch) continue;
    std::ignore = branch->publisher().finish({failure}, {});
    finishing_.push_back(std::move(branch));
  }
  for (; !finishing_.empty(); finishing_.pop_back()) {
    if (!finished(*finishing_.back(), timeout)) return Result<>(Outcome::timed_out);
  }
  return failure_.empty() ? Result<>(std::monostate()) : Result<>(Outcome::failed, failure_);
}

bool Relay::finished(Branch& branch, Timeout timeout) {
  const Result<> result = branch.publisher().finish({}, timeout);
  if (result.outcome() == Outcome::failed && failure_.empty()) failure_ = result.message();
  return result.outcome() != Outcome::timed_out;
}

}  // namespace framecast::pipeline
