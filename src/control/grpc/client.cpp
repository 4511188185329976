#include "control/grpc/client.hpp"

#include <grpcpp/channel.h>

#include <mutex>
#include <thread>

#include "control/grpc/convert.hpp"
#include "control/grpc/dialler.hpp"
#include "control/grpc/presence.hpp"
#include "engine/fail.hpp"

namespace framecast::control {
namespace {

// For reports and leaving, which the lease makes good and which must not hold up a program's exit.
constexpr Duration kCourtesyLimit = std::chrono::seconds(1);
constexpr Duration kRedialPause = std::chrono::milliseconds(1);

class GrpcControl final : public Control {
 public:
  GrpcControl(std::unique_ptr<Dialler> dialler, Duration timeout)
      : dialler_(std::move(dialler)), timeout_(timeout) {
    list("-");  // Any answer proves that a registry is there.
  }

  [[nodiscard]] engine::Address address() const override { return dialler_->address(); }
  [[nodiscard]] std::string name() const override { return dialler_->name(); }

  Admission enrol(const Enrolment& enrolment) override {
    Admission admission;
    if (!enrolment.description) {
      const v1::JoinResponse response = call(&Stub::Join, request_for<v1::JoinRequest>(enrolment));
      for (const auto& grant : response.grants()) admission.grants[grant.first] = unpack(grant.second);
      return admission;
    }
    auto request = request_for<v1::OpenRequest>(enrolment);
    pack(*enrolment.description, *request.mutable_description());
    if (enrolment.grant) pack(*enrolment.grant, *request.mutable_grant());
    const v1::OpenResponse response = call(&Stub::Open, request);
    return {{{enrolment.member.id, unpack(response.grant())}}, response.waiting()};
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
    for (const auto& [id, counters] : reports) pack(counters, (*request.mutable_members())[id]);
    const v1::ReportResponse response = call(&Stub::Report, request, false);
    return {response.unknown().begin(), response.unknown().end()};
  }

  std::vector<Stream> list(const std::string& name) override {
    v1::ListRequest request;
    request.set_stream(name);
    const v1::ListResponse response = call(&Stub::List, request);
    std::vector<Stream> streams;
    for (const v1::Stream& stream : response.streams()) streams.push_back(unpack(stream));
    return streams;
  }

  void watch(const std::string& name, const std::stop_token& stop, const Watcher& watcher) override {
    grpc::ClientContext context;
    const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
    v1::WatchRequest request;
    request.set_stream(name);
    const std::shared_ptr<Stub> used = stub();
    const auto reader = used->Watch(&context, request);
    v1::WatchResponse response;
    while (reader->Read(&response)) {
      if (watcher(unpack(response.stream()))) return;  // The context cancels the call as it goes.
    }
    const grpc::Status status = reader->Finish();
    if (!stop.stop_requested()) raise(status);
  }

 private:
  using Stub = v1::Control::Stub;

  template <class Request>
  static Request request_for(const Enrolment& enrolment) {
    Request request;
    request.set_stream(enrolment.stream);
    pack(enrolment.member, *request.mutable_member());
    return request;
  }

  // Gives a new stub in place of one that has `failed`.
  std::shared_ptr<Stub> stub(const std::shared_ptr<Stub>& failed = nullptr) {
    const std::lock_guard lock(mutex_);
    if (stub_ == failed) stub_ = v1::Control::NewStub(dialler_->dial());
    return stub_;
  }

  // Before the member is enrolled, so that there is no moment at which its death would leave it listed.
  void attend(const std::shared_ptr<Stub>& used, MemberId member) {
    const std::lock_guard lock(mutex_);
    std::unique_ptr<Presence>& presence = presences_[member];
    if (!presence || !presence->lasts(used)) presence = std::make_unique<Presence>(used, member);
  }

  // A patient call waits for a daemon that is still starting. Every call may be repeated without harm.
  template <class Request, class Response>
  Response call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                const Request& request, bool patient = true) {
    const auto deadline = std::chrono::system_clock::now() +
                          std::min<Duration>(patient ? timeout_ : kCourtesyLimit, std::chrono::hours(24));
    constexpr bool kLeaving = std::is_same_v<Request, v1::LeaveRequest>;
    for (std::shared_ptr<Stub> used = stub();; used = stub(used)) {
      if constexpr (requires { request.member().id(); }) attend(used, request.member().id());
      grpc::ClientContext context;
      context.set_wait_for_ready(patient);
      context.set_deadline(deadline);
      Response response;
      const grpc::Status status = (used.get()->*method)(&context, request, &response);
      if (status.ok()) return response;
      check_accepted(status);
      if (kLeaving || !dialler_->redials() || std::chrono::system_clock::now() >= deadline) raise(status);
      std::this_thread::sleep_for(kRedialPause);
    }
  }

  static void check_accepted(const grpc::Status& status) {
    switch (status.error_code()) {
      case grpc::INVALID_ARGUMENT: throw Error(ErrorCode::invalid_argument, status.error_message());
      case grpc::FAILED_PRECONDITION: throw Error(ErrorCode::conflict, status.error_message());
      case grpc::RESOURCE_EXHAUSTED: throw Error(ErrorCode::exhausted, status.error_message());
      default: break;
    }
  }

  [[noreturn]] void raise(const grpc::Status& status) const {
    check_accepted(status);
    const bool silent = status.error_code() == grpc::DEADLINE_EXCEEDED;
    engine::fail(ErrorCode::unreachable, "cannot reach {} ({}); {}", name(),
                 silent ? "no answer" : engine::quote(status.error_message()), dialler_->remedy());
  }

  std::unique_ptr<Dialler> dialler_;
  Duration timeout_;
  std::mutex mutex_;
  std::shared_ptr<Stub> stub_;
  std::map<MemberId, std::unique_ptr<Presence>> presences_;
};

}  // namespace

std::shared_ptr<Control> connect(engine::Address daemon, Duration timeout) {
  return std::make_shared<GrpcControl>(dial_daemon(daemon), timeout);
}

std::shared_ptr<Control> connect_embedded(Duration timeout) {
  return std::make_shared<GrpcControl>(dial_embedded(), timeout);
}

}  // namespace framecast::control
