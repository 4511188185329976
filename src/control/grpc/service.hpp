#pragma once

#include "control/grpc/long_calls.hpp"
#include "control/grpc/server.hpp"
#include "control/key_policy.hpp"

namespace framecast::control {

/// Answers the calls of control.proto, for callers that have the right.
class Service final : public v1::Control::CallbackService {
 public:
  Service(const Server::Options& options, Store& store);
  ~Service() override;

  /// Sends the watchers away, if the store has an outage. Returns whether it has none.
  bool check_store();
  /// Ends the long calls, and any that come later, without removing their members.
  void stop();

 private:
  using Context = grpc::CallbackServerContext;
  using Reactor = grpc::ServerUnaryReactor;
  using Work = std::function<void(const Principal&)>;

  Reactor* Open(Context* context, const v1::OpenRequest* request, v1::OpenResponse* response) override;
  Reactor* Join(Context* context, const v1::JoinRequest* request, v1::JoinResponse* response) override;
  Reactor* Leave(Context* context, const v1::LeaveRequest* request, v1::LeaveResponse* response) override;
  Reactor* Attend(Context* context, const v1::AttendRequest* request, v1::AttendResponse* response) override;
  Reactor* Report(Context* context, const v1::ReportRequest* request, v1::ReportResponse* response) override;
  Reactor* List(Context* context, const v1::ListRequest* request, v1::ListResponse* response) override;
  grpc::ServerWriteReactor<v1::WatchResponse>* Watch(Context* context,
                                                     const v1::WatchRequest* request) override;

  [[nodiscard]] const Principal& identify(const Context& context) const;
  grpc::Status attempt(const char* call, const Context& context, const Work& work,
                       std::optional<MemberId> member = {});
  /// Work that changes a `member` runs after all earlier changes to it.
  Reactor* answer(const char* call, Context* context, std::optional<MemberId> member, Work work);
  void log_refusal(const char* call, const Context& context, const std::string& why);

  Access access_;
  KeyPolicy keys_;
  std::map<MemberId, std::string> expelled_;  // When this service began, with their owners.
  std::function<void(const char*, const char*)> on_call_;
  Store& store_;
  Workers workers_;
  LongCalls calls_{store_, workers_};
  std::atomic<Time> quiet_until_{};
};

}  // namespace framecast::control
