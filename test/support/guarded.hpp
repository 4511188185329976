#pragma once

// A stand-in for a GPU. Its memory is a memfd mapped twice: the address that the product is given faults
// when the CPU touches it, and only this back end uses the other.

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "engine/device.hpp"

namespace framecast::test {

std::shared_ptr<engine::Device> open_guarded_device();
std::unique_ptr<engine::Gates> make_guarded_gates(engine::Device& device, std::size_t input_bytes,
                                                  std::size_t output_bytes);

/// Whether a real card's registration of guarded memory fails, as on a host with no GPUDirect.
inline bool card_refuses_guarded = false;

bool is_guarded(const void* address);
/// The usable twin of a guarded address. Any other address comes back as it is.
std::byte* unguard(const void* address);
/// Opens a guarded range while `action` runs, as the kernel needs in order to pin it.
void while_unguarded(void* address, std::size_t bytes, const std::function<void()>& action);
/// Asks the kernel, so that a fault is an answer rather than a crash.
bool cpu_can_read(const void* address);

/// A stand-in for a CUDA stream: work that runs in order, on another thread.
class StandInStream : Immovable {
 public:
  StandInStream();
  ~StandInStream();

  CudaStream handle() { return reinterpret_cast<CudaStream>(this); }
  static StandInStream* from(CudaStream handle) { return reinterpret_cast<StandInStream*>(handle); }

  void enqueue(std::function<void()> work);
  /// Gives what `queue` enqueues, in place of running that.
  static std::vector<std::function<void()>> capture(const std::function<void()>& queue);
  void synchronize();
  /// Waits for the present work of every stream.
  static void synchronize_all();
  [[nodiscard]] std::uint64_t id() const { return id_; }

 private:
  static inline thread_local std::vector<std::function<void()>>* captured = nullptr;

  std::uint64_t id_ = 0;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> queue_;
  std::jthread worker_;
};

}  // namespace framecast::test
