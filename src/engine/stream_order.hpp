#pragma once

#include <array>

#include "engine/device.hpp"

namespace framecast::engine {

/// Puts waits and signals on one CUDA stream. Signals that are added together cost one call.
class StreamOrder : Immovable {
 public:
  StreamOrder(Device& device, CudaStream stream) : device_(device), stream_(stream) {}
  virtual ~StreamOrder() = default;

  [[nodiscard]] CudaStream stream() const { return stream_; }

  /// Holds later work back.
  void wait(const Wait& wait) {
    if (wait.signal.raised() || (wait.raised_by != 0 && wait.raised_by == device_.stream_id(stream_))) return;
    submit_wait(wait);
  }
  /// The signal is raised after the work that is on the stream at the next `flush`, and after those before
  /// it.
  void add(const Signal& signal) { (signals_ ? *signals_ : signals_.emplace()).at(count_++) = signal; }
  /// The same, but before them. Each takes the GPU some time.
  void add_first(const Signal& signal) {
    add(signal);
    const std::span added = signals();
    std::ranges::rotate(added, added.end() - 1);
  }
  void flush() {
    if (count_ == 0) return;
    const std::span added = signals();
    count_ = 0;
    submit_signals(added);
    ++flushes_;
  }
  /// Forgets the signals that have not been flushed.
  void discard() { count_ = 0; }
  /// How many have put signals on the stream.
  [[nodiscard]] std::uint64_t flushes() const { return flushes_; }

  /// Whether there is work for a fence to follow. Nothing if only the driver knows.
  [[nodiscard]] virtual std::optional<bool> has_work() const {
    return count_ > 0 ? std::optional(true) : std::nullopt;
  }
  /// Whether it raises signals by a kernel, which can raise an echo at no cost.
  [[nodiscard]] virtual bool echoes() const { return false; }
  /// A word that is not zero, by the time that its signals are raised, if the work before them has failed.
  [[nodiscard]] virtual const Signal::Word* failure() const { return nullptr; }

 protected:
  virtual void submit_wait(const Wait& wait) { device_.wait_for(wait.signal, stream_); }
  virtual void submit_signals(std::span<const Signal> signals) { device_.raise(signals, stream_); }

 private:
  std::span<Signal> signals() { return signals_ ? std::span(*signals_).first(count_) : std::span<Signal>(); }

  Device& device_;
  CudaStream stream_;
  std::optional<std::array<Signal, kMaxSignals>> signals_;  // Most orders have none, and do not clear them.
  std::size_t count_ = 0;
  std::uint64_t flushes_ = 0;
};

/// For frames that are known to be finished with, whatever runs on the GPU.
class Unordered final : public StreamOrder {
 public:
  explicit Unordered(Device& device) : StreamOrder(device, nullptr) {}
  [[nodiscard]] std::optional<bool> has_work() const override { return false; }
};

}  // namespace framecast::engine
