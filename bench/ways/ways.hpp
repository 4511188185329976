#pragma once

// The floors, baselines and peers that Framecast is measured beside.

#include <atomic>

#include "bench/line.hpp"
#include "bench/way.hpp"
#include "support/worker.hpp"

namespace framecast::bench {

/// Payloads that a user's kernels write and compare, in the trial's kind of memory.
class WorkerPayloads final : public Payloads {
 public:
  explicit WorkerPayloads(const Trial& trial)
      : Payloads(trial, test::memory_of(trial.memory)),
        worker_(test::make_worker(trial.memory, reference())) {}

  [[nodiscard]] CudaStream stream() override { return worker_->stream(); }
  void write(const Parcel& parcel) override {
    worker_->write(parcel.data, parcel.key * kKeyBytes, parcel.bytes);
  }
  void check(const Parcel& parcel) override {
    worker_->check(parcel.data, parcel.key * kKeyBytes, parcel.bytes);
  }
  std::uint64_t failures() override { return worker_->failures(); }

 private:
  std::unique_ptr<test::Worker> worker_;
};

/// Mapped by every process, at one address, for the ways that pass flags in shared memory. A source clears
/// it.
struct Commons {
  static constexpr std::size_t kMaxFollowers = 16;
  static constexpr std::size_t kArenaBytes = std::size_t{1} << 30U;

  struct alignas(64) Counter {
    std::atomic<std::uint32_t> frames;
  };
  using Counters = std::array<Counter, kMaxFollowers>;

  Counter posted;
  Counter announced;
  Counters ready;
  Counters returned;
  std::array<char, 64> handle;  ///< Of a GPU's window.

  static constexpr std::size_t kBytes = 1U << 16U;
  /// Room for a window, which follows.
  [[nodiscard]] std::byte* arena(const Trial& trial) {
    if (Pool::bytes_for(trial) > kArenaBytes) engine::fail(ErrorCode::exhausted, "the window is too large");
    return reinterpret_cast<std::byte*>(this) + kBytes;
  }

  static std::uint32_t least(const Counters& counters, const Trial& trial) {
    std::uint32_t frames = UINT32_MAX;
    for (const Counter& counter : std::span(counters).first(trial.subscribers))
      frames = std::min(frames, counter.frames.load(std::memory_order_acquire));
    return frames;
  }
};

/// What an end of a way is opened with.
struct Ends {
  const Trial& trial;
  Payloads& payloads;
  Commons& commons;
  std::size_t place;  ///< A sink's.
};

struct Way {
  std::unique_ptr<Source> (*source)(const Ends&);
  std::unique_ptr<Sink> (*sink)(const Ends&);
};

template <class TheSource, class TheSink>
Way way_of() {
  return {[](const Ends& ends) -> std::unique_ptr<Source> { return std::make_unique<TheSource>(ends); },
          [](const Ends& ends) -> std::unique_ptr<Sink> { return std::make_unique<TheSink>(ends); }};
}

Way host_flag_way();
Way gpu_flag_way();
Way host_staged_way();
Way rendezvous_way(bool cached);
Way raw_socket_way();
Way raw_stripes_way();
Way raw_packed_way();
Way cyclone_way();
Way iceoryx_way();
Way zeromq_way();

}  // namespace framecast::bench
