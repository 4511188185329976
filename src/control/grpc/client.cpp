#include "control/client.hpp"

#include <absl/synchronization/mutex.h>
#include <grpc/grpc_security_constants.h>
#include <grpc/support/log.h>
#include <grpcpp/channel.h>

#include <mutex>
#include <set>
#include <thread>

#include "control/grpc/convert.hpp"
#include "control/grpc/dialler.hpp"
#include "control/grpc/outage.hpp"
#include "control/grpc/presence.hpp"
#include "control/letterboxes.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/text.hpp"

namespace framecast::control {
namespace {

// For reports and leaving, which the lease makes good and which must not hold up a program's exit. It is also
// how long a daemon may first be silent before another is tried.
constexpr Duration kCourtesyLimit = std::chrono::seconds(1);
constexpr Duration kTakeoverPause = std::chrono::milliseconds(1);
constexpr Duration kRoundPause = std::chrono::milliseconds(25);
constexpr Duration kHandshakeLimit = std::chrono::milliseconds(250);

// Counters stay at the daemon that each member reports to.
void take_counters(std::vector<Stream>& streams, const v1::ListResponse& other) {
  std::map<MemberId, const v1::Counters*> reported;
  for (const v1::Stream& stream : other.streams()) {
    for (const auto* members : {&stream.publishers(), &stream.subscribers()}) {
      for (const v1::Member& member : *members) reported[member.id()] = &member.counters();
    }
  }
  for (Stream& stream : streams) {
    for (auto* members : {&stream.publishers, &stream.subscribers}) {
      for (Member& member : *members) {
        const auto found = reported.find(member.id);
        if (member.counters.reported_ns == 0 && found != reported.end())
          member.counters = unpack(*found->second);
      }
    }
  }
}

class GrpcControl final : public Control {
 public:
  GrpcControl(std::unique_ptr<Dialler> dialler, Duration timeout, const Credentials& credentials = {})
      : dialler_(std::move(dialler)),
        timeout_(timeout),
        token_file_(credentials.token_file),
        token_(credentials.token) {
    call(&Stub::Report, v1::ReportRequest(), true);  // It needs no right, but a registry that knows us.
  }

  [[nodiscard]] engine::Address address() const override { return dialler_->address(); }
  [[nodiscard]] std::string name() const override { return dialler_->name(); }
  [[nodiscard]] std::string certificate() const override {
    const std::lock_guard lock(mutex_);
    return certificate_;
  }

  Admission enrol(const Enrolment& enrolment) override {
    if (enrolment.description) {
      v1::OpenRequest request;
      pack(enrolment, request);
      const v1::OpenResponse response = call(&Stub::Open, request, true);
      return {{{enrolment.member.id, unpack(response.grant())}},
              response.waiting(),
              response.same_source(),
              unpack(response.invitations())};
    }
    v1::JoinRequest request;
    request.set_stream(enrolment.stream);
    pack(enrolment.member, *request.mutable_member());
    if (enrolment.wanted) request.set_publisher(*enrolment.wanted);
    const v1::JoinResponse response = call(&Stub::Join, request, true);
    Admission admission;
    for (const auto& grant : response.grants()) admission.grants[grant.first] = unpack(grant.second);
    if (response.has_past_run()) admission.past_runs = {unpack(response.past_run())};
    for (const v1::PastRun& run : response.matching_runs()) admission.past_runs.push_back(unpack(run));
    return admission;
  }

  void leave(MemberId member) override {
    v1::LeaveRequest request;
    request.set_member(member);
    std::unique_lock lock(mutex_);
    const auto presence = presences_.extract(member);
    lock.unlock();
    call(&Stub::Leave, request, false);
  }

  std::vector<MemberId> report(const Reports& reports) override {
    v1::ReportRequest request;
    pack(reports, request);
    const v1::ReportResponse response = call(&Stub::Report, request, false);
    report_interval_ = std::max<Duration>(std::chrono::milliseconds(response.interval_ms()), kReportInterval);
    return {response.unknown().begin(), response.unknown().end()};
  }

  [[nodiscard]] Duration report_interval() const override { return report_interval_; }

  std::vector<Stream> list(const std::string& name) override {
    v1::ListRequest request;
    request.set_stream(name);
    v1::ListResponse response = call(&Stub::List, request, true);
    std::vector<Stream> streams;
    for (const v1::Stream& stream : response.streams()) streams.push_back(unpack(stream));
    for (const Dialler::Channel& server : dialler_->servers()) {
      if (!name.empty() || server == line()->channel) continue;
      Stub other(server);
      if (try_once(other, &Stub::List, request, response, kCourtesyLimit).ok())
        take_counters(streams, response);
    }
    return streams;
  }

