// Apart from server.cpp, so that only the daemon links the reflection library.
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>

#include "control/grpc/server.hpp"

namespace framecast::control {

void enable_introspection() {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
}

}  // namespace framecast::control
