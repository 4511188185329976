#include "pipeline/channel/meeting.hpp"

#include "control/rules.hpp"
#include "engine/log.hpp"
#include "mcast/transports.hpp"

namespace framecast::pipeline {
namespace {

using engine::fail;

constexpr Duration kCallLimit = std::chrono::seconds(3);
constexpr Duration kLongestPause = std::chrono::milliseconds(400);
// A listener that does not answer may have died. If the registry lists it for longer than this, it has not.
constexpr Duration kListenerPatience = control::kLease + 2 * kCallLimit;

// Returns whether the listener answered in time.
bool greet(Pipe& pipe, Handshake& handshake, const std::stop_token& stop, const engine::Notifier& notifier) {
  bool sent = false;
  for (const Time limit = Clock::now() + kCallLimit; Clock::now() < limit && !stop.stop_requested();) {
    if (handshake.hear(pipe, Handshake::kAnswer)) return true;
    sent = sent || handshake.say(pipe, Handshake::kGreeting);
    if (!pipe.fault().empty()) break;
    std::array watched{pollfd{notifier.fd(), POLLIN, 0}, pollfd{pipe.fd(), POLLIN, 0}};
    engine::poll_until(watched, limit);
    notifier.clear();
  }
  return false;
}

}  // namespace

Meeting::Meeting(Runtime& runtime, BlockPool& pool, const std::string& name, const std::string& peer,
                 const ChannelOptions& options)
    : runtime_(runtime),
      pool_(pool),
      record_(control::channel_record(name, peer)),
      listens_(name < peer),
      transport_(options.transport),
      device_(runtime.device(options.memory)),
      member_(Runtime::new_member(name)) {
  control::check_stream_name(name, "endpoint");
  control::check_stream_name(peer, "endpoint");
  if (name == peer) fail(ErrorCode::invalid_argument, "a channel's two ends need different names");
  if (transport_ == Transport::udp || transport_ == Transport::local) {
    fail(ErrorCode::invalid_argument, "a channel goes by rdma or tcp, not {}", to_string(transport_));
  }
  check_positive("silence_limit", options.silence_limit);
  mcast::check_transport(transport_);
  try {
    const control::Admission admission = enrol();
    if (listens_) listen(admission.grants.at(member_.id));
  } catch (const Error&) {
    runtime_.leases().drop(member_.id);
    throw;
  }
}

// The listeners need the grant, and the caller needs their ports.
void Meeting::listen(const control::Grant& grant) {
  grant_ = grant;
  handshake_.ticket = grant.ticket;
  for (const Transport transport : {Transport::rdma, Transport::tcp}) {
    std::unique_ptr<Pipe> pipe = open(transport, std::nullopt, grant);
    if (!pipe) continue;
    member_.endpoints.push_back(endpoint_of(transport, *pipe));
    listeners_.push_back(std::move(pipe));
  }
  enrol();
}

control::Endpoint Meeting::endpoint_of(Transport transport, const Pipe& listener) const {
  return {.transport = transport,
          .address = runtime_.routing().public_address(transport, listener.address()),
          .sealed = listener.path().sealed};
}

control::Admission Meeting::enrol() {
  control::Enrolment enrolment{record_, member_};
  if (listens_) enrolment.description.emplace();
  enrolment.grant = grant_;
  // A plain copy would share its text by a count that ThreadSanitizer cannot see.
  Leases::Hooks hooks{.expelled = [this](const Error& why) {
    const std::lock_guard lock(mutex_);
    expulsion_.emplace(why.code(), why.what(), why.cause());
    if (waiter_ != nullptr) waiter_->notify();
  }};
  if (listens_)
    hooks.readmitted = [this](const control::Admission& admission) {
      const std::lock_guard lock(mutex_);
      latest_grant_ = admission.grants.at(member_.id);
      if (waiter_ != nullptr) waiter_->notify();
    };
  const control::Admission admission =
      runtime_.leases().hold(enrolment, [] { return control::Counters(); }, hooks);
  if (listens_) hooks.readmitted(admission);
  return admission;
}

// Until the ends have met, a new key means new listeners. After that they keep the key that they have.
void Meeting::follow_rights() {
  for (;;) {
    std::unique_lock lock(mutex_);
    if (expulsion_) throw Error(*expulsion_);
    const std::optional<control::Grant> latest = std::exchange(latest_grant_, std::nullopt);
    lock.unlock();
    if (!latest || !grant_ || latest->key_id == grant_->key_id) return;
    listeners_.clear();
    member_.endpoints.clear();
    listen(*latest);
  }
}

// Gives null if this end does not allow the transport, or can do without it.
std::unique_ptr<Pipe> Meeting::open(Transport transport, std::optional<engine::Address> remote,
                                    const control::Grant& grant) try {
  if (!permits(transport_, transport)) return nullptr;
  Locality& locality = localities_[transport] = choose_locality(
      runtime_.routing(), device_.bus_address(), remote ? Direction::receive : Direction::send,
      remote.value_or(runtime_.control().address()), transport == Transport::rdma);
  locality.interface.marking = grant.marking;
  return open_at(transport, locality, remote, grant);
} catch (const Error& error) {
  if (transport_ == transport || transport == Transport::tcp) throw;
  passed_over_ = fmt::format("; not rdma: {}", error.what());
  return nullptr;
}

std::unique_ptr<Pipe> Meeting::open_at(Transport transport, const Locality& locality,
                                       std::optional<engine::Address> remote, const control::Grant& grant) {
  const engine::NodeScope near(locality.node);
  // Messages go both ways, and may be of any size.
  const auto limited = [&](Direction way) {
    return !staging_reason(runtime_.routing(), locality.distance, way, limits::kMessageBytes, false).empty();
  };
  const bool staged = !device_.cpu_accessible() && (limited(Direction::send) || limited(Direction::receive));
  return (transport == Transport::rdma ? open_rc_pipe : open_tcp_pipe)(
      {locality.interface, device_, pool_, remote, grant.rc_ticket(), staged, grant.keyring()});
}

std::unique_ptr<Pipe> Meeting::await_caller(const std::stop_token& stop, const engine::Notifier& notifier) {
  {
    const std::lock_guard lock(mutex_);
    waiter_ = &notifier;
  }
  while (!stop.stop_requested()) {
    follow_rights();
    std::vector<pollfd> watched{{notifier.fd(), POLLIN, 0}};
    for (std::unique_ptr<Pipe>& pipe : listeners_) {
      if (handshake_.hear(*pipe, Handshake::kConfirmation)) {
        met_ = {pipe->path().transport, pipe->address()};
        return std::move(pipe);
      }
      watched.push_back({pipe->fd(), POLLIN, 0});
    }
    engine::poll_until(watched, kNever);
    notifier.clear();
  }
  return nullptr;
}

// Silence on rdma may be a listener's pause. Its answer on tcp shows that it runs now, so rdma gets a second
// try.
std::unique_ptr<Pipe> Meeting::call(const control::Member& listener, const control::Grant& grant,
                                    const std::stop_token& stop, const engine::Notifier& notifier) {
  handshake_ = {grant.ticket, static_cast<std::uint32_t>(member_.id) | 1U};
  bool tried = false;
  bool met_silence = false;
  bool second_try = false;
  for (std::size_t next = 0; next < listener.endpoints.size();) {
    const control::Endpoint& endpoint = listener.endpoints[next++];
    if (endpoint.address.is_loopback() && listener.network != member_.network) {
      fail(ErrorCode::unreachable, "the peer on {} keeps to that host's loopback; give it an interface",
           engine::quote(listener.host));
    }
    std::unique_ptr<Pipe> pipe = open(endpoint.transport, endpoint.address, grant);
    if (!pipe) continue;
    tried = true;
    const bool answered = greet(*pipe, handshake_, stop, notifier);
    if (answered && met_silence && !std::exchange(second_try, true)) {
      passed_over_.clear();
      next = 0;
      continue;
    }
    if (answered && handshake_.say(*pipe, Handshake::kConfirmation)) {
      met_ = endpoint;
      listener_ = listener.id;
      listeners_grant_ = grant;
      return pipe;
    }
    met_silence = met_silence || pipe->fault().empty();
    passed_over_ += fmt::format("; not {}: {} at {}", to_string(endpoint.transport),
                                pipe->fault().empty() ? "no answer" : pipe->fault(), endpoint.address.text());
  }
  if (!tried) fail(ErrorCode::unavailable, "the two ends have no transport in common{}", passed_over_);
  return nullptr;
}

void Meeting::part() {
  listeners_.clear();
  runtime_.leases().drop(member_.id);
}

std::unique_ptr<Pipe> Meeting::listen_anew(const Pipe* present) {
  Locality locality = localities_.at(met_.transport);
  const std::optional<engine::Interface> now =
      locality.interface.among(engine::usable_interfaces(), met_.address);
  if (!now || now->address.family() != met_.address.family()) return nullptr;
  if (present != nullptr && present->address().ip == now->address.ip) return nullptr;
  locality.interface = *now;
  return open_at(met_.transport, locality, std::nullopt, grant_.value_or(control::Grant()));
}

void Meeting::announce(const Pipe& listener) {
  member_.endpoints = {endpoint_of(met_.transport, listener)};
  runtime_.control().report({});  // A brief call, as the connection from the old address is dead.
  enrol();
}

std::unique_ptr<Pipe> Meeting::call_again(engine::Address remote) {
  return open(met_.transport, remote, listeners_grant_);
}

void Meeting::watch_listener(const std::stop_token& stop,
                             const std::function<void(engine::Address)>& on_address) const {
  runtime_.control().watch(record_, stop, [&](const control::Stream& record) {
    const auto listed = std::ranges::find(record.publishers, listener_, &control::Member::id);
    // At first it may still be listed as it was when they met.
    if (listed != record.publishers.end() && listed->endpoints.size() == 1)
      on_address(listed->endpoints.front().address);
    return false;
  });
}

std::unique_ptr<Pipe> Meeting::hold(const std::stop_token& stop, const engine::Notifier& notifier) {
  if (listens_) return await_caller(stop, notifier);
  std::map<control::MemberId, Time> first_called;
  for (Duration pause = std::chrono::milliseconds(2); !stop.stop_requested();
       pause = std::min(2 * pause, kLongestPause)) {
    control::Admission admission;
    std::vector<control::Stream> records;
    try {
      admission = enrol();
      if (!admission.grants.empty()) records = runtime_.control().list(record_);
    } catch (const Error& error) {
      if (error.cause() == ErrorCause::no_right) throw;
      engine::log_info(error.what());  // The registry may come back.
    }
    for (const control::Member& listener :
         records.empty() ? std::vector<control::Member>() : records[0].publishers) {
      if (listener.endpoints.empty() || !admission.grants.contains(listener.id)) continue;
      const bool last_try = Clock::now() > first_called.try_emplace(listener.id, Clock::now()).first->second +
                                               kListenerPatience;
      passed_over_.clear();
      if (auto pipe = call(listener, admission.grants.at(listener.id), stop, notifier)) return pipe;
      if (last_try)
        fail(ErrorCode::unreachable, "the peer cannot be reached{}; check the firewall", passed_over_);
    }
    if (!stop.stop_requested()) notifier.wait_until(Clock::now() + pause);
    notifier.clear();
  }
  return nullptr;
}

}  // namespace framecast::pipeline
