#pragma once

#include "engine/device.hpp"
#include "engine/fork.hpp"
#include "engine/loop.hpp"
#include "framecast/client.hpp"
#include "mcast/link.hpp"
#include "pipeline/conventions.hpp"
#include "pipeline/io_threads.hpp"
#include "pipeline/leases.hpp"
#include "pipeline/locality.hpp"

namespace framecast::pipeline {

/// What one client's publishers and subscribers share. Thread-safe.
class Runtime : Immovable, public engine::ForkStamp {
 public:
  using DeviceOpener = std::function<std::shared_ptr<engine::Device>(Memory)>;

  static Client make_client(std::shared_ptr<control::Control> control, Routing routing,
                            DeviceOpener opener = engine::open_device);

  /// Throws if the client was moved from.
  static const std::shared_ptr<Runtime>& of(const Client& client);

  Runtime(std::shared_ptr<control::Control> control, Routing routing, DeviceOpener opener);

  control::Control& control() { return *control_; }
  Leases& leases() { return leases_; }
  [[nodiscard]] const Routing& routing() const { return routing_; }
  IoThreads& threads() { return threads_; }

  /// Opened once for the client, because loading a kernel can wait for those that are running.
  engine::Device& device(Memory memory);
  /// Completes a link's setup, which has its transport, device, frame size, keys and strictness.
  void place(mcast::LinkSetup& setup, const Locality& locality, Direction direction,
             const control::Grant& grant) const;
  /// A new member of this process. An empty name means the program's.
  [[nodiscard]] static control::Member new_member(const std::string& name);

 private:
  engine::ForkWatch fork_watch_;
  std::shared_ptr<control::Control> control_;
  Routing routing_;
  DeviceOpener opener_;
  std::mutex mutex_;
  std::map<std::pair<Memory::Kind, int>, std::shared_ptr<engine::Device>> devices_;
  Leases leases_;
  IoThreads threads_;
};

}  // namespace framecast::pipeline
