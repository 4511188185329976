#pragma once

#include <map>

#include "engine/verbs/port.hpp"
#include "mcast/link.hpp"

namespace framecast::mcast::rdma {

/// Why a link that cannot READ into a new part of the pool should be replaced.
inline constexpr const char* kOutgrown = "its pool has grown by more than the card can register";

/// The memory that a subscriber's frames land in, as its card knows it, so that READs can go straight there.
/// Links that share a pool share one, so no page is pinned twice. No peer gets its keys. Thread-safe.
class RegisteredPool : Immovable {
 public:
  /// The one that serves the link already, or else a new one. Null if the link is to be staged anyway.
  static std::shared_ptr<RegisteredPool> of(const LinkSetup& setup);
  explicit RegisteredPool(const LinkSetup& setup);

  /// Links make their ports as siblings of this one.
  [[nodiscard]] const engine::verbs::Port& port() const { return port_; }
  /// Registers what it lacks of the placement's memory, and gives one registration for all. Gives null if the
  /// card cannot reach that, or it cannot be pinned with `spare_bytes` more; `why` then says so. Blocks.
  const engine::verbs::Registration* register_new_parts(const Placement& placement, std::string& why,
                                                        std::size_t spare_bytes = 0);
  /// The entry for a READ to a range that `placement` has given. Blocks if the pool has grown since the last
  /// such call, and gives nothing if the card cannot reach the new part, or throws if GPUDirect is required.
  std::optional<ibv_sge> entry_for(Bytes range, const Placement& placement);

 private:
  friend class RegisteredPools;

  std::optional<std::uint32_t> key_of(const std::byte* address);

  const std::shared_ptr<Pool> pool_;  // First, as it outlives its registrations. Null for a link's own slots.
  engine::Device& device_;
  const engine::Interface interface_;
  const bool required_;
  std::mutex registering_;  // Guards the next two, and is held to change the registrations.
  engine::verbs::Port port_;
  bool failed_trial_ = false;
  std::mutex mutex_;  // Guards the next. To register takes long, so READs do not wait for that.
  std::map<const std::byte*, std::pair<Bytes, engine::verbs::Registration>, std::greater<>> by_start_;
};

/// All of one subscriber's: one for each of its pools on each card. Thread-safe.
class RegisteredPools {
 public:
  std::shared_ptr<RegisteredPool> of(const LinkSetup& setup);

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<RegisteredPool>> known_;
};

}  // namespace framecast::mcast::rdma
