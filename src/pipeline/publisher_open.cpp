// How a publisher is set up and torn down. publisher_core.cpp has what it does in between.
#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "engine/log.hpp"
#include "mcast/transports.hpp"
#include "pipeline/publisher_core.hpp"

namespace framecast::pipeline {
namespace {

constexpr Timeout kWelcomeLimit = std::chrono::seconds(3);

Description describe(const PublisherOptions& options) {
  Description description{options.shape,       options.dtype,         options.strides,   options.format,
                          options.frame_bytes, options.control_bytes, options.attributes};
  if (options.frame_bytes == 0) {
    if (options.shape.empty()) {
      engine::fail(ErrorCode::invalid_argument, "a publisher needs the shape of its frames, or frame_bytes");
    }
    description.frame_bytes = control::extent_bytes(description);
  }
  control::check_description(description);
  return description;
}

Window make_window(engine::Device& device, std::size_t frame_bytes, const PublisherOptions& options) {
  check_positive("stall_limit", options.stall_limit);
  mcast::check_transport(options.transport);
  if (options.window.data == nullptr && options.window.bytes == 0) {
    return Window::allocate(device, frame_bytes, options.slots);
  }
  return Window::adopt(device, frame_bytes, options.slots, options.window);
}

}  // namespace

PublisherCore::PublisherCore(std::shared_ptr<Runtime> runtime, std::string stream,
                             const PublisherOptions& options)
    : runtime_(std::move(runtime)),
      stream_(std::move(stream)),
      description_(describe(options)),
      member_(Runtime::new_member(options.name)),
      device_(runtime_->device(options.memory)),
      window_(make_window(device_, description_.frame_bytes, options)),
      fences_(device_.fences(window_.slots.count)),
      controls_(window_.slots.count * description_.control_bytes),
      returned_(window_.slots.count),
      fenced_(window_.slots.count),
      sending_(window_.slots.count) {
  for (std::uint32_t slot = window_.slots.count; slot > 0; --slot) free_.push_back(slot - 1);
  dropped_.reserve(window_.slots.count);
}

control::Admission PublisherCore::enrol() {
  return runtime_->leases().hold({stream_, member_, description_}, [this] { return counters(); });
}

void PublisherCore::open(const PublisherOptions& options) {
  // The transports need the stream's groups, and subscribers need the transports' ports: so, twice.
  open_outlets(options, enrol().grant);
  runtime_->loop().add(*this);
  member_.counters = counters();
  const std::uint32_t waiting = enrol().waiting;
  std::unique_lock lock(mutex_);
  wait(changed_, lock, kWelcomeLimit, [&] { return admitted_ >= waiting || !failure_.empty(); });
}

void PublisherCore::open_outlets(const PublisherOptions& options, const control::Grant& grant) {
  const engine::Interface interface = runtime_->interface_for(runtime_->control().address());
  const mcast::SenderConfig config{.identity = {grant.key, epoch()},
                                   .ticket = grant.ticket,
                                   .source = options.source,
                                   .slots = window_.slots.count,
                                   .stall_limit = options.stall_limit,
                                   .first_packet = static_cast<std::uint32_t>(engine::random_id())};
  std::vector<Path> paths;
  std::string passed_over;
  for (const Transport transport : {Transport::rdma, Transport::udp}) {
    if (options.transport != Transport::automatic && options.transport != transport) continue;
    try {
      auto link = mcast::open_send_link(
          {transport, interface, grant.group(transport), &device_, window_.slots, description_.frame_bytes,
           description_.control_bytes, options.require_gpu_direct},
          options.mtu);
      const mcast::Endpoint endpoint = link->endpoint();
      member_.endpoints.push_back(
          {transport, endpoint.address, static_cast<std::uint32_t>(endpoint.packet_bytes)});
      paths.push_back(link->path());
      paths.back().why += passed_over;
      engine::log_info(fmt::format("publishing {} by {} on {}: {}", stream_, to_string(transport),
                                   interface.name, paths.back().why));
      outlets_.push_back(std::make_unique<mcast::Outlet>(std::move(link), config));
    } catch (const Error& error) {
      const bool last_hope = options.transport == transport || (transport == Transport::udp && paths.empty());
      if (last_hope) throw Error(error.code(), error.what() + passed_over);
      passed_over = fmt::format("; not {}: {}", to_string(transport), error.what());
      if (error.code() != ErrorCode::unavailable) engine::log_warning(stream_ + passed_over);
    }
  }
  const std::lock_guard lock(mutex_);
  paths_ = std::move(paths);
}

void PublisherCore::close() {
  std::call_once(closing_, [this] {
    runtime_->loop().remove(*this);
    outlets_.clear();
    {
      const std::lock_guard lock(mutex_);
      closed_ = true;
      stats_.subscribers = 0;
    }
    changed_.notify_all();
    runtime_->leases().drop(member_.id);
  });
}

}  // namespace framecast::pipeline
