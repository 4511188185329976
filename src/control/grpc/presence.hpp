#pragma once

#include <grpcpp/completion_queue.h>

#include "control/control.hpp"
#include "framecast/v1/control.grpc.pb.h"

namespace framecast::control {

inline void show_token(grpc::ClientContext& context, const std::string& token) {
  if (!token.empty()) context.AddMetadata("authorization", "Bearer " + token);
}

/// A member's Attend call. It needs no thread, and ends when it is destroyed or the process dies.
class Presence : Immovable {
 public:
  using Stub = v1::Control::Stub;

  Presence(std::shared_ptr<Stub> stub, MemberId member, const std::string& token) : stub_(std::move(stub)) {
    v1::AttendRequest request;
    request.set_member(member);
    show_token(context_, token);
    context_.set_wait_for_ready(true);
    call_ = stub_->AsyncAttend(&context_, request, &queue_);
    call_->Finish(&response_, &status_, this);
  }

  ~Presence() {
    context_.TryCancel();
    queue_.Shutdown();
    while (queue_.Next(&tag_, &ok_)) {
    }
  }

  /// Whether it is still going on, through this stub.
  bool lasts(const std::shared_ptr<Stub>& stub) {
    ended_ = ended_ || queue_.AsyncNext(&tag_, &ok_, std::chrono::system_clock::time_point()) !=
                           grpc::CompletionQueue::TIMEOUT;
    return !ended_ && stub == stub_;
  }

 private:
  std::shared_ptr<Stub> stub_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncResponseReader<v1::AttendResponse>> call_;
  v1::AttendResponse response_;
  grpc::Status status_;
  void* tag_ = nullptr;
  bool ok_ = false;
  bool ended_ = false;
};

}  // namespace framecast::control
