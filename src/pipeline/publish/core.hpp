#pragma once

#include "engine/backoff.hpp"
#include "engine/paired_clock.hpp"
#include "framecast/subscriber.hpp"
#include "pipeline/publish/burst_queue.hpp"
#include "pipeline/publish/pending_queue.hpp"
#include "pipeline/publish/reachability.hpp"
#include "pipeline/publish/send_policy.hpp"
#include "pipeline/publish/slot_stock.hpp"
#include "pipeline/runtime.hpp"
#include "pipeline/window.hpp"

namespace framecast::pipeline {

class NetworkOpener;

/// A publisher's window and its way through it: free, lent to the user, waiting for the user's CUDA stream,
/// with the dispatcher, and free again. open.cpp sets it up, calls.cpp has what the user's threads do,
/// poll.cpp what the loop's does, and bursts.cpp how they keep out of each other's way.
class PublisherCore final : public engine::Task, public engine::ForkStamp {
 public:
  /// `borrowed` takes the place of the window that the options describe.
  PublisherCore(std::shared_ptr<Runtime> runtime, std::string stream, const PublisherOptions& options,
                const Window* borrowed = nullptr);
  ~PublisherCore() override { close(); }

  /// Registers the stream, opens its transports and starts running.
  void open(const PublisherOptions& options);

  /// Passes up to `most` slots to `lend`, which must not throw. Follow it with `await_readers`.
  template <class Lend>
  Result<> acquire(std::size_t most, Timeout timeout, Lend lend) {
    if (stock_.lend_all(most, lend)) return Result<>(std::monostate());
    return acquire_each(most, timeout, std::ref(lend));
  }
  /// For an early publisher: has the stream wait until the slot's last frame has been read.
  void await_readers(mcast::SlotId slot, engine::StreamOrder& order) {
    if (early_) early_->await_readers(slot, order);
  }
  /// Says of which early frames a slot's was made. Without this, it is of none.
  Origin& origin(mcast::SlotId slot) { return pending_.origin(slot); }
  /// When this was last called.
  Time last_published(Time now) { return published_at_.exchange(now, std::memory_order_relaxed); }
  /// `slot_at` gives each of the batch's `count` slots.
  std::uint64_t publish(std::size_t count, const std::function<mcast::SlotId(std::size_t)>& slot_at,
                        engine::StreamOrder& order, std::span<const FrameOptions> options);
  /// Zeroes the part of the window's tail, which it returns, that kernels use. That has no data if there is
  /// none.
  mcast::local::WindowTail prepare_tail(CudaStream stream, bool ring);
  /// While a resident kernel publishes, nothing else may. Returns the next sequence number.
  std::uint64_t begin_resident();
  void end_resident();
  void refuse_if_resident() const;
  /// Throws if it has ended or failed.
  void check_running();
  [[nodiscard]] bool takes_promises() const { return early_ && early_->takes_promises(); }
  void give_back(mcast::SlotId slot, CudaStream stream) noexcept;
  void mark(const Marker& marker, std::optional<std::uint64_t> source);
  void declare_dropped(std::uint64_t count, std::optional<std::uint64_t> source,
                       Missed::Cause cause = Missed::Cause::source);
  void pass_on(const Event& event);
  Result<> wait_for_subscribers(std::size_t count, Timeout timeout);
  Result<> wait_for(const std::vector<std::string>& names, Timeout timeout);
  Result<> flush(Timeout timeout);
  /// Only the first call's ending counts.
  Result<> finish(const mcast::Ending& ending, Timeout timeout);
  bool was_told_to_end();
  void close();

  [[nodiscard]] Runtime& runtime() const { return *runtime_; }
  [[nodiscard]] engine::Device& device() const { return device_; }
  [[nodiscard]] Memory memory() const { return memory_; }
  [[nodiscard]] std::uint32_t slots() const { return window_.slots.count; }
  [[nodiscard]] std::byte* payload(mcast::SlotId slot) const {
    return window_.at(slot == moved_.load(std::memory_order_relaxed) ? slots() : slot);
  }
  [[nodiscard]] const mcast::SlotArray& slot_array() const { return window_.slots; }
  [[nodiscard]] const Description& description() const { return description_; }
  [[nodiscard]] std::uint64_t epoch() const { return member_.id; }
  [[nodiscard]] const std::vector<Path>& paths() const { return paths_; }
  /// Whether an exception that was thrown since the publisher opened is unwinding this thread's stack.
  [[nodiscard]] bool unwinding() const { return std::uncaught_exceptions() > exceptions_at_open_; }
  PublisherStats stats();
  /// How many of its frames its own death could no longer cost anybody. It may be too low while they flow.
  std::uint64_t safe_frames();
  std::vector<GroupAccount> groups();

 private:
  [[nodiscard]] Locality locality_for(Transport transport) const;
  [[nodiscard]] std::optional<unsigned> choose_node(Transport choice) const;
  Path add_sender(Transport transport, const PublisherOptions& options, const control::Grant& grant,
                  NetworkOpener& network);
  void open_senders(const PublisherOptions& options, const control::Grant& grant, NetworkOpener& network);
  control::Admission enrol();
  void take_admission(const control::Admission& admission);
  void on_expelled(const Error& why);
  control::Grant claim_name();
  control::Counters counters();

