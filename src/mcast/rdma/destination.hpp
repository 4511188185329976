#pragma once

#include "mcast/rdma/registered_pool.hpp"

namespace framecast::mcast::rdma {

/// Where one link's frames land, and whether its card can READ straight into there.
class Destination : Immovable {
 public:
  explicit Destination(const LinkSetup& setup)
      : pool_(RegisteredPool::of(setup)),
        port_(setup.interface, pool_ ? &pool_->port() : nullptr),
        placement_(make_placement(setup)) {}

  /// The link's queue pairs must be made with this.
  engine::verbs::Port& port() { return port_; }
  [[nodiscard]] const engine::verbs::Port& port() const { return port_; }
  Placement& placement() { return *placement_; }

  /// Tries what `RegisteredPool::register_new_parts` does, and returns whether frames can come directly.
  bool try_direct(std::string& why_not, std::size_t spare_bytes = 0) {
    if (pool_) registration_ = pool_->register_new_parts(*placement_, why_not, spare_bytes);
    if (registration_ == nullptr) give_up_direct();
    return direct();
  }
  void give_up_direct() {
    pool_.reset();
    registration_ = nullptr;
  }
  [[nodiscard]] bool direct() const { return registration_ != nullptr; }
  /// Null if frames are staged.
  [[nodiscard]] const engine::verbs::Registration* registration() const { return registration_; }

  /// The entry for a READ into a range that the placement has given. Nothing if it is staged or `outgrown`.
  std::optional<ibv_sge> entry_for(Bytes range) {
    if (!direct() || outgrown_) return std::nullopt;
    const std::optional<ibv_sge> entry = pool_->entry_for(range, *placement_);
    outgrown_ = !entry;
    return entry;
  }
  /// Whether the pool has a new part that the card cannot reach, so that the link should be replaced.
  [[nodiscard]] bool outgrown() const { return outgrown_; }

 private:
  std::shared_ptr<RegisteredPool> pool_;
  engine::verbs::Port port_;
  std::shared_ptr<Placement> placement_;
  const engine::verbs::Registration* registration_ = nullptr;
  bool outgrown_ = false;
};

}  // namespace framecast::mcast::rdma
