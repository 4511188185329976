#include "control/grpc/client.hpp"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "control/grpc/convert.hpp"
#include "engine/fail.hpp"
#include "framecast/v1/control.grpc.pb.h"

namespace framecast::control {
namespace {

// For reports and leaving, which the lease makes good and which must not hold up a program's exit.
constexpr Duration kCourtesyLimit = std::chrono::seconds(1);

std::shared_ptr<grpc::Channel> open_channel(engine::Address daemon) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetMaxReceiveMessageSize(-1);
  return grpc::CreateCustomChannel("ipv4:" + daemon.text(), grpc::InsecureChannelCredentials(), arguments);
}

class GrpcControl final : public Control {
 public:
  GrpcControl(engine::Address daemon, Duration timeout)
      : daemon_(daemon), timeout_(timeout), stub_(v1::Control::NewStub(open_channel(daemon))) {}

  [[nodiscard]] engine::Address address() const override { return daemon_; }

  Admission enrol(const Enrolment& enrolment) override {
    if (!enrolment.description) {
      return {unpack(call(&Stub::Join, request_for<v1::JoinRequest>(enrolment)).grant())};
    }
    auto request = request_for<v1::OpenRequest>(enrolment);
    pack(*enrolment.description, *request.mutable_description());
    const v1::OpenResponse response = call(&Stub::Open, request);
    return {unpack(response.grant()), response.waiting()};
  }

  void leave(MemberId member) override {
    v1::LeaveRequest request;
    request.set_member(member);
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
    const auto reader = stub_->Watch(&context, request);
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
    if (enrolment.grant) pack(*enrolment.grant, *request.mutable_grant());
    return request;
  }

  // A patient call waits for a daemon that is still starting.
  template <class Request, class Response>
  Response call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                const Request& request, bool patient = true) {
    grpc::ClientContext context;
    context.set_wait_for_ready(patient);
    context.set_deadline(std::chrono::system_clock::now() +
                         std::min<Duration>(patient ? timeout_ : kCourtesyLimit, std::chrono::hours(24)));
    Response response;
    const grpc::Status status = (stub_.get()->*method)(&context, request, &response);
    if (!status.ok()) raise(status);
    return response;
  }

  [[noreturn]] void raise(const grpc::Status& status) const {
    switch (status.error_code()) {
      case grpc::INVALID_ARGUMENT: throw Error(ErrorCode::invalid_argument, status.error_message());
      case grpc::FAILED_PRECONDITION: throw Error(ErrorCode::conflict, status.error_message());
      case grpc::RESOURCE_EXHAUSTED: throw Error(ErrorCode::exhausted, status.error_message());
      default:
        engine::fail(
            ErrorCode::unreachable,
            "cannot reach the daemon at {} ({}); start framecastd there, or set FRAMECAST_CONTROL to "
            "its HOST:PORT",
            daemon_.text(),
            status.error_code() == grpc::DEADLINE_EXCEEDED ? "no answer"
                                                           : engine::quote(status.error_message()));
    }
  }

  engine::Address daemon_;
  Duration timeout_;
  std::unique_ptr<Stub> stub_;
};

}  // namespace

std::shared_ptr<Control> connect(engine::Address daemon, Duration timeout) {
  auto control = std::make_shared<GrpcControl>(daemon, timeout);
  control->list("-");  // Any answer proves that a daemon is there.
  return control;
}

}  // namespace framecast::control
