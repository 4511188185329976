#include "pipeline/runtime.hpp"

#include <algorithm>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::pipeline {

Client Runtime::make_client(std::shared_ptr<control::Control> control, Routing routing, DeviceOpener opener) {
  return Client(
      {new Runtime(std::move(control), std::move(routing), std::move(opener)), [](Runtime* runtime) {
         if (!runtime->inherited()) delete runtime;
       }});
}

const std::shared_ptr<Runtime>& Runtime::of(const Client& client) {
  live(client.runtime_, "client was moved from");
  return client.runtime_;
}

Runtime::Runtime(std::shared_ptr<control::Control> control, Routing routing, DeviceOpener opener)
    : control_(std::move(control)),
      routing_(std::move(routing)),
      opener_(std::move(opener)),
      leases_(*control_) {}

engine::Device& Runtime::device(Memory memory) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<engine::Device>& device = devices_[{memory.kind, memory.device}];
  if (!device) device = opener_(memory);
  return *device;
}

void Runtime::place(mcast::LinkSetup& setup, const Locality& locality, Direction direction,
                    const control::Grant& grant) const {
  setup.interface = locality.interface;
  setup.interface.marking = grant.marking;
  setup.group = grant.group(setup.transport, locality.interface.address);
  setup.ticket = grant.rc_ticket();
  if (setup.keys) {
    check_sealable(setup.require_gpu_direct);
    setup.staging = "a card cannot seal frames";
    return;
  }
  if (setup.device->cpu_accessible()) return;
  setup.staging =
      staging_reason(routing_, locality.distance, direction, setup.frame_bytes, setup.require_gpu_direct);
  if (locality.distance != engine::Distance::unknown) setup.distance = to_string(locality.distance);
}

control::Member Runtime::new_member(const std::string& name) {
  control::check_text("a member's name", name, limits::kNameBytes);
  return {.id = engine::random_id(),
          .name = name.empty() ? engine::process_name() : name,
          .host = engine::host_name(),
          .network = engine::network_identity(),
          .process = engine::process_identity()};
}

}  // namespace framecast::pipeline
