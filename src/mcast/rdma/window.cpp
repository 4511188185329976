#include "mcast/rdma/window.hpp"

#include "engine/log.hpp"
#include "engine/verbs/reach.hpp"
#include "mcast/rdma/reference.hpp"

namespace framecast::mcast::rdma {
namespace {

namespace verbs = engine::verbs;

// Only the first region is tested with real bytes.
std::vector<verbs::Registration> register_regions(verbs::Port& port, const LinkSetup& setup) try {
  // iWARP READs only into memory that peers may write.
  if (!setup.staging.empty() || port.is_iwarp()) return {};
  std::vector<verbs::Registration> registrations;
  for (const Bytes region : setup.regions) {
    std::optional<verbs::Registration> registration =
        registrations.empty() ? verbs::reach(port, *setup.device, region, IBV_ACCESS_REMOTE_READ)
                              : port.register_payload(*setup.device, region, IBV_ACCESS_REMOTE_READ);
    if (!registration) return {};
    registrations.push_back(std::move(*registration));
  }
  if (setup.unicast && setup.device->cpu_accessible()) port.check_room_to_pin(kLockedForConnections);
  return registrations;
} catch (const Error& error) {
  if (!setup.unicast || error.code() != ErrorCode::exhausted) throw;
  engine::log_warning(fmt::format("frames are copied on their way to RC, as it {}", error.what()));
  return {};
}

}  // namespace

RegisteredWindow::RegisteredWindow(const LinkSetup& setup)
    : port_(setup.interface), regions_(setup.regions), registrations_(register_regions(port_, setup)) {}

}  // namespace framecast::mcast::rdma
