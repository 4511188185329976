#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>
#include <string_view>

#include "engine/fail.hpp"

/// One owner for each verbs handle, and the checks that turn their failures into errors.
namespace framecast::engine::verbs {

template <auto Destroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle* handle) const {
    Destroy(handle);
  }
};

template <class Handle, auto Destroy>
using Owner = std::unique_ptr<Handle, Destroyer<Destroy>>;

using Region = Owner<ibv_mr, ibv_dereg_mr>;
using AddressHandle = Owner<ibv_ah, ibv_destroy_ah>;
using CmId = Owner<rdma_cm_id, rdma_destroy_id>;
/// The queue pair that librdmacm made for an id. It must go before its completion queue and its id.
using QueuePair = Owner<rdma_cm_id, rdma_destroy_qp>;

/// For calls that return a handle, or null with errno.
template <class Handle>
Handle* made(Handle* handle, std::string_view action) {
  check(handle != nullptr ? 0 : -1, action);
  return handle;
}

/// For calls that return zero or an errno value.
inline void succeed(int error, std::string_view action) {
  if (error != 0) fail(ErrorCode::system, "cannot {}: {}", action, error_text(error));
}

inline ibv_sge gather(const std::byte* data, std::size_t bytes, std::uint32_t key) {
  return {reinterpret_cast<std::uintptr_t>(data), static_cast<std::uint32_t>(bytes), key};
}

}  // namespace framecast::engine::verbs
