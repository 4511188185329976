#include "pipeline/feed.hpp"

#include "engine/fail.hpp"
#include "mcast/transports.hpp"

namespace framecast::pipeline {
namespace {

using Cause = mcast::Session::Cause;

std::unique_ptr<mcast::ReceiveLink> open_link(const Runtime& runtime, engine::Device& device,
                                              const SubscriberOptions& options, const Feed::Plan& plan,
                                              const mcast::SlotArray& slots) {
  const control::Endpoint& endpoint = plan.endpoint;
  return mcast::open_receive_link(
      {endpoint.transport, runtime.interface_for(endpoint.address), plan.grant.group(endpoint.transport),
       &device, slots, plan.description.frame_bytes, plan.description.control_bytes,
       options.require_gpu_direct},
      {endpoint.address, endpoint.packet_bytes});
}

}  // namespace

Feed::Feed(Runtime& runtime, engine::Device& device, const SubscriberOptions& options, const Plan& plan)
    : runtime_(runtime),
      plan_(plan),
      window_(Window::allocate(device, plan.description.frame_bytes, options.slots)),
      inlet_(open_link(runtime, device, options, plan, window_.slots), window_.slots,
             {.identity = {plan.grant.key, plan.epoch},
              .ticket = plan.grant.ticket,
              .name = plan.name,
              .slots = window_.slots.count,
              .silence_limit = options.silence_limit}),
      fences_(device.fences(window_.slots.count)),
      path_(inlet_.link().path()),
      arrivals_(window_.slots.count),
      ready_(window_.slots.count),
      released_(window_.slots.count),
      fenced_(window_.slots.count) {
  runtime_.loop().add(*this);
}

std::optional<Feed::Ending> Feed::await_start() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return first_sequence_ || ending_; });
  return first_sequence_ ? std::nullopt : ending_;
}

Result<mcast::SlotId> Feed::next(Timeout timeout) {
  using Next = Result<mcast::SlotId>;
  std::unique_lock lock(mutex_);
  if (!wait(changed_, lock, timeout, [&] { return !ready_.empty() || ending_ || leaving_; })) {
    return Next(Outcome::timed_out);
  }
  if (leaving_) return Next(Outcome::ended);
  if (!ready_.empty()) {
    const mcast::SlotId slot = ready_.pop();
    const mcast::FrameRecord& record = *arrivals_[slot].record;
    stats_.published = record.sequence + 1 - first_sequence_.value_or(0);
    ++stats_.delivered;
    stats_.bytes += record.info.bytes;
    return Next(slot);
  }
  stats_.published = known_;
  stats_.lost = known_ - arrived_;
  return !ending_ || ending_->why.empty() ? Next(Outcome::ended) : Next(Outcome::failed, ending_->why);
}

void Feed::release(mcast::SlotId slot, CudaStream stream) noexcept {
  try {
    fences_->record(slot, stream);
    const std::lock_guard lock(mutex_);
    released_.push(slot);
  } catch (const Error& error) {
    const std::lock_guard lock(mutex_);
    release_failure_ = error.what();
  }
  runtime_.loop().wake();
}

void Feed::close() {
  std::call_once(closing_, [this] {
    std::unique_lock lock(mutex_);
    leaving_ = true;
    changed_.notify_all();
    runtime_.loop().wake();
    wait(changed_, lock, 2 * mcast::kLinger, [&] { return ending_.has_value(); });
    lock.unlock();
    runtime_.loop().remove(*this);
    if (running_) end({Cause::left, ""});
  });
}

SubscriberStats Feed::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

control::Counters Feed::counters() {
  const std::lock_guard lock(mutex_);
  return {stats_.delivered, stats_.bytes, stats_.lost, arrived_ - freed_, {path_.transport}};
}

void Feed::watch(std::vector<pollfd>& descriptors) const {
  if (running_) descriptors.push_back({inlet_.link().fd(), POLLIN, 0});
}

Time Feed::run(Time now) noexcept {
  if (!running_) return kNever;
  try {
    return turn(now);
  } catch (const std::exception& error) {
    end({Cause::failed, error.what()});
    return kNever;
  }
}

Time Feed::turn(Time now) {
  const bool passed = take_released();
  const Time deadline = inlet_.run(now);
  settle();
  const mcast::Session& session = inlet_.receiver().session();
  if (inlet_.closed()) end({session.cause(), session.why()});
  return std::min(deadline, fence_wait_.next(now, !fenced_.empty(), passed));
}

// Gives the inlet the slots whose CUDA streams have finished with them. Returns whether any had.
bool Feed::take_released() {
  {
    const std::lock_guard lock(mutex_);
    while (!released_.empty()) fenced_.push(released_.pop());
    if (!release_failure_.empty()) throw Error(ErrorCode::system, release_failure_);
    if (leaving_) inlet_.receiver().session().close(Cause::left);
  }
  const std::uint64_t before = reclaimed_;
  for (; !fenced_.empty() && fences_->passed(fenced_.front()); ++reclaimed_) inlet_.release(fenced_.pop());
  return reclaimed_ != before;
}

// Hands over the frames that are whole, and shows the user's threads how things stand.
void Feed::settle() {
  const mcast::Session& session = inlet_.receiver().session();
  const mcast::ReceiverCounters& counters = inlet_.receiver().counters();
  std::unique_lock lock(mutex_);
  bool news = false;
  if (const std::optional<mcast::Start>& start = session.start(); start && !first_sequence_) {
    first_sequence_ = start->sequence;
    source_ = session.welcome().source;
    news = true;
  }
  while (const std::optional<mcast::Inlet::Arrival> arrival = inlet_.take()) {
    arrivals_[arrival->slot] = *arrival;
    ready_.push(arrival->slot);
    ++arrived_;
    news = true;
  }
  freed_ = reclaimed_;
  stats_.multicast_fragments = counters.multicast_fragments;
  stats_.repaired_fragments = counters.repaired_fragments;
  stats_.duplicate_packets = counters.duplicates;
  stats_.rejected_packets = counters.rejected;
  lock.unlock();
  if (news) changed_.notify_all();
}

void Feed::end(Ending ending) {
  running_ = false;
  inlet_.abandon();
  const std::lock_guard lock(mutex_);
  if (first_sequence_) {
    known_ = inlet_.receiver().known_below() - *first_sequence_;
    if (ending.cause == Cause::failed) {
      ending.why += fmt::format("; {} frames arrived, {} more were lost, and any later ones are unknown",
                                arrived_, known_ - arrived_);
    }
    if (!ending.why.empty()) ending.why = fmt::format("{}: {}", plan_.stream, ending.why);
  }
  ending_ = std::move(ending);
  changed_.notify_all();
}

}  // namespace framecast::pipeline
