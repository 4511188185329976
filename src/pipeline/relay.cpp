#include "pipeline/relay.hpp"

#include "control/rules.hpp"
#include "pipeline/publish/options.hpp"

namespace framecast::pipeline {

// How often a relay that waits for frames looks at what its subscribers have finished with.
constexpr Timeout kConfirmEvery = std::chrono::milliseconds(10);

Relay::Relay(const Client& upstream, const Client& downstream, Plan plan)
    : downstream_(Runtime::of(downstream)),
      plan_(std::move(plan)),
      input_(Runtime::of(upstream), plan_.from, checked(plan_.input), {.shareable = true}) {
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
  input_.close(false);
}

// A connection that has joined again has new slots, and so needs a new publisher.
Relay::Branch& Relay::branch_for(const std::shared_ptr<Connection>& connection) {
  std::unique_ptr<Branch>& branch = branches_[connection->epoch()];
  if (branch && branch->connection() == connection.get()) return *branch;
  PublisherOptions options = describing(plan_.output, connection->description());
  options.memory = plan_.input.memory;
  options.source = connection->welcome().source;
  options.live = connection->welcome().kind == mcast::SourceKind::live && connection->slots() > 1;
  options.patient = options.patient && connection->welcome().kind == mcast::SourceKind::patient;
  // Told as a crash, this has subscribers wait for the new publisher, and read the old one's frames first.
  if (branch)
    std::ignore = branch->publisher().finish({"its relay had to join the input again", Clock::now()}, {});
  auto next = std::make_unique<Branch>(downstream_, plan_.to, options, connection);
  paths_ = next->publisher().paths();
  if (branch) {
    next->open_run = branch->open_run;
    if (const std::optional<Event>& run = next->open_run) next->publisher().mark(run->marker, run->source);
    finishing_.push_back(std::move(branch));
  }
  branch = std::move(next);
  if (resting_) end(std::move(resting_), {});
  return *branch;
}

void Relay::end(std::unique_ptr<Branch> branch, const mcast::Ending& ending) {
  std::ignore = branch->publisher().finish(ending, {});
  finishing_.push_back(std::move(branch));
}

Result<> Relay::take(Timeout timeout) {
  const auto receive = [&](Timeout slice) {
    return input_.receive(1, true, slice, [&](Delivered&& item) { pending_ = std::move(item); });
  };
  const bool required = std::ranges::any_of(
      branches_, [](const auto& entry) { return entry.second && entry.second->connection()->required(); });
  if (!required) return receive(timeout);
  for (Timeout slice{};; slice = std::min(timeout, kConfirmEvery)) {
    Result<> got = receive(slice);
    timeout -= slice;
    if (got.outcome() != Outcome::timed_out || timeout <= Timeout()) return got;
    for (const auto& [epoch, branch] : branches_) {
      if (branch) branch->confirm();
    }
  }
}

Result<> Relay::step(Timeout timeout) try {
  std::erase_if(finishing_, [&](const std::unique_ptr<Branch>& branch) { return finished(*branch, {}); });
  if (!pending_) {
    Result<> got = take(timeout);
    input_ended_ = got.outcome() >= Outcome::ended;
    if (!pending_) return got;
  }
  const Delivered item = *pending_;
  if (item.connection) {
    Branch& branch = branch_for(item.connection);
    Result<> ready =
        item.event ? branch.publisher().wait_for_subscribers(plan_.wait_for, timeout) : branch.start(timeout);
    if (!ready) return ready;
    if (!item.event) branch.publish(item.id);
  } else if (item.event) {
    pass_on(*item.event, item.crashed_at == kNever ? std::nullopt : std::optional(item.crashed_at));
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
  } else if (event.kind != Event::Kind::finished && event.kind != Event::Kind::failed) {
    branch.publisher().pass_on(event);
  } else {
    std::unique_ptr<Branch> over = std::move(branches_.extract(found).mapped());
    // Subscribers would take the end of the last publisher for that of the stream.
    if (event.kind == Event::Kind::finished && branches_.empty() && input_.has_publishers() && !resting_) {
      resting_ = std::move(over);
    } else {
      end(std::move(over), {event.message, crashed_at});
    }
  }
}

// An input that has ended stays, as its publishers may be waiting to hear that their frames are safe.
Result<> Relay::finish(const std::string& failure, Timeout timeout) {
  if (!input_ended_) input_.close(false);
  if (resting_) end(std::move(resting_), {});
  for (auto& [epoch, branch] : std::exchange(branches_, {})) {
    if (branch) end(std::move(branch), {failure});
  }
  for (; !finishing_.empty(); finishing_.pop_back()) {
    if (!finished(*finishing_.back(), timeout)) return Result<>(Outcome::timed_out);
  }
  return failure_.empty() ? Result<>(std::monostate()) : Result<>(Outcome::failed, failure_);
}

bool Relay::finished(Branch& branch, Timeout timeout) {
  const Result<> result = branch.publisher().finish({}, timeout);
  if (result.outcome() == Outcome::failed && failure_.empty()) failure_ = result.message();
  if (result.outcome() == Outcome::timed_out) return false;
  if (result) branch.confirm_all();
  count_losses(branch);
  return true;
}

void Relay::count_losses(Branch& branch) {
  branch.publisher().close();
  const PublisherStats stats = branch.publisher().stats();
  losses_.abandoned_subscribers += stats.abandoned_subscribers;
  losses_.given_up += stats.given_up;
}

PublisherStats Relay::close() {
  input_.close(false);
  for (const std::unique_ptr<Branch>& branch : std::exchange(finishing_, {})) count_losses(*branch);
  return losses_;
}

}  // namespace framecast::pipeline
