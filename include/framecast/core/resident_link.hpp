#pragma once

// The memory that a resident kernel and its `Resident` share. Use `DeviceFeed` and `DeviceWindow` instead.

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define FRAMECAST_HOST_DEVICE __host__ __device__
#else
#define FRAMECAST_HOST_DEVICE
#endif

namespace framecast::detail {

/// Marks an entry as being of this lap of its ring, whose size is a power of two. It is never zero, and
/// leaves 16 bits for a slot.
FRAMECAST_HOST_DEVICE constexpr std::uint32_t lap_tag(std::uint64_t number, std::uint32_t size_bits) {
  return static_cast<std::uint32_t>((number >> size_bits) % 0xFFFFU + 1) << 16U;
}
inline constexpr std::uint32_t kSlotMask = 0xFFFF;

/// In place of a published frame's size: so many frames as the entry's index says were lost before the next.
inline constexpr std::uint32_t kLost = 0xFFFFFFFF;

/// Written whole, by one store.
struct alignas(16) Entry {
  std::uint32_t stamp;
  std::uint32_t bytes;
  std::uint64_t index;
};

/// In pinned memory.
struct Control {
  enum State : std::uint8_t { kRunning, kInputEnded, kStopped };

  alignas(64) std::uint32_t state;
  std::uint32_t beats;                 ///< Changes while the host's thread runs.
  alignas(64) std::uint32_t released;  ///< The kernel writes these two.
  std::uint32_t gave_up;
};

/// A frame, as the host's thread lists it. Its stamp counts the feed's frames from one.
struct Listed {
  Entry entry;
  const std::byte* data;
  std::uint64_t sequence;
  std::uint64_t lost;    ///< Before it, since the feed began.
  std::uint32_t direct;  ///< The publisher's kernel lists the next frame in `Feed::direct`.
};

struct Feed {
  Control* control;
  const Listed* listed;
  std::uint32_t size_bits;  ///< Of both rings.
  const Entry* direct;      ///< In GPU memory, by sequence number. Its stamps have the lap and the slot.
  const std::byte* window;
  std::size_t stride;
  std::uint64_t* lost;  ///< `Window::lost`, if there is a window.
};

struct Window {
  Control* control;
  const std::uint32_t* free;  ///< In pinned memory: a lap and a slot.
  Entry* published;           ///< In pinned memory. Its stamps count the kernel's entries from one.
  std::uint32_t size_bits;    ///< Of those two.
  Entry* direct;
  std::uint32_t direct_bits;
  std::byte* window;
  std::size_t stride;
  std::size_t capacity;
  std::uint64_t first_sequence;
  std::uint64_t* lost;  ///< In GPU memory: `Listed::lost` of the last frame that the kernel has taken.
};

}  // namespace framecast::detail
