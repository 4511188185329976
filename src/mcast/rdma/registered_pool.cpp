#include "mcast/rdma/registered_pool.hpp"

#include "engine/verbs/connection.hpp"
#include "engine/verbs/reach.hpp"

namespace framecast::mcast::rdma {

namespace verbs = engine::verbs;

std::shared_ptr<RegisteredPool> RegisteredPool::of(const LinkSetup& setup) {
  if (!setup.staging.empty() || setup.in_stripes()) return nullptr;  // Stripes READ nothing.
  return setup.pooled() ? setup.registered_pools->of(setup) : std::make_shared<RegisteredPool>(setup);
}

RegisteredPool::RegisteredPool(const LinkSetup& setup)
    : pool_(setup.pool),
      device_(*setup.device),
      interface_(setup.interface),
      required_(setup.require_gpu_direct),
      port_(setup.interface) {}

// Only the first region is tested with real bytes, and only once.
const verbs::Registration* RegisteredPool::register_new_parts(const Placement& placement, std::string& why,
                                                              std::size_t spare_bytes) try {
  const std::vector<Bytes> regions = placement.regions();
  const std::lock_guard registering(registering_);
  if (failed_trial_) return nullptr;
  decltype(by_start_) added;
  for (const Bytes region : regions) {
    if (by_start_.contains(region.data())) continue;
    const bool first = by_start_.empty() && added.empty();
    std::optional<verbs::Registration> registration =
        first ? verbs::reach(port_, device_, region, IBV_ACCESS_LOCAL_WRITE)
              : port_.register_payload(device_, region, IBV_ACCESS_LOCAL_WRITE);
    failed_trial_ = first && !registration;
    if (!registration) return nullptr;
    added.try_emplace(region.data(), region, std::move(*registration));
  }
  if (spare_bytes > 0) port_.check_room_to_pin(spare_bytes);
  const std::lock_guard lock(mutex_);
  by_start_.merge(added);
  return &by_start_.begin()->second.second;
} catch (const Error& error) {
  if (error.code() != ErrorCode::exhausted) throw;
  why = fmt::format("it {}", error.what());
  return nullptr;
}

std::optional<std::uint32_t> RegisteredPool::key_of(const std::byte* address) {
  const std::lock_guard lock(mutex_);
  const auto found = by_start_.lower_bound(address);
  if (found == by_start_.end()) return std::nullopt;
  const auto& [range, registration] = found->second;
  return std::less()(address, range.data() + range.size()) ? std::optional(registration.region->lkey)
                                                           : std::nullopt;
}

std::optional<ibv_sge> RegisteredPool::entry_for(Bytes range, const Placement& placement) {
  std::optional<std::uint32_t> key = key_of(range.data());
  if (std::string why; !key && register_new_parts(placement, why) != nullptr) key = key_of(range.data());
  if (key) return verbs::gather(range.data(), range.size(), *key);
  if (required_)
    engine::fail(ErrorCode::exhausted, "GPUDirect is required, but {}; choose a number of slots that fits",
                 kOutgrown);
  return std::nullopt;
}

std::shared_ptr<RegisteredPool> RegisteredPools::of(const LinkSetup& setup) {
  const std::lock_guard lock(mutex_);
  std::erase_if(known_, [](const std::weak_ptr<RegisteredPool>& one) { return one.expired(); });
  for (const std::weak_ptr<RegisteredPool>& known : known_) {
    std::shared_ptr<RegisteredPool> one = known.lock();
    if (!one || one->pool_ != setup.pool || one->interface_.address != setup.interface.address ||
        one->interface_.index != setup.interface.index)
      continue;
    const std::lock_guard registering(one->registering_);
    if (!one->port_.gone()) return one;
  }
  auto fresh = std::make_shared<RegisteredPool>(setup);
  known_.push_back(fresh);
  return fresh;
}

}  // namespace framecast::mcast::rdma
