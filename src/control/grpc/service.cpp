#include "control/grpc/service.hpp"

#include <grpc/grpc_security_constants.h>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"

namespace framecast::control {
namespace {

// Enough writes at once for etcd to commit them in batches.
constexpr std::size_t kWriters = 32;
constexpr Duration kRefusalPause = std::chrono::milliseconds(100);

std::pair<grpc::StatusCode, const char*> status_of(const Error& error, bool identified) {
  switch (error.code()) {
    case ErrorCode::invalid_argument: return {grpc::INVALID_ARGUMENT, "INVALID_ARGUMENT"};
    case ErrorCode::conflict: return {grpc::FAILED_PRECONDITION, "FAILED_PRECONDITION"};
    case ErrorCode::exhausted: return {grpc::RESOURCE_EXHAUSTED, "RESOURCE_EXHAUSTED"};
    case ErrorCode::unreachable: return {grpc::UNAVAILABLE, "UNAVAILABLE"};
    case ErrorCode::denied:
      if (identified) return {grpc::PERMISSION_DENIED, "PERMISSION_DENIED"};
      return {grpc::UNAUTHENTICATED, "UNAUTHENTICATED"};
    default: return {grpc::INTERNAL, "INTERNAL"};
  }
}

}  // namespace

Service::Service(const Server::Options& options, Store& store)
    : access_{options.clients, !options.tls.authority.empty(), options.closed},
      keys_(access_, {!options.tls.certificate.empty(), options.tls.authority, options.clear_streams}),
      expelled_(store.review([this](const std::string& owner, const std::string& record, bool publishes) {
        return access_.allows(owner, publishes ? Right::publish : Right::subscribe, record);
      })),
      on_call_(options.on_call),
      store_(store),
      workers_(store.shared() ? kWriters : 0) {
  if (!options.tls.certificate.empty()) store_.set_policy(keys_.digest());
  const Store::Lock lock = store_.lock();
  store_.observe([this](const std::string& name, MemberId publisher) {
    for (auto [entry, end] = calls_.watchers.equal_range(name); entry != end; ++entry)
      entry->second->on_change(publisher);
  });
}

Service::~Service() {
  const Store::Lock lock = store_.lock();
  store_.observe(nullptr);
}

bool Service::check_store() {
  const std::string outage = store_.outage();
  if (outage.empty()) return true;
  const Store::Lock lock = store_.lock();
  for (const auto& [name, watcher] : calls_.watchers) watcher->end(outage_status(outage));
  return false;
}

void Service::stop() {
  const Store::Lock lock = store_.lock();
  calls_.stopping = true;
  for (const auto& [name, watcher] : calls_.watchers) watcher->end(LongCalls::stopped());
  for (const auto& [member, attendance] : calls_.attending) attendance->end(LongCalls::stopped());
}

const Principal& Service::identify(const Context& context) const {
  constexpr std::string_view kScheme = "Bearer ";
  std::string_view token;
  const auto& metadata = context.client_metadata();
  if (const auto header = metadata.find("authorization"); header != metadata.end()) {
    token = {header->second.data(), header->second.size()};
    if (token.starts_with(kScheme)) token.remove_prefix(kScheme.size());
  }
  std::vector<std::string> certified;
  if (access_.checks_certificates) {
    for (const char* property : {GRPC_X509_CN_PROPERTY_NAME, GRPC_X509_SAN_PROPERTY_NAME}) {
      for (const grpc::string_ref& name : context.auth_context()->FindPropertyValues(property)) {
        certified.emplace_back(name.data(), name.size());
      }
    }
  }
  return access_.identify(token, certified);
}

// A client that keeps trying must not fill the log.
void Service::log_refusal(const char* call, const Context& context, const std::string& why) {
  const Time now = Clock::now();
  if (now < quiet_until_.load()) return;
  quiet_until_ = now + kRefusalPause;
  engine::log_warning(fmt::format("refused {} from {}: {}", call, context.peer(), why));
}

grpc::Status Service::attempt(const char* call, const Context& context, const Work& work,
                              std::optional<MemberId> member) {
  // Its client may be gone from the settings, and must not take that for credentials that are being renewed.
  bool identified = member && expelled_.contains(*member);
  try {
    const Principal& client = identify(context);
    identified = true;
    work(client);
    if (on_call_) on_call_(call, "OK");
    return grpc::Status::OK;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::denied) log_refusal(call, context, error.what());
    const auto [code, name] = status_of(error, identified);
    if (on_call_) on_call_(call, name);
    return error.cause() == ErrorCause::no_etcd ? outage_status(error.what())
                                                : grpc::Status(code, error.what());
  }
}

