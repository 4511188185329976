#include "pipeline/publish/rdma_links.hpp"

#include "engine/log.hpp"
#include "engine/topology.hpp"
#include "mcast/rdma/window.hpp"
#include "mcast/transports.hpp"

namespace framecast::pipeline {

void RdmaLinks::check(const std::vector<engine::Interface>& present) {
  const std::lock_guard lock(mutex_);
  if (opening_ || next_) return;
  if (setup_.window && setup_.window->port().gone()) {
    engine::log_warning(fmt::format("the RDMA card of {} has failed or been removed", setup_.interface.name));
    setup_.window.reset();
    next_.emplace(outlets_.size());
    return wake_();
  }
  const std::optional<engine::Interface> now = setup_.interface.among(present, first_address_);
  if (!now || now->address.is_ipv6()) return;
  if (setup_.window && now->address == setup_.interface.address && now->index == setup_.interface.index)
    return;
  mcast::LinkSetup setup = setup_;
  setup.interface = *now;
  opener_ = std::jthread(&RdmaLinks::reopen, this, std::move(setup));
  opening_ = true;
}

RdmaLinks::Links RdmaLinks::open_links(mcast::LinkSetup& setup) const {
  const engine::NodeScope near(node_);
  if (!setup.window) setup.window = std::make_shared<mcast::rdma::RegisteredWindow>(setup);
  Links links;
  for (const Served& served : outlets_) {
    mcast::LinkSetup own = setup;
    own.unicast = served.unicast;
    const mcast::SendLink& link = *links.emplace_back(mcast::open_send_link(own, served.packet_bytes));
    if (link.endpoint().packet_bytes != served.packet_bytes) {
      engine::fail(ErrorCode::conflict,
                   "its packets would have {} B, and not {}; restore its MTU and GPUDirect",
                   link.endpoint().packet_bytes, served.packet_bytes);
    }
  }
  return links;
}

void RdmaLinks::reopen(mcast::LinkSetup setup) try {
  Links links = open_links(setup);
  const std::lock_guard lock(mutex_);
  setup_ = std::move(setup);
  next_ = std::move(links);
  opening_ = false;
  trouble_.clear();
  wake_();
} catch (const std::exception& error) {
  const std::lock_guard lock(mutex_);
  opening_ = false;
  if (std::exchange(trouble_, error.what()) != error.what())
    engine::log_warning(fmt::format("rdma on {} cannot go on yet: {}", setup_.interface.name, error.what()));
}

std::optional<engine::Interface> RdmaLinks::install() {
  const std::lock_guard lock(mutex_);
  std::optional<Links> links = std::exchange(next_, std::nullopt);
  if (!links) return std::nullopt;
  for (std::size_t at = 0; at < outlets_.size(); ++at)
    outlets_[at].outlet->replace_link(std::move((*links)[at]));
  return setup_.window ? std::optional(setup_.interface) : std::nullopt;
}

}  // namespace framecast::pipeline
