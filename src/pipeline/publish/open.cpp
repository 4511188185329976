#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "mcast/transports.hpp"
#include "pipeline/publish/core.hpp"
#include "pipeline/publish/holders.hpp"
#include "pipeline/publish/network_opener.hpp"

namespace framecast::pipeline {
namespace {

constexpr Timeout kRecount = std::chrono::milliseconds(200);
constexpr Timeout kHandover = std::chrono::milliseconds(500);

// Those that need no window, so that they are refused before one is allocated.
void check_options(const PublisherOptions& options) {
  check_positive("stall_limit", options.stall_limit);
  if (!(options.repair_budget > 0))
    engine::fail(ErrorCode::invalid_argument, "repair_budget must be above zero");
  control::check_limit("the number of required subscribers", options.required.size(), limits::kSubscribers);
  mcast::check_transport(options.transport);
  control::check_limit("the number of threads", options.threads, limits::kThreads);
  control::check_limit("the number of partitions", options.partitions, limits::kThreads);
  for (const std::string& name : options.required) {
    control::check_text("a required subscriber's name", name, limits::kNameBytes);
    if (name.empty()) engine::fail(ErrorCode::invalid_argument, "a required subscriber's name is empty");
  }
}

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
  check_options(options);
  return description;
}

Window make_window(engine::Device& device, std::size_t frame_bytes, const PublisherOptions& options,
                   std::optional<unsigned> node) {
  const engine::NodeScope near(node);
  if (options.window.data == nullptr && options.window.bytes == 0 && options.window.buffers.empty()) {
    const bool shared = permits(options.transport, Transport::local);
    return Window::allocate(device, frame_bytes, slot_count(options.slots, frame_bytes, options.live), shared,
                            shared);
  }
  return Window::adopt(device, frame_bytes, options.slots, options.window);
}

mcast::SourceKind kind_of_source(const PublisherOptions& options) {
  if (options.live) return mcast::SourceKind::live;
  return options.patient ? mcast::SourceKind::patient : mcast::SourceKind::plain;
}

mcast::Dispatcher::Config dispatch_config(const PublisherOptions& options, std::uint32_t slots) {
  if (options.history >= slots) {
    engine::fail(ErrorCode::invalid_argument, "a history of {} frames needs more slots than the window's {}",
                 options.history, slots);
  }
  if (options.live && slots < 2) {
    engine::fail(ErrorCode::invalid_argument,
                 "a live publisher needs at least 2 slots, or it overwrites each frame before it is read");
  }
  return {slots,
          static_cast<std::uint32_t>(options.history),
          options.stall_limit,
          {options.required.begin(), options.required.end()},
          options.live,
          options.patient,
          options.source};
}

}  // namespace

PublisherCore::PublisherCore(std::shared_ptr<Runtime> runtime, std::string stream,
                             const PublisherOptions& options, const Window* borrowed)
    : runtime_(std::move(runtime)),
      stream_(std::move(stream)),
      description_(describe(options)),
      member_(Runtime::new_member(options.name)),
      memory_(options.memory),
      source_(options.source),
      device_(runtime_->device(options.memory)),
      node_(choose_node(options.transport)),
      thread_(options.transport == Transport::local
                  ? runtime_->threads().first(node_)
                  : runtime_->threads().least_busy(node_, IoThreads::usual_count())),
      window_(borrowed != nullptr ? borrowed->lend()
                                  : make_window(device_, description_.frame_bytes, options, node_)),
      controls_(slots() * description_.control_bytes),
      reach_(runtime_->routing(), stream_, [this] { loop_.wake(*this); }),
      policy_(options.busy_poll),
      dispatcher_(dispatch_config(options, slots())),
      pending_(device_, slots(), member_.id) {
  member_.source = source_;
  if (window_.tail == nullptr) return;
  early_ = std::make_unique<mcast::local::EarlyRows>(device_, mcast::local::WindowTail{window_.tail, slots()},
                                                     options.early);
  if (options.early) dispatcher_.slot_table().reuse_oldest_first();
}

