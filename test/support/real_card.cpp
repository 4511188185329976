// For programs that are linked to the real verbs.
#include <infiniband/verbs.h>

#include "engine/host.hpp"
#include "standin/fabric.hpp"
#include "support/guarded.hpp"

// A real fabric is there already, and keeps no list of broken rules.
std::shared_ptr<void> framecast::test::open_fabric(const FabricSettings& /*settings*/) {
  return nullptr;
}

std::vector<std::string> framecast::test::fabric_faults() {
  return {};
}

void framecast::test::expect_torn_reads() {}

// The linker sends the product's registrations here, to do for guarded memory what nvidia-peermem does.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" decltype(ibv_reg_mr_iova2) __real_ibv_reg_mr_iova2;
extern "C" ibv_mr* __wrap_ibv_reg_mr_iova2(ibv_pd* domain, void* address, size_t bytes, uint64_t iova,
                                           unsigned access) {
  ibv_mr* region = nullptr;
  const auto attempt = [&] { region = __real_ibv_reg_mr_iova2(domain, address, bytes, iova, access); };
  if (framecast::test::is_guarded(address) && !framecast::test::card_refuses_guarded) {
    framecast::test::while_unguarded(address, bytes, attempt);
  } else {
    attempt();
  }
  return region;
}

// With FRAMECAST_TEST_NO_MULTICAST set, the card says that it has no groups, as some virtual functions do.
extern "C" decltype(ibv_query_device) __real_ibv_query_device;
extern "C" int __wrap_ibv_query_device(ibv_context* context, ibv_device_attr* limits) {
  const int error = __real_ibv_query_device(context, limits);
  if (!framecast::engine::environment("FRAMECAST_TEST_NO_MULTICAST", "").empty()) limits->max_mcast_grp = 0;
  return error;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