Service::Reactor* Service::answer(const char* call, Context* context, std::optional<MemberId> member,
                                  Work work) {
  Reactor* reactor = context->DefaultReactor();
  const auto finish = [=, this, work = std::move(work)] {
    reactor->Finish(context->IsCancelled() ? grpc::Status::CANCELLED : attempt(call, *context, work, member));
  };
  if (member) {
    workers_.run(*member, finish);
  } else {
    finish();
  }
  return reactor;
}

Service::Reactor* Service::Open(Context* context, const v1::OpenRequest* request,
                                v1::OpenResponse* response) {
  return answer("Open", context, request->member().id(), [=, this](const Principal& client) {
    client.demand(Right::publish, request->stream());
    Enrolment enrolment = unpack(*request);
    enrolment.owner = client.name;
    keys_.apply(enrolment);
    Admission admission = store_.enrol(enrolment);
    Grant& grant = admission.grants.at(enrolment.member.id);
    keys_.tailor_for_publisher(grant, enrolment.stream);
    pack(grant, *response->mutable_grant());
    response->set_waiting(admission.waiting);
    response->set_same_source(admission.same_source);
    pack(admission.invitations, *response->mutable_invitations());
  });
}

Service::Reactor* Service::Join(Context* context, const v1::JoinRequest* request,
                                v1::JoinResponse* response) {
  return answer("Join", context, request->member().id(), [=, this](const Principal& client) {
    client.demand(Right::subscribe, request->stream());
    Enrolment enrolment{
        .stream = request->stream(), .member = unpack(request->member()), .owner = client.name};
    if (request->has_publisher()) enrolment.wanted = request->publisher();
    keys_.apply(enrolment);
    Admission admission = store_.enrol(enrolment);
    for (auto& [id, grant] : admission.grants) {
      KeyPolicy::tailor_for_subscriber(grant, enrolment.stream, client.name);
      pack(grant, (*response->mutable_grants())[id]);
    }
    for (const PastRun& run : admission.past_runs)
      pack(run,
           is_pattern(enrolment.stream) ? *response->add_matching_runs() : *response->mutable_past_run());
  });
}

Service::Reactor* Service::Leave(Context* context, const v1::LeaveRequest* request,
                                 v1::LeaveResponse* /*response*/) {
  return answer("Leave", context, request->member(), [=, this](const Principal& client) {
    store_.leave(request->member(), client.name, Store::Parting::left);
  });
}

Service::Reactor* Service::Attend(Context* context, const v1::AttendRequest* request,
                                  v1::AttendResponse* /*response*/) {
  std::string owner;
  const grpc::Status verdict =
      attempt("Attend", *context, [&](const Principal& client) { owner = client.name; });
  if (verdict.ok()) return new Attendance(calls_, request->member(), owner);
  Reactor* refusal = context->DefaultReactor();
  refusal->Finish(verdict);
  return refusal;
}

Service::Reactor* Service::Report(Context* context, const v1::ReportRequest* request,
                                  v1::ReportResponse* response) {
  return answer("Report", context, std::nullopt, [=, this](const Principal& client) {
    Reports reports = unpack(*request);
    std::erase_if(reports, [&](const auto& report) {
      const auto found = expelled_.find(report.first);
      const bool expelled = found != expelled_.end() && found->second == client.name;
      if (expelled) response->add_unknown(report.first);
      return expelled;
    });
    for (const MemberId id : store_.report(reports, client.name)) response->add_unknown(id);
    const Store::Lock lock = store_.lock();
    if (const Duration interval = store_.registry().interval_for(reports); interval != kReportInterval)
      response->set_interval_ms(static_cast<std::uint32_t>(interval / std::chrono::milliseconds(1)));
  });
}

Service::Reactor* Service::List(Context* context, const v1::ListRequest* request,
                                v1::ListResponse* response) {
  return answer("List", context, std::nullopt, [=, this](const Principal& client) {
    client.demand(Right::observe, request->stream());
    store_.for_each(request->stream(), [&](const Stream& stream) {
      if (client.may(Right::observe, stream.name)) pack(stream, *response->add_streams());
    });
  });
}

grpc::ServerWriteReactor<v1::WatchResponse>* Service::Watch(Context* context,
                                                            const v1::WatchRequest* request) {
  const grpc::Status verdict = attempt("Watch", *context, [&](const Principal& client) {
    check_record_name(request->stream());
    client.demand(Right::observe, request->stream());
  });
  return new Watcher(calls_, *request, verdict);
}

}  // namespace framecast::control
