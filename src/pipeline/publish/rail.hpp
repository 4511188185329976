#pragma once

#include <mutex>

#include "mcast/stripes/senders.hpp"

namespace framecast::pipeline {

/// One interface of one of a publisher's transports. It keeps the senders that use it there, as its address
/// or its card changes. Thread-safe, once they have all been added.
class Rail : Immovable {
 public:
  /// Makes one sender's setup of the rail's.
  using Shape = std::function<mcast::LinkSetup(mcast::LinkSetup)>;

  /// `wake` is called, from any thread, when `install` has work.
  Rail(mcast::LinkSetup setup, std::optional<unsigned> node, std::function<void()> wake)
      : setup_(std::move(setup)),
        first_address_(setup_.interface.address),
        node_(node),
        wake_(std::move(wake)) {}
  virtual ~Rail() = default;

  virtual void add(mcast::TransportSender& sender, Shape shape) = 0;
  void add_stripe(mcast::StripeSenders& stripes, std::uint32_t number) {
    stripes_.emplace_back(&stripes, number);
  }

  /// As it is now.
  mcast::LinkSetup setup() {
    const std::lock_guard lock(mutex_);
    return setup_;
  }
  [[nodiscard]] std::optional<unsigned> node() const { return node_; }

  /// Call it each second, with the host's interfaces. Never blocks.
  virtual void check(const std::vector<engine::Interface>& present) = 0;
  /// For the thread that runs the senders. It may block briefly. Returns whether any has a new address or
  /// link.
  virtual bool install() = 0;

 protected:
  void drop_stripes() {
    for (const auto& [stripes, number] : stripes_) stripes->drop_link(number);
  }
  /// Its interface among these, if that is there. It returns to its first subnet when it can. Needs the lock.
  [[nodiscard]] std::optional<engine::Interface> find(const std::vector<engine::Interface>& present) const {
    const std::optional<engine::Interface> now = setup_.interface.among(present, first_address_);
    return now && now->address.family() == first_address_.family() ? now : std::nullopt;
  }
  /// Needs the lock.
  [[nodiscard]] bool has_moved_to(const engine::Interface& now) const {
    return now.address != setup_.interface.address || now.index != setup_.interface.index;
  }
  void wake() const { wake_(); }

  std::mutex mutex_;
  mcast::LinkSetup setup_;

 private:
  engine::Address first_address_;
  std::optional<unsigned> node_;
  std::function<void()> wake_;
  std::vector<std::pair<mcast::StripeSenders*, std::uint32_t>> stripes_;
};

}  // namespace framecast::pipeline