  void watch(const std::string& name, const std::stop_token& stop, const Watcher& watcher) override {
    const std::shared_ptr<Line> used = line();
    grpc::ClientContext context;
    show_token(context, token());
    const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
    const std::stop_callback move_on(used->given_up.get_token(), [&] { context.TryCancel(); });
    v1::WatchRequest request;
    request.set_stream(name);
    request.set_changes_only(true);
    const auto reader = used->stub->Watch(&context, request);
    v1::WatchResponse response;
    for (Stream stream; reader->Read(&response);) {
      if (!response.partial()) stream = {};
      stream.apply(unpack(response.stream()), {response.gone().begin(), response.gone().end()});
      if (watcher(stream)) return;  // The context cancels the call as it goes.
    }
    const grpc::Status status = reader->Finish();
    if (stop.stop_requested()) return;
    renew_credentials(used);
    raise(status);
  }

 private:
  using Stub = v1::Control::Stub;
  template <class Request, class Response>
  using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);

  struct Line {
    Dialler::Channel channel;
    std::shared_ptr<Stub> stub;
    std::stop_source given_up{};
  };

  // Gives the next in place of one that has `failed`.
  std::shared_ptr<Line> line(const std::shared_ptr<Line>& failed = nullptr) {
    const std::lock_guard lock(mutex_);
    if (line_ != failed) return line_;
    Dialler::Channel channel = dialler_->dial();
    if (line_ && channel == line_->channel) return line_;
    if (line_) line_->given_up.request_stop();
    return line_ = std::make_shared<Line>(Line{channel, v1::Control::NewStub(channel)});
  }

  [[nodiscard]] std::string token() const {
    const std::lock_guard lock(mutex_);
    return token_;
  }

  // Returns whether their files have changed.
  bool renew_credentials(const std::shared_ptr<Line>& used) {
    const bool certificates = dialler_->renew();
    if (certificates) line(used);
    try {
      const std::string fresh = token_file_.empty() ? token() : read_token(token_file_);
      const std::lock_guard lock(mutex_);
      return std::exchange(token_, fresh) != fresh || certificates;
    } catch (const Error& error) {
      engine::log_info(fmt::format("the token stays as it was: {}", error.what()));
      return certificates;
    }
  }

  // Before the member is enrolled, so that there is no moment at which its death would leave it listed.
  // Gives the one that it replaces, which keeps the member at another daemon until it has moved.
  std::unique_ptr<Presence> attend(const std::shared_ptr<Stub>& used, MemberId member) {
    const std::lock_guard lock(mutex_);
    std::unique_ptr<Presence>& presence = presences_[member];
    if (presence && presence->lasts(used)) return nullptr;
    return std::exchange(presence, std::make_unique<Presence>(used, member, token_));
  }

  template <class Request, class Response>
  grpc::Status try_once(Stub& stub, Method<Request, Response> method, const Request& request,
                        Response& response, Duration limit) {
    grpc::ClientContext context;
    show_token(context, token());
    context.set_deadline(std::chrono::system_clock::now() + limit);
    grpc::Status status = (stub.*method)(&context, request, &response);
    if (status.ok()) std::call_once(greeted_, [&] { note_certificate(context); });
    return status;
  }

  void note_certificate(const grpc::ClientContext& context) {
    const std::shared_ptr<const grpc::AuthContext> peer = context.auth_context();
    if (!peer) return;
    const std::lock_guard lock(mutex_);
    for (const grpc::string_ref& text : peer->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME))
      certificate_.assign(text.data(), text.size());
  }

