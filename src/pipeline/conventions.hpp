#pragma once

// What every kind of handle does alike: its defaults, its checks, and how it waits.

#include <array>
#include <condition_variable>

#include "engine/device.hpp"
#include "engine/fork.hpp"
#include "framecast/core/path.hpp"
#include "framecast/result.hpp"

namespace framecast::pipeline {

inline constexpr std::array kByPreference{Transport::local, Transport::rdma, Transport::udp, Transport::tcp};

constexpr bool permits(Transport choice, Transport transport) {
  return choice == Transport::automatic || choice == transport;
}

/// Names an NVTX range, on the GPU path alone.
std::string trace_name(const engine::Device& device, std::string_view action, const std::string& stream);

/// Such as "udp on eth0".
std::string describe_way(const Path& path);

/// For an end of a sealed stream on the network. Throws if it requires GPUDirect.
void check_sealable(bool require_gpu_direct);

/// Throws unless `timeout` is above zero. `what` names the option.
void check_positive(std::string_view what, Timeout timeout);

/// Throws past the limit. Zero gets the default for frames of this size. That of a `live` publisher is
/// larger, as its window is all that carries a subscriber through a delay.
std::uint32_t slot_count(std::size_t wanted, std::size_t frame_bytes, bool live = false);

/// How long a new publisher waits for the subscribers that the registry lists. That is enough for one to find
/// that neither kind of multicast reaches it, and come by tcp.
inline constexpr Duration kWelcomeLimit = std::chrono::seconds(5);

/// How long a wait looks at shared memory before it sleeps. Waking a thread costs about as much.
inline constexpr Duration kSpin = std::chrono::microseconds(50);

/// Frames up to this size are worth the user's own thread, as to wake another would take longer than they do.
inline constexpr std::size_t kSmallFrame = 16U << 10U;

/// Waits on `changed` until `ready` holds, and returns whether it does.
template <class Predicate>
bool wait(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, Timeout timeout,
          const Predicate& ready) {
  if (ready()) return true;
  if (timeout <= Timeout::zero()) return false;
  return changed.wait_until(lock, deadline_after(Clock::now(), timeout), ready);
}

/// When a wait of this timeout ends, if it starts now. A negative one counts as zero.
inline Time deadline_in(Timeout timeout) {
  return deadline_after(Clock::now(), std::max(timeout, Timeout()));
}

/// Throws unless `size` bytes fit in `room`. `what` names them, such as "a frame".
void check_fits(const char* what, std::size_t size, std::size_t room);

/// For a failure in a destructor, which has nobody else to tell.
void warn_at_close(const std::string& failure);

[[noreturn]] void fail_empty(const char* what);

/// The object behind a handle. Throws if the handle is empty, which `what` names, or a parent process's.
template <class Owner>
inline auto& live(const Owner& core, const char* what) {
  if (!core) fail_empty(what);
  if (core->inherited()) engine::fail_inherited();
  return *core;
}

}  // namespace framecast::pipeline
