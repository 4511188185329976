#pragma once

// The status of a daemon that answers, but cannot reach etcd.

#include <grpcpp/support/status.h>

#include "framecast/v1/control.pb.h"

namespace framecast::control {

inline grpc::Status outage_status(const std::string& why) {
  v1::Outage details;
  details.set_code(grpc::UNAVAILABLE);
  details.set_message(why);
  return {grpc::UNAVAILABLE, why, details.SerializeAsString()};
}

inline bool is_outage(const grpc::Status& status) {
  return status.error_code() == grpc::UNAVAILABLE && !status.error_details().empty();
}

}  // namespace framecast::control