  // A patient call waits for a daemon that is still starting; another tries each daemon once, and again if
  // one is just connecting. Every call may be repeated without harm.
  template <class Request, class Response>
  Response call(Method<Request, Response> method, const Request& request, bool patient) {
    const Time deadline =
        Clock::now() + std::min<Duration>(patient ? timeout_ : kCourtesyLimit, std::chrono::hours(24));
    const std::size_t servers = dialler_->ways();
    const bool embedded = servers == 0;
    Duration limit = servers > 1 ? kCourtesyLimit : deadline - Clock::now();
    grpc::Status failure;
    std::unique_ptr<Presence> earlier;
    std::set<Dialler::Channel> tried;
    for (std::size_t tries = 1;; ++tries) {
      std::shared_ptr<Line> used = line();
      if (!std::is_same_v<Request, v1::LeaveRequest> && dialler_->outdated()) used = line(used);
      if constexpr (requires { request.member().id(); }) {
        std::unique_ptr<Presence> replaced = attend(used->stub, request.member().id());
        if (!earlier) earlier = std::move(replaced);
      }
      Response response;
      const grpc::Status status =
          try_once(*used->stub, method, request, response, std::min(limit, deadline - Clock::now()));
      if (status.ok()) return response;
      if (status.error_code() == grpc::UNAUTHENTICATED && renew_credentials(used)) continue;
      check_accepted(status);
      const bool silent = status.error_code() == grpc::DEADLINE_EXCEEDED;
      // A daemon that has lost etcd has more to tell than one that is dead.
      if (failure.ok() || (!silent && !is_outage(failure))) failure = status;
      // Nobody takes over the embedded registry just to leave it.
      if (embedded && (std::is_same_v<Request, v1::LeaveRequest> || Clock::now() >= deadline)) raise(failure);
      line(used);
      if (embedded) {
        std::this_thread::sleep_for(kTakeoverPause);
      } else if (tried.insert(used->channel); tries % servers == 0) {
        if (std::is_same_v<Request, v1::LeaveRequest> || Clock::now() >= deadline) raise(failure);
        if (!reconnect(std::exchange(tried, {}), patient ? kRoundPause : kHandshakeLimit) && !patient)
          raise(failure);
        if (silent) limit *= 2;
      }
      if (Clock::now() >= deadline) raise(failure);
    }
  }

  // gRPC works on a connection only while some thread waits on it, or else takes a step every 5 s, at which
  // pace a TLS handshake never ends. Returns whether any has just connected.
  static bool reconnect(const std::set<Dialler::Channel>& channels, Duration limit) {
    const Time began = Clock::now();
    bool connected = false;
    for (const Dialler::Channel& channel : channels) {
      if (channel->GetState(true) == GRPC_CHANNEL_READY) continue;
      connected |= channel->WaitForConnected(std::chrono::system_clock::now() + limit / std::ssize(channels));
    }
    std::this_thread::sleep_until(began + kRoundPause);
    return connected;
  }

  static void check_accepted(const grpc::Status& status) {
    const std::string why = engine::printable(status.error_message());
    switch (status.error_code()) {
      case grpc::INVALID_ARGUMENT: throw Error(ErrorCode::invalid_argument, why);
      case grpc::FAILED_PRECONDITION: throw Error(ErrorCode::conflict, why);
      case grpc::RESOURCE_EXHAUSTED: throw Error(ErrorCode::exhausted, why);
      case grpc::UNAUTHENTICATED: throw Error(ErrorCode::denied, why);
      case grpc::PERMISSION_DENIED: throw Error(ErrorCode::denied, why, ErrorCause::no_right);
      default: break;
    }
  }

  [[noreturn]] void raise(const grpc::Status& status) const {
    check_accepted(status);
    const std::string why = engine::printable(status.error_message());
    if (is_outage(status))
      throw Error(ErrorCode::unreachable, fmt::format("{} cannot serve: {}", name(), why),
                  ErrorCause::no_etcd);
    engine::fail(ErrorCode::unreachable, "cannot reach {} ({}); {}", name(), describe(status),
                 dialler_->remedy());
  }

  std::unique_ptr<Dialler> dialler_;
  Duration timeout_;
  std::string token_file_;
  std::atomic<Duration> report_interval_ = kReportInterval;
  std::once_flag greeted_;
  mutable std::mutex mutex_;
  std::string token_;
  std::string certificate_;
  std::shared_ptr<Line> line_;
  std::map<MemberId, std::unique_ptr<Presence>> presences_;
};

}  // namespace

std::shared_ptr<Control> connect(const std::string& daemons, Duration timeout,
                                 const Credentials& credentials) {
  if (daemons.empty()) return with_letterboxes(std::make_unique<GrpcControl>(dial_embedded(), timeout));
  std::unique_ptr<Dialler> dialler;
  try {
    dialler = dial_servers(engine::split_list(daemons), credentials.tls, credentials.token.empty());
  } catch (const Error& error) {
    if (error.code() != ErrorCode::denied) throw;
    engine::fail(ErrorCode::invalid_argument, "{}; set FRAMECAST_TLS_CA, or give no token", error.what());
  }
  return std::make_shared<GrpcControl>(std::move(dialler), timeout, credentials);
}

void adopt_grpc() {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  gpr_set_log_function(
      [](gpr_log_func_args* entry) { engine::log_info("gRPC: " + engine::quote(entry->message)); });
}

}  // namespace framecast::control
