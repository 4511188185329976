#pragma once

#include <array>

#include "engine/device.hpp"
#include "engine/fork.hpp"
#include "engine/loop.hpp"
#include "engine/net/interface.hpp"
#include "framecast/client.hpp"
#include "pipeline/leases.hpp"

namespace framecast::pipeline {

/// What one client's publishers and subscribers share. Thread-safe.
class Runtime : Immovable {
 public:
  using DeviceOpener = std::function<std::shared_ptr<engine::Device>(Memory)>;

  static Client make_client(std::shared_ptr<control::Control> control,
                            std::optional<engine::Interface> interface,
                            DeviceOpener opener = engine::open_device);

  /// Throws if the client was moved from.
  static const std::shared_ptr<Runtime>& of(const Client& client);

  Runtime(std::shared_ptr<control::Control> control, std::optional<engine::Interface> interface,
          DeviceOpener opener);

  control::Control& control() { return *control_; }
  Leases& leases() { return leases_; }
  engine::Loop& loop() { return loop_; }

  /// Opened once for the client, because loading a kernel can wait for those that are running.
  engine::Device& device(Memory memory);
  /// The interface that the user named, or else the one that leads to `peer`.
  [[nodiscard]] engine::Interface interface_for(engine::Address peer) const;
  /// A new member of this process. An empty name means the program's.
  [[nodiscard]] static control::Member new_member(const std::string& name);

 private:
  engine::ForkWatch fork_watch_;
  std::shared_ptr<control::Control> control_;
  std::optional<engine::Interface> interface_;
  DeviceOpener opener_;
  std::mutex mutex_;
  std::map<std::pair<Memory::Kind, int>, std::shared_ptr<engine::Device>> devices_;
  Leases leases_;
  engine::Loop loop_;
};

inline constexpr std::array kByPreference{Transport::local, Transport::rdma, Transport::udp, Transport::tcp};

constexpr bool permits(Transport choice, Transport transport) {
  return choice == Transport::automatic || choice == transport;
}

/// Such as "udp on eth0".
std::string describe_way(const Path& path);

/// Throws unless `timeout` is above zero. `what` names the option.
void check_positive(std::string_view what, Timeout timeout);

/// Throws past the limit. Zero gets the default for frames of this size.
std::uint32_t slot_count(std::size_t wanted, std::size_t frame_bytes);

/// How long a wait looks at shared memory before it sleeps. Waking a thread costs about as much.
inline constexpr Duration kSpin = std::chrono::microseconds(50);

/// Tries `ready` under the lock until it holds or the deadline passes, and lets other threads run between.
template <class Predicate>
bool spin(std::unique_lock<std::mutex>& lock, Time deadline, Predicate ready) {
  while (Clock::now() < deadline) {
    lock.unlock();
    std::this_thread::yield();
    lock.lock();
    if (ready()) return true;
  }
  return false;
}

/// Waits on `changed` until `ready` holds, and returns whether it does.
template <class Predicate>
bool wait(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, Timeout timeout,
          Predicate ready) {
  if (ready()) return true;
  if (timeout <= Timeout::zero()) return false;
  return changed.wait_until(lock, deadline_after(Clock::now(), timeout), ready);
}

/// The object behind a handle. Throws if the handle is empty, which `what` names, or a parent process's.
template <class Owner>
auto& live(const Owner& core, const char* what) {
  engine::refuse_if_inherited();
  if (!core) throw Error(ErrorCode::invalid_argument, std::string("this ") + what);
  return *core;
}

}  // namespace framecast::pipeline
