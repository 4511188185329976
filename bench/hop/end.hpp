#pragma once

#include <cuda_runtime_api.h>

#include <atomic>

#include "engine/device.hpp"
#include "engine/fail.hpp"
#include "framecast/framecast.hpp"
#include "kernels.hpp"

namespace framecast::bench {

inline constexpr int kRounds = 5;
inline constexpr Timeout kHopPatience = std::chrono::seconds(20);

inline void succeed(cudaError_t error) {
  if (error != cudaSuccess) engine::fail(ErrorCode::system, "CUDA: {}", cudaGetErrorString(error));
}

template <class T>
std::shared_ptr<T> allocate_on_gpu(std::size_t bytes = sizeof(T)) {
  void* data = nullptr;
  succeed(cudaMalloc(&data, bytes));
  return {static_cast<T*>(data), cudaFree};
}

template <class Ready>
void spin_until(Ready ready) {
  for (const Time deadline = Clock::now() + kHopPatience; !ready();) {
    if (Clock::now() > deadline) engine::fail(ErrorCode::timed_out, "the other process has stopped");
  }
}

/// What goes to one of the two processes, in memory of either kind.
struct Mail {
  alignas(128) std::atomic<std::uint32_t> flag;
  alignas(128) std::atomic<std::uint32_t> queued;  ///< The frames that the sender's CPU has queued.
  alignas(128) std::array<std::byte, kHopBytes> frame;
};

/// Pinned memory that the two share.
struct HopCommons {
  std::atomic<std::uint32_t> arrivals;
  cudaIpcMemHandle_t gpu_mail;
  std::array<Mail, 2> mail;
};

/// One of two processes that pass a frame back and forth. The one that leads writes the first.
struct HopEnd {
  bool leads;
  HopCommons& commons;
  Mail* gpu_mail;  ///< Two, like the commons'.
  cudaStream_t stream;
  HopLog* log;
  const Client& client;
  std::uint32_t frames = 0;  ///< That each reads in this run.
  /// Whether the GPU is held up until the CPUs have queued the whole run.
  bool ahead = false;

  void meet() const {
    const std::uint32_t all = (commons.arrivals++ | 1U) + 1;
    spin_until([&] { return commons.arrivals >= all; });
  }
  /// Comes after all set-up, and before the first frame.
  void start() const;
  [[nodiscard]] Mail& in(bool on_gpu) const {
    return (on_gpu ? gpu_mail : commons.mail.data())[leads ? 0 : 1];
  }
  [[nodiscard]] Mail& out(bool on_gpu) const {
    return (on_gpu ? gpu_mail : commons.mail.data())[leads ? 1 : 0];
  }
  /// How many more frames it has written than read.
  [[nodiscard]] std::uint32_t lead() const { return leads ? 1 : 0; }
};

void flag_floor(const HopEnd& end);
void host_staged(const HopEnd& end);
void stream_wait_floor(const HopEnd& end);
void graph_floor(const HopEnd& end);
void resident_floor(const HopEnd& end);

void framecast_plain(const HopEnd& end);
void framecast_early(const HopEnd& end);
void framecast_graph(const HopEnd& end);
void framecast_resident(const HopEnd& end);

/// Five stages in this process, by events and by Framecast.
void measure_chains(const Client& client);

}  // namespace framecast::bench
