#include "pipeline/publisher_core.hpp"

#include "engine/fail.hpp"
#include "engine/log.hpp"

namespace framecast::pipeline {

using engine::fail;

template <class T>
Result<T> PublisherCore::no_value(bool timed_out) const {
  if (!failure_.empty()) return Result<T>(Outcome::failed, failure_);
  return Result<T>(timed_out ? Outcome::timed_out : Outcome::ended);
}

Result<std::uint32_t> PublisherCore::acquire(Timeout timeout, CudaStream stream) {
  device_.check_stream(stream);
  std::unique_lock lock(mutex_);
  const auto over = [&] { return ending_ || closed_ || !failure_.empty(); };
  const bool woken = wait(changed_, lock, timeout, [&] { return !free_.empty() || over(); });
  if (!woken || over()) return no_value<std::uint32_t>(!woken);
  const std::uint32_t slot = free_.back();
  free_.pop_back();
  return Result(slot);
}

std::uint64_t PublisherCore::publish(std::uint32_t slot, CudaStream stream, const FrameOptions& options) {
  const std::size_t bytes = options.bytes.value_or(description_.frame_bytes);
  if (bytes > description_.frame_bytes) {
    fail(ErrorCode::invalid_argument, "a frame of {} B is too large for {}, whose frame_bytes is {}", bytes,
         stream_, description_.frame_bytes);
  }
  if (options.control.size() > description_.control_bytes) {
    fail(ErrorCode::invalid_argument,
         "a control block of {} B is too large for {}, whose control_bytes is {}", options.control.size(),
         stream_, description_.control_bytes);
  }
  device_.check_stream(stream);
  const Bytes control = Bytes(controls_).subspan(slot * description_.control_bytes, options.control.size());
  copy_bytes(options.control, control.data());
  const std::chrono::nanoseconds captured =
      options.capture_time ? *options.capture_time : std::chrono::system_clock::now().time_since_epoch();
  fences_->record(slot, stream);

  std::unique_lock lock(mutex_);
  if (!failure_.empty()) throw Error(ErrorCode::system, failure_);
  if (ending_ || closed_) fail(ErrorCode::invalid_argument, "cannot publish: {} has ended", stream_);
  const std::uint64_t sequence = stats_.published++;
  stats_.bytes += bytes;
  returned_.push({slot, mcast::FrameInfo{static_cast<std::uint32_t>(bytes), options.index.value_or(sequence),
                                         captured.count(), control}});
  lock.unlock();
  runtime_->loop().wake();
  return sequence;
}

void PublisherCore::give_back(std::uint32_t slot, CudaStream stream) noexcept {
  try {
    fences_->record(slot, stream);
    const std::lock_guard lock(mutex_);
    returned_.push({slot, std::nullopt});
  } catch (const Error& error) {
    break_down(error);
  }
  runtime_->loop().wake();
}

Result<> PublisherCore::wait_for_subscribers(std::size_t count, Timeout timeout) {
  if (const std::size_t most = limits::kSubscribers * paths_.size(); count > most) {
    fail(ErrorCode::invalid_argument, "{} subscribers is over the limit of {}", count, most);
  }
  std::unique_lock lock(mutex_);
  const bool woken = wait(changed_, lock, timeout,
                          [&] { return stats_.subscribers >= count || closed_ || !failure_.empty(); });
  return stats_.subscribers >= count ? Result<>(std::monostate()) : no_value<std::monostate>(!woken);
}

Result<> PublisherCore::finish(const std::string& failure, Timeout timeout) {
  std::unique_lock lock(mutex_);
  if (!ending_) ending_ = failure;
  changed_.notify_all();
  runtime_->loop().wake();
  const bool woken = wait(changed_, lock, timeout, [&] { return done_ || closed_ || !failure_.empty(); });
  if (!done_) return no_value<std::monostate>(!woken);
  lock.unlock();
  close();
  return Result<>(std::monostate());
}

PublisherStats PublisherCore::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

control::Counters PublisherCore::counters() {
  const std::lock_guard lock(mutex_);
  control::Counters counters{stats_.published, stats_.bytes, 0, window_.slots.count - free_.size()};
  for (const Path& path : paths_) counters.transports.push_back(path.transport);
  return counters;
}

void PublisherCore::watch(std::vector<pollfd>& descriptors) const {
  for (const auto& outlet : outlets_) descriptors.push_back({outlet->link().fd(), POLLIN, 0});
}

Time PublisherCore::run(Time now) noexcept {
  if (outlets_.empty()) return kNever;
  try {
    return turn(now);
  } catch (const std::exception& error) {
    outlets_.clear();
    break_down(error);
    return kNever;
  }
}

void PublisherCore::break_down(const std::exception& error) {
  const std::lock_guard lock(mutex_);
  if (failure_.empty()) failure_ = fmt::format("publishing {} failed: {}", stream_, error.what());
  stats_.subscribers = 0;
  changed_.notify_all();
}

Time PublisherCore::turn(Time now) {
  const bool passed = take_returned();
  Time deadline = fence_wait_.next(now, !fenced_.empty(), passed);
  for (const auto& outlet : outlets_) deadline = std::min(deadline, outlet->run(now));
  settle();
  return deadline;
}

// Hands the outlets, in order, the frames whose CUDA streams have got to them. Returns whether any had.
bool PublisherCore::take_returned() {
  std::optional<std::string> ending;
  {
    const std::lock_guard lock(mutex_);
    if (!failure_.empty()) throw Error(ErrorCode::system, failure_);
    while (!returned_.empty()) fenced_.push(returned_.pop());
    if (!end_announced_) ending = ending_;
  }
  const std::size_t before = fenced_.size();
  while (!fenced_.empty() && fences_->passed(fenced_.front().slot)) {
    const auto [slot, frame] = fenced_.pop();
    if (!frame) {
      dropped_.push_back(slot);
      continue;
    }
    for (const auto& outlet : outlets_) outlet->sender().publish({*frame, payload(slot)});
    sending_.push(slot);
  }
  if (ending && fenced_.empty()) {
    for (const auto& outlet : outlets_) outlet->sender().finish(*ending);
    end_announced_ = true;
  }
  return fenced_.size() != before;
}

// Frees the slots that no transport needs any more, and shows the user's threads how things stand.
void PublisherCore::settle() {
  std::uint64_t released = mcast::kNoSequence;
  std::uint64_t admitted = 0;
  bool done = true;
  PublisherStats sum;
  for (const auto& outlet : outlets_) {
    mcast::Sender& sender = outlet->sender();
    for (const mcast::Departure& departure : sender.roster().take_departures()) {
      engine::log_warning(fmt::format("{} lost its subscriber {}: {}", stream_, engine::quote(departure.name),
                                      departure.cause));
      ++sum.dropped;
    }
    released = std::min(released, outlet->released_below());
    admitted += sender.roster().admitted();
    done = done && sender.done();
    sum.subscribers += sender.roster().count(mcast::Peer::State::active);
    sum.fragments += sender.counters().fragments;
    sum.repair_fragments += sender.counters().repair_fragments;
    sum.sent_bytes += sender.counters().sent_bytes;
    sum.rejected_packets += sender.counters().rejected;
  }

  std::unique_lock lock(mutex_);
  const bool news = released != released_ || !dropped_.empty() || admitted != admitted_ || done != done_;
  for (; released_ < released; ++released_) free_.push_back(sending_.pop());
  free_.insert(free_.end(), dropped_.begin(), dropped_.end());
  dropped_.clear();
  admitted_ = admitted;
  done_ = done;
  sum.published = stats_.published;
  sum.bytes = stats_.bytes;
  sum.dropped += stats_.dropped;
  stats_ = sum;
  lock.unlock();
  if (news) changed_.notify_all();
}

}  // namespace framecast::pipeline
