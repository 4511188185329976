#pragma once

// For a kernel that stays on the GPU, and takes and publishes frames itself. A `Resident` gives it its
// arguments.

#include "framecast/resident.hpp"

namespace framecast {
namespace detail {

__device__ inline bool is_leader() {
  return (threadIdx.x | threadIdx.y | threadIdx.z) == 0;
}

__device__ inline uint4 load(const void* from) {
  uint4 words{};
  asm volatile("ld.volatile.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(from)
               : "memory");
  return words;
}

__device__ inline void store(Entry* to, const Entry& entry) {
  asm volatile("st.volatile.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(entry.stamp), "r"(entry.bytes),
               "r"(static_cast<std::uint32_t>(entry.index)),
               "r"(static_cast<std::uint32_t>(entry.index >> 32U))
               : "memory");
}

__device__ inline std::uint64_t join(std::uint32_t low, std::uint32_t high) {
  return std::uint64_t{high} << 32U | low;
}

__device__ inline void fence() {
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

/// Gives every thread the leader's value.
template <class Value>
__device__ Value share(const Value& leaders) {
  __shared__ Value shared;
  __syncthreads();
  if (is_leader()) shared = leaders;
  __syncthreads();
  return shared;
}

/// The way out of every wait.
class Watch {
 public:
  /// Crosses the bus.
  __device__ std::uint32_t look(Control* control) {
    const uint4 words = load(control);
    looked_at_ = now();
    if (words.y != beats_ || beat_at_ == 0) beat_at_ = looked_at_;
    beats_ = words.y;
    if (state_ != Control::kStopped) state_ = words.x;
    if (looked_at_ - beat_at_ > kPatienceNs) {
      *static_cast<volatile std::uint32_t*>(&control->gave_up) = 1;
      state_ = Control::kStopped;
    }
    return state_;
  }

  /// Looks only if it has not done so lately.
  __device__ bool stopped(Control* control) {
    return (now() - looked_at_ > kFreshNs ? look(control) : state_) == Control::kStopped;
  }

 private:
  static constexpr std::uint64_t kPatienceNs = 2'000'000'000;
  static constexpr std::uint64_t kFreshNs = 1'000'000;

  __device__ static std::uint64_t now() {
    std::uint64_t time = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  }

  std::uint64_t looked_at_ = 0;
  std::uint64_t beat_at_ = 0;
  std::uint32_t beats_ = 0;
  std::uint32_t state_ = Control::kRunning;
};

}  // namespace detail

/// A whole frame, on loan to the kernel. False if there are no more.
struct DeviceFrame {
  const void* data;
  std::size_t size;
  std::uint64_t index;
  std::uint64_t sequence;

  __device__ explicit operator bool() const { return data != nullptr; }
  template <class T>
  [[nodiscard]] __device__ const T* as() const {
    return static_cast<const T*>(data);
  }
};

/// A slot, on loan to the kernel. False if there are no more.
struct DeviceSlot {
  void* data;
  std::size_t capacity;
  std::uint32_t number;

  __device__ explicit operator bool() const { return data != nullptr; }
  template <class T>
  [[nodiscard]] __device__ T* as() const {
    return static_cast<T*>(data);
  }
};

/// A subscriber, inside a kernel. Use one copy of it. All the threads of one block make each call together,
/// and get the same answer. A wait ends, and gives nothing, when the `Resident` is stopped, when its end
/// fails, or when its process has not run for 2 s. Slots are reused while the kernel runs, so do not read
/// frames through `__ldg` or a `const __restrict__` pointer.
class DeviceFeed {
 public:
  DeviceFeed(const detail::Feed& feed) : feed_(feed) {}  // NOLINT(*-explicit-*): a launch converts it.

  /// Waits for the next frame.
  __device__ DeviceFrame next() { return detail::share(detail::is_leader() ? take() : DeviceFrame{}); }

  /// Gives a frame back. Frames must be released in the order in which they came.
  __device__ void release(const DeviceFrame& /*frame*/) {
    __syncthreads();
    if (detail::is_leader()) *static_cast<volatile std::uint32_t*>(&feed_.control->released) = ++released_;
  }

 private:
  static constexpr unsigned kDirectPolls = 64;  // For each look across the bus.