  Result<> acquire_each(std::size_t most, Timeout timeout, const std::function<void(mcast::SlotId)>& lend);
  Result<> await(Timeout timeout, const std::function<bool()>& ready);
  void check_frame(const FrameOptions& options) const;
  void post(mcast::EventLog::Content content);
  void count_unserved();

  // These need the lock.
  [[nodiscard]] bool stopped() const { return closed_ || !failure_.empty(); }
  /// After a timeout, the message names those that lag by `least_lag` frames or more, if that is given.
  [[nodiscard]] Result<> no_value(bool timed_out, std::optional<std::uint64_t> least_lag = {}) const;
  void check_open() const;
  /// Counts threads that wait for local subscribers, which must then ring when they release a frame.
  void add_sleepers(int count);
  void queue_stream_event(mcast::EventLog::Content content);
  void pass_on_pending(Time now);
  void hand_over(std::unique_lock<std::mutex>& lock, Time now, bool small = false);
  std::optional<mcast::SlotId> take_free_slot() {
    return dispatcher_.acquire([&](mcast::SlotId slot) {
      const bool retired = local_ == nullptr || local_->retire(slot);
      slots_taken_ += retired ? 1U : 0U;
      return retired;
    });
  }
  void fill_stock();
  void return_stock();
  [[nodiscard]] bool may_queue() const;
  /// These two return whether any frames had come. Shut it before anything else gets a place among them.
  bool drain_burst();
  bool shut_burst();
  /// For a publisher that takes no more frames.
  void end_burst();
  /// Returns when to look again.
  Time tend_burst(Time now);
  Time announce_end(Time now);
  void warn_of_frames_given_up();
  void settle();
  void break_down(const std::exception& error);

  Time run(Time now) noexcept override;
  void watch(std::vector<pollfd>& descriptors) const override;
  Time send_now(Time now) noexcept;
  Time guarded_poll(Time now, bool listens) noexcept;
  Time poll(Time now, bool listens);

  std::shared_ptr<Runtime> runtime_;
  std::string stream_;
  Time opened_at_ = Clock::now();
  Description description_;
  control::Member member_;
  std::uint32_t stripe_groups_ = 0;  // That it asks for.
  std::optional<control::Grant> grant_;
  std::shared_ptr<engine::Keyring> keys_;  // These two are null in the clear.
  std::shared_ptr<mcast::Tickets> tickets_;
  Memory memory_;
  std::uint64_t source_;
  engine::Device& device_;
  std::optional<unsigned> node_;
  std::shared_ptr<engine::Loop> thread_;
  engine::Loop& loop_ = *thread_;
  std::string publish_trace_ = trace_name(device_, "publish", stream_);
  std::string send_trace_ = trace_name(device_, "send", stream_);
  Window window_;
  std::atomic<mcast::SlotId> moved_ = UINT32_MAX;   // The slot that lies in the spare place, if any.
  std::vector<std::byte> controls_;                 // By slot.
  std::unique_ptr<mcast::local::EarlyRows> early_;  // If the window has a tail.
  std::once_flag echoes_zeroed_;
  std::atomic<Time> published_at_ = opened_at_;
  std::atomic<bool> resident_ = false;
  std::vector<Path> paths_;
  int exceptions_at_open_ = std::uncaught_exceptions();
  std::once_flag closing_;
  Reachability reach_;
  SendPolicy policy_;
  /// Its frames are small, and wait for no CUDA stream.
  bool bursts_ = !device_.has_streams() && description_.frame_bytes <= kSmallFrame;
  /// An eighth of the window may be out with the user and the stock together. A live source's guests count on
  /// three quarters of it.
  SlotStock stock_{bursts_ ? std::min(slots() / 8, 256U) : 0};
  BurstQueue burst_{bursts_ ? slots() : 0};

  alignas(64) std::mutex mutex_;
  std::condition_variable changed_;
  mcast::Dispatcher dispatcher_;
  mcast::local::LocalSender* local_ = nullptr;
  PendingQueue pending_;
  engine::PairedClock clock_;
  std::uint64_t slots_taken_ = 0;  // For the user and the stock, less those that the stock has returned.
  bool spins_ = true;
  int sleepers_ = 0;
  int flushers_ = 0;  // Of the sleepers.
  std::optional<mcast::Ending> ending_;
  Time absent_since_ = kNever;
  std::string failure_;
  std::string unmet_;  // Why a finished publisher has failed all the same.
  bool done_ = false;
  bool closed_ = false;
  PublisherStats stats_;

  // The loop's.
  alignas(64) std::vector<std::unique_ptr<mcast::TransportSender>> senders_;
  engine::Backoff gpu_wait_;
  std::optional<mcast::SlotId> awaited_fence_;  // The first pending slot's.
  Time listen_at_{};
};

}  // namespace framecast::pipeline
