#pragma once

#include "pipeline/publish/core.hpp"
#include "pipeline/subscribe/connection.hpp"

namespace framecast::pipeline {

/// A relay's publisher, whose window is a connection's. A slot is the connection's until a frame lands in it,
/// and then the publisher's until it can be acquired again.
class RelayBranch : Immovable {
 public:
  RelayBranch(std::shared_ptr<Runtime> runtime, const std::string& stream, const PublisherOptions& options,
              std::shared_ptr<Connection> connection)
      : connection_(std::move(connection)),
        publisher_(std::move(runtime), stream, options, &connection_->window()),
        for_guests_(options.live ? mcast::guest_slots(publisher_.slots()) : 0),
        sequences_(publisher_.slots() + 1) {
    publisher_.open(options);
  }

  ~RelayBranch() { publisher_.close(); }

  [[nodiscard]] const Connection* connection() const { return connection_.get(); }
  PublisherCore& publisher() { return publisher_; }

  /// Takes every slot from the publisher, which waits for required subscribers. Returns whether it has.
  Result<> start(Timeout timeout) {
    if (reclaimer_.joinable()) return Result<>(std::monostate());
    Result<> taken = publisher_.acquire(publisher_.slots(), timeout, [](mcast::SlotId) {});
    if (taken) reclaimer_ = std::jthread([this](const std::stop_token& stop) { reclaim(stop); });
    return taken;
  }

  void publish(mcast::SlotId slot) {
    const mcast::FrameInfo& info = *connection_->held(slot).info;
    const FrameOptions options{info.bytes, info.index, std::chrono::nanoseconds(info.capture_ns),
                               info.control, info.source};
    sequences_[published_++ % sequences_.size()] = info.sequence;
    engine::Unordered landed(publisher_.device());
    publisher_.publish(1, [slot](std::size_t) { return slot; }, landed, {&options, 1});
    if (for_guests_ == 0) return;
    const std::lock_guard lock(mutex_);
    if (++unreclaimed_ > for_guests_) surplus_.notify_one();
  }

  /// A required relay releases a frame when its slot comes back. This also releases those that only a
  /// history, a guest or a lossy reader keeps, any of which could otherwise stop the source.
  void confirm() {
    if (connection_->required()) confirm_below(publisher_.safe_frames());
  }
  /// For a publisher that has finished well.
  void confirm_all() { confirm_below(published_); }

  std::optional<Event> open_run;

 private:
  void confirm_below(std::uint64_t frames) {
    if (frames <= confirmed_ || published_ - frames >= sequences_.size()) return;
    confirmed_ = frames;
    connection_->confirm_up_to(sequences_[(frames - 1) % sequences_.size()]);
  }

  // A frame is lost to a live source's guests as soon as its slot is acquired.
  bool await_surplus(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!surplus_.wait(lock, stop, [this] { return unreclaimed_ > for_guests_; })) return false;
    --unreclaimed_;
    return true;
  }

  void reclaim(const std::stop_token& stop) {
    mcast::SlotId slot = 0;
    while ((for_guests_ == 0 || await_surplus(stop)) &&
           publisher_.acquire(1, kForever, [&](mcast::SlotId free) { slot = free; })) {
      connection_->release(1, [slot](std::size_t) { return slot; }, nullptr, true);
    }
  }

  std::shared_ptr<Connection> connection_;
  PublisherCore publisher_;
  const std::uint32_t for_guests_;        // So many frames stay in their slots.
  std::vector<std::uint64_t> sequences_;  // The input's, of the newest frames, in a ring.
  std::uint64_t published_ = 0;
  std::uint64_t confirmed_ = 0;
  std::mutex mutex_;
  std::condition_variable_any surplus_;
  std::uint32_t unreclaimed_ = 0;
  std::jthread reclaimer_;
};

}  // namespace framecast::pipeline