  __device__ DeviceFrame take() {
    const std::uint32_t mask = (1U << feed_.size_bits) - 1;
    while (!watch_.stopped(feed_.control)) {
      const std::uint32_t lap = detail::lap_tag(sequence_, feed_.size_bits);
      for (unsigned poll = 0; direct_ && poll < kDirectPolls; ++poll) {
        const uint4 entry = detail::load(&feed_.direct[sequence_ & mask]);
        if ((entry.x & ~detail::kSlotMask) != lap) continue;
        detail::fence();
        ++taken_;
        return {feed_.window + (entry.x & detail::kSlotMask) * feed_.stride, entry.y,
                detail::join(entry.z, entry.w), sequence_++};
      }
      const volatile detail::Listed& listed = feed_.listed[taken_ & mask];
      if (listed.entry.stamp != taken_ + 1) {
        if (watch_.look(feed_.control) == detail::Control::kRunning) continue;
        __threadfence_system();
        if (listed.entry.stamp != taken_ + 1) break;
      }
      __threadfence_system();
      ++taken_;
      sequence_ = listed.sequence + 1;
      direct_ = listed.direct != 0;
      if (feed_.lost != nullptr) *static_cast<volatile std::uint64_t*>(feed_.lost) = listed.lost;
      return {listed.data, listed.entry.bytes, listed.entry.index, sequence_ - 1};
    }
    return {};
  }

  detail::Feed feed_;
  detail::Watch watch_;
  std::uint64_t sequence_ = 0;
  std::uint32_t taken_ = 0;
  std::uint32_t released_ = 0;
  bool direct_ = false;
};

/// A publisher, inside a kernel. Use one copy of it. Its calls follow the rules of `DeviceFeed`.
class DeviceWindow {
 public:
  DeviceWindow(const detail::Window& window)
      : window_(window) {}  // NOLINT(*-explicit-*): a launch converts it.

  /// Waits for a free slot.
  __device__ DeviceSlot acquire() { return detail::share(detail::is_leader() ? take() : DeviceSlot{}); }

  /// Sends a frame. Slots must be published in the order in which they came. One that never is goes back at
  /// the end.
  __device__ void publish(const DeviceSlot& slot, std::size_t bytes, std::uint64_t index) {
    __syncthreads();
    if (detail::is_leader()) send(slot, bytes, &index);
  }
  /// A frame of the largest size, whose index is its sequence number.
  __device__ void publish(const DeviceSlot& slot) {
    __syncthreads();
    if (detail::is_leader()) send(slot, slot.capacity, nullptr);
  }

 private:
  static constexpr std::uint32_t kFetched = 4;

  [[nodiscard]] __device__ std::uint32_t mask() const { return (1U << window_.size_bits) - 1; }
  __device__ void fetch() { free_ = detail::load(&window_.free[acquired_ & mask() & ~(kFetched - 1)]); }

  __device__ void tell_host(std::uint32_t bytes, std::uint64_t index) {
    detail::store(&window_.published[entries_ & mask()], {entries_ + 1, bytes, index});
    ++entries_;
  }

  // Frames that the input has lost use up sequence numbers. A subscriber's kernel finds nothing at those, and
  // so learns of them from its own host.
  __device__ void send(const DeviceSlot& slot, std::size_t bytes, const std::uint64_t* given_index) {
    const std::uint64_t lost = *static_cast<volatile std::uint64_t*>(window_.lost);
    const bool fits = bytes <= window_.capacity;  // Otherwise the host's thread fails, and says why.
    const auto size = static_cast<std::uint32_t>(fits ? bytes : window_.capacity + 1);
    detail::fence();
    if (lost != lost_) tell_host(detail::kLost, lost - lost_);
    lost_ = lost;
    const std::uint64_t sequence = window_.first_sequence + lost + published_++;
    const std::uint64_t index = given_index != nullptr ? *given_index : sequence;
    if (fits) {
      detail::store(&window_.direct[sequence & ((1U << window_.direct_bits) - 1)],
                    {detail::lap_tag(sequence, window_.direct_bits) | slot.number, size, index});
    }
    tell_host(size, index);
    if (acquired_ % kFetched == 0) fetch();  // It crosses the bus while the kernel waits for its next frame.
  }

  __device__ DeviceSlot take() {
    for (; !watch_.stopped(window_.control); fetch()) {
      const std::uint64_t place = acquired_ % kFetched;
      const std::uint32_t entry =
          place < 2 ? (place == 0 ? free_.x : free_.y) : (place == 2 ? free_.z : free_.w);
      if ((entry & ~detail::kSlotMask) != detail::lap_tag(acquired_, window_.size_bits)) continue;
      if (++acquired_ % kFetched == 0) free_ = {};
      const std::uint32_t slot = entry & detail::kSlotMask;
      return {window_.window + slot * window_.stride, window_.capacity, slot};
    }
    return {};
  }

  detail::Window window_;
  detail::Watch watch_;
  uint4 free_{};
  std::uint64_t acquired_ = 0;
  std::uint64_t published_ = 0;
  std::uint64_t lost_ = 0;
  std::uint32_t entries_ = 0;
};

}  // namespace framecast