Locality PublisherCore::locality_for(Transport transport) const {
  return choose_locality(runtime_->routing(), device_.bus_address(), Direction::send,
                         runtime_->control().address(), transport == Transport::rdma);
}

std::optional<unsigned> PublisherCore::choose_node(Transport choice) const {
  try {
    const Locality fabric = permits(choice, Transport::rdma) ? locality_for(Transport::rdma) : Locality();
    if (!fabric.card.empty()) return fabric.node;
    if (choice != Transport::local) return locality_for(Transport::udp).node;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): each transport will say why it cannot open.
  }
  return node_of_gpu(device_.bus_address());
}

control::Admission PublisherCore::enrol() {
  control::Enrolment enrolment{stream_, member_, description_, grant_};
  enrolment.stripe_groups = stripe_groups_;
  enrolment.member.endpoints = reach_.endpoints();
  Leases::Hooks hooks{.expelled = std::bind_front(&PublisherCore::on_expelled, this)};
  if (reach_.needed()) hooks.locate = std::bind_front(&Reachability::locate, &reach_);
  if (grant_) {
    hooks.readmitted = [this](const control::Admission& admission) {
      take_admission(admission);
      for (const control::Invitation& invitation : admission.invitations) reach_.invite(invitation);
    };
  }
  return runtime_->leases().hold(std::move(enrolment), [this] { return counters(); }, hooks);
}

void PublisherCore::take_admission(const control::Admission& admission) {
  const control::Grant& grant = admission.grants.at(epoch());
  if (!keys_ || grant.keys.empty()) return;
  keys_->add(grant.keys.back(), Clock::now());
  tickets_->replace(grant.tickets);
  loop_.wake(*this);
}

void PublisherCore::on_expelled(const Error& why) {
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  break_down(why);
  loop_.wake(*this);
}

// A conflict may be with a predecessor whose death the registry is just learning of.
control::Grant PublisherCore::claim_name() {
  for (const Time limit = Clock::now() + kHandover;; std::this_thread::sleep_for(kHandover / 20)) {
    try {
      const control::Admission admission = enrol();
      if (!admission.same_source.empty()) {
        engine::log_warning(
            fmt::format("{}: the publisher {} has the source id {} too, so subscribers cannot tell the two "
                        "apart; give each its own",
                        stream_, engine::quote(admission.same_source), source_));
      }
      return admission.grants.at(epoch());
    } catch (const Error& error) {
      if (error.code() != ErrorCode::conflict || Clock::now() >= limit) throw;
    }
  }
}

void PublisherCore::open(const PublisherOptions& options) {
  if (options.partitions > description_.frame_bytes)
    engine::fail(ErrorCode::invalid_argument, "frames of {} B cannot have {} partitions",
                 description_.frame_bytes, options.partitions);
  const std::size_t partition =
      options.partitions > 1 ? divide_up(description_.frame_bytes, options.partitions) : 0;
  const mcast::LinkSetup setup{.device = &device_,
                               .regions = window_.regions,
                               .frame_bytes = description_.frame_bytes,
                               .control_bytes = description_.control_bytes,
                               .partition_bytes = static_cast<std::uint32_t>(partition),
                               .require_gpu_direct = options.require_gpu_direct};
  NetworkOpener network(
      {*runtime_, stream_, options, setup, dispatcher_, reach_, [this] { loop_.wake(*this); }});
  stripe_groups_ = network.stripe_groups();
  // The transports need the groups, and subscribers need the transports' ports: so, twice.
  const control::Grant grant = claim_name();
  grant_ = grant;
  keys_ = grant.keyring();
  if (keys_) {
    check_sealable(options.require_gpu_direct && options.transport != Transport::local);
    tickets_ = std::make_shared<mcast::Tickets>();
    tickets_->replace(grant.tickets);
    reach_.mark_sealed();
    network.seal_with(keys_);
  }
  open_senders(options, grant, network);
  loop_.add(*this);
  member_.counters = counters();
  // A subscriber that turns this publisher down leaves the registry, so they are counted again and again.
  // One that asks to be called needs longer.
  // A later one may have joined in the place of one that was counted, so the count must hold twice.
  const Time opened = Clock::now();
  std::uint32_t reached = 0;
  for (Time limit = opened + kWelcomeLimit; Clock::now() < limit;) {
    const control::Admission admission = enrol();
    take_admission(admission);
    const std::uint32_t waiting = admission.waiting;
    for (const control::Invitation& invitation : admission.invitations) {
      if (reach_.invite(invitation)) limit = opened + 2 * kWelcomeLimit;
    }
    const Result<> came = await(kRecount, [&] { return stats_.joined >= waiting; });
    if (came ? waiting <= std::exchange(reached, waiting) : came.outcome() != Outcome::timed_out) return;
  }
}

