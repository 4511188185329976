#pragma once

#include "mcast/outlet.hpp"
#include "pipeline/runtime.hpp"
#include "pipeline/window.hpp"

namespace framecast::pipeline {

/// A publisher's window and its way through it: free, lent to the user, waiting for the user's CUDA stream,
/// being sent, and free again. The public members are for the user's threads; the loop's does the rest.
class PublisherCore final : public engine::Task {
 public:
  PublisherCore(std::shared_ptr<Runtime> runtime, std::string stream, const PublisherOptions& options);
  ~PublisherCore() override { close(); }

  /// Registers the stream, opens its transports and starts running.
  void open(const PublisherOptions& options);

  Result<std::uint32_t> acquire(Timeout timeout, CudaStream stream);
  std::uint64_t publish(std::uint32_t slot, CudaStream stream, const FrameOptions& options);
  void give_back(std::uint32_t slot, CudaStream stream) noexcept;
  Result<> wait_for_subscribers(std::size_t count, Timeout timeout);
  /// `failure` is empty if the source finished as it meant to. Only the first call's counts.
  Result<> finish(const std::string& failure, Timeout timeout);
  void close();

  [[nodiscard]] engine::Device& device() const { return device_; }
  [[nodiscard]] std::byte* payload(std::uint32_t slot) const { return window_.slots.at(slot); }
  [[nodiscard]] const Description& description() const { return description_; }
  [[nodiscard]] std::uint64_t epoch() const { return member_.id; }
  [[nodiscard]] const std::vector<Path>& paths() const { return paths_; }
  /// Whether an exception that was thrown since the publisher opened is unwinding this thread's stack.
  [[nodiscard]] bool unwinding() const { return std::uncaught_exceptions() > exceptions_at_open_; }
  PublisherStats stats();

 private:
  struct Returned {
    std::uint32_t slot;
    std::optional<mcast::FrameInfo> frame;  ///< Absent if the slot was dropped unpublished.
  };

  void open_outlets(const PublisherOptions& options, const control::Grant& grant);
  control::Admission enrol();
  control::Counters counters();
  template <class T>
  Result<T> no_value(bool timed_out) const;

  void break_down(const std::exception& error);

  Time run(Time now) noexcept override;
  void watch(std::vector<pollfd>& descriptors) const override;
  Time turn(Time now);
  bool take_returned();
  void settle();

  std::shared_ptr<Runtime> runtime_;
  std::string stream_;
  Description description_;
  control::Member member_;
  engine::Device& device_;
  Window window_;
  std::unique_ptr<engine::Fences> fences_;  // By slot.
  std::vector<std::byte> controls_;         // By slot.
  std::vector<Path> paths_;
  int exceptions_at_open_ = std::uncaught_exceptions();
  std::once_flag closing_;

  // Shared between the user's threads and the loop's.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::uint32_t> free_;
  engine::Fifo<Returned> returned_;
  std::optional<std::string> ending_;
  std::string failure_;
  bool done_ = false;
  bool closed_ = false;
  std::uint64_t admitted_ = 0;
  PublisherStats stats_;

  // The loop's.
  std::vector<std::unique_ptr<mcast::Outlet>> outlets_;
  engine::Fifo<Returned> fenced_;
  std::vector<std::uint32_t> dropped_;
  engine::Fifo<std::uint32_t> sending_;  // In sequence, from `released_`.
  std::uint64_t released_ = 0;
  bool end_announced_ = false;
  engine::Backoff fence_wait_;
};

}  // namespace framecast::pipeline
