#pragma once

#include "mcast/inlet.hpp"
#include "pipeline/runtime.hpp"
#include "pipeline/window.hpp"

namespace framecast::pipeline {

/// A subscriber's tie to one publisher, over one transport: the frames' slots and their way through them.
/// The loop's thread fills them, and the user's threads take and return them.
class Feed final : public engine::Task {
 public:
  struct Plan {
    std::string stream;
    std::string name;
    Description description;
    control::Grant grant;
    std::uint64_t epoch;
    control::Endpoint endpoint;
  };

  /// Why a feed has stopped.
  struct Ending {
    mcast::Session::Cause cause;
    std::string why;  ///< Empty if nothing went wrong.
  };

  /// Starts to join. Throws if the transport cannot be set up.
  Feed(Runtime& runtime, engine::Device& device, const SubscriberOptions& options, const Plan& plan);
  ~Feed() override { close(); }

  /// Waits for the handshake. Returns why it failed, if it did.
  std::optional<Ending> await_start();
  Result<mcast::SlotId> next(Timeout timeout);
  void release(mcast::SlotId slot, CudaStream stream) noexcept;
  void close();

  /// For a slot that the user holds.
  [[nodiscard]] const mcast::Inlet::Arrival& held(mcast::SlotId slot) const { return arrivals_[slot]; }
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const Path& path() const { return path_; }
  /// Valid once started.
  [[nodiscard]] std::uint64_t source() const { return source_; }
  SubscriberStats stats();
  control::Counters counters();

 private:
  Time run(Time now) noexcept override;
  void watch(std::vector<pollfd>& descriptors) const override;
  Time turn(Time now);
  bool take_released();
  void settle();
  void end(Ending ending);

  Runtime& runtime_;
  Plan plan_;
  Window window_;
  mcast::Inlet inlet_;
  std::unique_ptr<engine::Fences> fences_;  // By slot. Destroyed first, as that waits for the user's kernels.
  Path path_;
  std::vector<mcast::Inlet::Arrival> arrivals_;  // By slot.
  std::once_flag closing_;

  // Shared between the user's threads and the loop's.
  std::mutex mutex_;
  std::condition_variable changed_;
  engine::Fifo<mcast::SlotId> ready_;
  engine::Fifo<mcast::SlotId> released_;
  std::optional<std::uint64_t> first_sequence_;
  std::uint64_t source_ = 0;
  std::uint64_t arrived_ = 0;
  std::uint64_t freed_ = 0;
  std::uint64_t known_ = 0;  // Frames known to have been published since the join, once it has ended.
  std::optional<Ending> ending_;
  std::string release_failure_;
  bool leaving_ = false;
  SubscriberStats stats_;

  // The loop's.
  engine::Fifo<mcast::SlotId> fenced_;
  engine::Backoff fence_wait_;
  std::uint64_t reclaimed_ = 0;
  bool running_ = true;
};

}  // namespace framecast::pipeline