Path PublisherCore::add_sender(Transport transport, const PublisherOptions& options,
                               const control::Grant& grant, NetworkOpener& network) {
  const mcast::MembershipConfig config{
      .identity = {grant.key, epoch()},
      .ticket = grant.ticket,
      .welcome = {.source = source_, .slots = slots(), .kind = kind_of_source(options)},
      .repair_budget = options.repair_budget,
      .opened_at = opened_at_,
      .tickets = tickets_};
  if (transport != Transport::local) return network.open(transport, grant, config, senders_);
  mcast::local::LocalSender::Setup setup{&device_,
                                         memory_.device,
                                         window_.file,
                                         window_.slots.stride,
                                         description_.frame_bytes,
                                         description_.control_bytes};
  setup.early = early_.get();
  if (window_.spare) setup.move_slot = [this](mcast::SlotId slot) { moved_ = slot; };
  mcast::TransportSender& sender =
      *senders_.emplace_back(std::make_unique<mcast::local::LocalSender>(setup, config, dispatcher_));
  reach_.add(sender, transport);
  return sender.path();
}

void PublisherCore::open_senders(const PublisherOptions& options, const control::Grant& grant,
                                 NetworkOpener& network) {
  const engine::NodeScope near(node_);
  std::vector<Path> paths;
  std::string passed_over;
  for (const Transport transport : kByPreference) {
    if (!permits(options.transport, transport)) continue;
    try {
      paths.push_back(add_sender(transport, options, grant, network));
      paths.back().why += passed_over;
      engine::log_info(
          fmt::format("publishing {} by {}: {}", stream_, describe_way(paths.back()), paths.back().why));
    } catch (const Error& error) {
      // Strictness is about the network, so `local` alone does not satisfy it.
      const bool needed =
          paths.empty() || (options.require_gpu_direct && paths.back().transport == Transport::local);
      const bool last_hope = options.transport == transport || (transport == kByPreference.back() && needed);
      if (last_hope || error.code() == ErrorCode::invalid_argument)
        throw Error(error.code(), error.what() + passed_over);
      const std::string why = fmt::format("; not {}: {}", to_string(transport), error.what());
      if (error.code() != ErrorCode::unavailable) engine::log_warning(stream_ + why);
      passed_over += why;
    }
  }
  const std::lock_guard lock(mutex_);
  local_ = dynamic_cast<mcast::local::LocalSender*>(senders_.front().get());
  paths_ = std::move(paths);
}

// For a publisher that gives up waiting for its end.
void PublisherCore::count_unserved() {
  std::vector<std::string> names = dispatcher_.unserved();
  if (names.empty() && pending_.has_slots()) names = dispatcher_.absent();
  if (names.empty()) return;
  stats_.abandoned_subscribers += names.size();
  stats_.dropped_subscribers += names.size();
  engine::log_warning(fmt::format("{} closed with frames still owed to {}", stream_, Holders::quoted(names)));
}

void PublisherCore::close() {
  std::call_once(closing_, [this] {
    loop_.remove(*this);
    {
      const std::lock_guard lock(mutex_);
      end_burst();
      if (ending_ && !done_) count_unserved();
      closed_ = true;
      local_ = nullptr;
      stats_.subscribers = stats_.lossless_subscribers = 0;
      senders_.clear();
    }
    changed_.notify_all();
    runtime_->leases().drop(member_.id);
    reach_.close();
  });
}

}  // namespace framecast::pipeline
