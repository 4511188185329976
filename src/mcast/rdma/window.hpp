#pragma once

#include "engine/verbs/port.hpp"
#include "mcast/link.hpp"

namespace framecast::mcast::rdma {

/// A publisher's window as its card knows it. Its links share one, so that no page is pinned twice.
class RegisteredWindow : Immovable {
 public:
  /// Blocks. If the memlock limit is too low, it throws, unless the setup is `unicast`: that can copy
  /// instead.
  explicit RegisteredWindow(const LinkSetup& setup);

  /// Links make their ports as siblings of this one.
  [[nodiscard]] engine::verbs::Port& port() { return port_; }
  /// Null unless the card reaches every region. One stands for all.
  [[nodiscard]] const engine::verbs::Registration* registration() const {
    return registrations_.empty() ? nullptr : registrations_.data();
  }
  [[nodiscard]] const ibv_mr& region_of(const std::byte* payload) const {
    const auto after = std::ranges::upper_bound(regions_, payload, {}, &Bytes::data);
    return *registrations_[static_cast<std::size_t>(after - regions_.begin()) - 1].region;
  }

 private:
  engine::verbs::Port port_;
  std::vector<Bytes> regions_;
  std::vector<engine::verbs::Registration> registrations_;  // By region.
};

}  // namespace framecast::mcast::rdma
