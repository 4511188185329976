#include "pipeline/publish/rdma_rail.hpp"

#include "engine/log.hpp"
#include "engine/topology.hpp"
#include "mcast/rdma/window.hpp"
#include "mcast/transports.hpp"

namespace framecast::pipeline {

void RdmaRail::check(const std::vector<engine::Interface>& present) {
  const std::lock_guard lock(mutex_);
  if (opening_ || due_) return;
  if (setup_.window && setup_.window->port().gone()) {
    engine::log_warning(fmt::format("the RDMA card of {} has failed or been removed", setup_.interface.name));
    setup_.window.reset();
    for (Served& served : senders_) served.next = nullptr;
    due_ = true;
    return wake();
  }
  const std::optional<engine::Interface> now = find(present);
  if (!now) return;
  const bool moved = has_moved_to(*now);
  if (!moved && std::ranges::all_of(senders_, &Served::open)) return;
  mcast::LinkSetup setup = setup_;
  setup.interface = *now;
  opener_ = std::jthread(&RdmaRail::reopen, this, std::move(setup), moved);
  opening_ = true;
}

std::unique_ptr<mcast::SendLink> RdmaRail::open_link(mcast::LinkSetup setup, const Served& served) {
  setup = served.shape(std::move(setup));
  setup.readable = served.first.readable && setup.window->registration() != nullptr;
  std::unique_ptr<mcast::SendLink> link = mcast::open_send_link(setup, served.first.packet_bytes);
  if (link->endpoint().packet_bytes != served.first.packet_bytes) {
    engine::fail(ErrorCode::conflict,
                 "its packets would have {} B, and not {}; restore its MTU and GPUDirect",
                 link->endpoint().packet_bytes, served.first.packet_bytes);
  }
  return link;
}

// Nothing else changes `senders_` meanwhile. A link that opens does not wait for one that does not.
void RdmaRail::reopen(mcast::LinkSetup setup, bool all) {
  const engine::NodeScope near(node());
  std::vector<std::unique_ptr<mcast::SendLink>> links(senders_.size());
  std::string trouble;
  for (std::size_t at = 0; at < links.size(); ++at) {
    try {
      if (!setup.window) setup.window = std::make_shared<mcast::rdma::RegisteredWindow>(setup);
      if (all || !senders_[at].open) links[at] = open_link(setup, senders_[at]);
    } catch (const std::exception& error) {
      trouble = error.what();
    }
  }
  const std::lock_guard lock(mutex_);
  opening_ = false;
  if (std::exchange(trouble_, trouble) != trouble && !trouble.empty())
    engine::log_warning(fmt::format("rdma on {} cannot go on yet: {}", setup.interface.name, trouble));
  if (std::ranges::all_of(links, std::logical_not())) return;
  for (std::size_t at = 0; at < links.size(); ++at) {
    if (all || links[at]) senders_[at].next = std::move(links[at]);
  }
  setup_ = std::move(setup);
  due_ = true;
  wake();
}

bool RdmaRail::install() {
  std::unique_lock lock(mutex_);
  if (!due_) return false;
  lock.unlock();  // While it is due, the other threads change nothing.
  for (Served& served : senders_) {
    if (auto next = std::exchange(served.next, std::nullopt)) {
      served.open = *next != nullptr;
      served.sender->replace_link(std::move(*next));
    }
  }
  drop_stripes();
  lock.lock();
  due_ = false;
  return setup_.window != nullptr;
}

}  // namespace framecast::pipeline
