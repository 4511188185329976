#include "mcast/rdma/ring.hpp"

#include <algorithm>
#include <bit>

#include "engine/host_device.hpp"
#include "engine/verbs/reach.hpp"

namespace framecast::mcast::rdma {
namespace {

namespace verbs = engine::verbs;

constexpr std::size_t kFewestEntries = 256;

// Small streams get a small ring, though one large enough to lend an entry to every slot. A subscriber's
// publishers share its card, and so two rings' worth of entries, but a posted receive cannot be taken back:
// each keeps the part that it had when it was joined. Its stripes share that.
std::uint32_t entries_for(verbs::Port& port, const LinkSetup& setup, const Layout& layout, bool on_gpu) {
  const std::size_t useful =
      std::bit_ceil(4 * std::size_t{setup.slots.count} * layout.fragments(layout.frame_bytes));
  const std::size_t largest = on_gpu ? Ring::kMaxGpuEntries : Ring::kMaxEntries;
  const std::size_t part = std::bit_floor(2 * largest / std::max<std::size_t>(setup.publishers, 2) /
                                          (setup.stripe ? setup.stripe->count : 1));
  auto entries = static_cast<std::uint32_t>(std::max(std::min(useful, part), kFewestEntries));
  while (entries > 1 && !port.allows_receives(Ring::postable(entries), Ring::kParts)) entries /= 2;
  return entries;
}

}  // namespace

// Where BAR1 has no room for a GPU's whole ring, one as small as a host's still beats staging.
Ring::Payloads Ring::make_payloads(verbs::Port& port, const LinkSetup& setup, const Layout& layout,
                                   bool card_reaches_device) {
  engine::Device& device = *setup.device;
  const std::uint32_t fewest = entries_for(port, setup, layout, false);
  for (std::uint32_t entries = entries_for(port, setup, layout, !device.cpu_accessible());
       card_reaches_device && entries >= fewest; entries /= 2) {
    engine::Buffer buffer = device.allocate(std::size_t{entries} * layout.fragment_bytes);
    // In stripes, no registration of the pool has shown that the card's writes arrive.
    auto registration = setup.in_stripes()
                            ? verbs::reach(port, device, buffer.bytes(), IBV_ACCESS_LOCAL_WRITE)
                            : port.register_payload(device, buffer.bytes(), IBV_ACCESS_LOCAL_WRITE);
    if (registration) return {entries, true, std::move(buffer), std::move(*registration)};
  }
  engine::Buffer buffer = device.allocate_staging(std::size_t{fewest} * layout.fragment_bytes);
  verbs::Region region = port.register_host(buffer.bytes(), IBV_ACCESS_LOCAL_WRITE);
  return {fewest, false, std::move(buffer), {std::move(region), {}}};
}

Ring::Ring(verbs::Port& port, const LinkSetup& setup, const Layout& layout, bool card_reaches_device)
    : layout_(layout),
      header_stride_(kHeaderOffset + round_up(layout.header_bytes(), kHeaderOffset)),
      payloads_(make_payloads(port, setup, layout, card_reaches_device)),
      free_(size(), 1),
      free_count_(size()),
      headers_(engine::allocate_host(size() * header_stride_ + verbs::kLargestMtu)),
      header_region_(port.register_host(headers_.bytes(), IBV_ACCESS_LOCAL_WRITE)) {}

// Entries are posted in address order, so fragments that come in order lie side by side and move as one run.
Ring::Entry Ring::next_free() {
  auto found = std::find(free_.begin() + cursor_, free_.end(), 1);
  if (found == free_.end()) found = std::ranges::find(free_, 1);
  *found = 0;
  --free_count_;
  cursor_ = static_cast<Entry>(found - free_.begin()) + 1;
  return cursor_ - 1;
}

void Ring::replenish(verbs::Group& group) {
  // A packet larger than its receive would break the queue pair, so a stray's excess goes to a spill area.
  const std::size_t spill_bytes = verbs::kLargestMtu - layout_.packet_bytes();
  const ibv_sge spill =
      verbs::gather(headers_.data() + size() * header_stride_, spill_bytes, header_region_->lkey);
  while (const auto count = std::min<std::size_t>({max_posted() - posted_, free_count_, kChain})) {
    for (std::size_t i = 0; i < count; ++i) {
      const Entry entry = next_free();
      parts_[i] = {verbs::gather(header(entry) - verbs::kGrhBytes, verbs::kGrhBytes + layout_.header_bytes(),
                                 header_region_->lkey),
                   verbs::gather(payload(entry), layout_.fragment_bytes, payloads_.registration.region->lkey),
                   spill};
      requests_[i] = {entry, i + 1 < count ? &requests_[i + 1] : nullptr, parts_[i].data(),
                      spill_bytes > 0 ? 3 : 2};
    }
    group.post(requests_.front());
    posted_ += static_cast<std::uint32_t>(count);
  }
}

void Ring::deregister() {
  header_region_.reset();
  payloads_.registration.region.reset();
}

}  // namespace framecast::mcast::rdma
