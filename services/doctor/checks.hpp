#pragma once

#include "cli/commands.hpp"
#include "control/control.hpp"
#include "control/credentials.hpp"
#include "engine/device.hpp"
#include "engine/verbs/inventory.hpp"
#include "files/json.hpp"
#include "pipeline/locality.hpp"

namespace framecast::doctor {

enum class Status : std::uint8_t { ok, note, warning, failure };

struct Finding {
  std::string check;  ///< One word, such as memlock.
  Status status;
  std::string text;
  std::string fix{};
  files::Json facts = files::Json::object();  ///< What a program may want of the text.
};

/// Takes each finding as it is made.
using Report = std::function<void(Finding)>;
using Ports = std::vector<engine::verbs::PortFacts>;

// This host alone. None sends anything.

/// The driver, each GPU, dma-buf, peermem and BAR1. Gives the GPUs.
std::vector<engine::Gpu> check_gpus(bool has_card, const Report& report);
/// Their states, GIDs and MTUs.
void check_ports(const Ports& ports, const Report& report);
/// Locked memory and socket buffers.
void check_limits(bool has_card, const Report& report);
void check_topology(const std::vector<engine::Gpu>& gpus, const Ports& ports,
                    const pipeline::Routing& routing, const Report& report);

// With the registry.

/// Nothing if it cannot be used.
std::shared_ptr<control::Control> check_daemon(const ClientOptions& options, const Report& report);
void check_own_certificates(const control::Tls& tls, const Report& report);
void check_daemons_certificate(const control::Control& control, const Report& report);
void check_sealing(control::Control& control, const Report& report);
/// Of the streams that go by tcp, those whose frames leave their publisher too often come first.
void check_trees(control::Control& control, const Report& report);
/// The interface that a publisher would send on, and whether the streams that there are fit through this
/// host's.
void check_interface(const pipeline::Routing& routing, control::Control& control, const Report& report);
/// For a host that has an RDMA device: the card that a publisher would take, from each GPU.
void check_cards(const std::vector<engine::Gpu>& gpus, const pipeline::Routing& routing,
                 const control::Control& control, const Report& report);

// With another doctor.

/// Until the timeout, or a signal. `ready` is called after the last finding.
void serve(const cli::DoctorArguments& arguments, const Report& report, const std::function<void()>& ready);
void check_peer(const cli::DoctorArguments& arguments, const Report& report);
/// Joins a peer's stream of small frames again and again, which tries joins, repairs and ordering.
void check_small_frames(const Client& client, const std::string& stream, const SubscriberOptions& options,
                        Timeout duration, const Report& report);

}  // namespace framecast::doctor
