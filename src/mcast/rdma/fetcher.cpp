#include "mcast/rdma/fetcher.hpp"

#include <cstring>

#include "engine/host_device.hpp"
#include "mcast/rdma/rdma.hpp"

namespace framecast::mcast::rdma {
namespace {

namespace verbs = engine::verbs;

// 160 us of traffic at 100 Gb/s. Soft-RoCE drops a longer burst of responses. A third of it is
// used where it takes locked memory.
constexpr std::size_t kBytesInFlight = 2U << 20U;
constexpr std::size_t kMaxPieceBytes = 256U << 10U;
constexpr std::size_t kMaxReads = 128;

}  // namespace

Fetcher::Fetcher(LinkSetup setup, const Layout& layout)
    : setup_(std::move(setup)),
      layout_(layout),
      destination_(setup_),
      direct_(destination_.try_direct(setup_.staging,
                                      setup_.device->cpu_accessible() ? kLockedForConnections : 0)),
      piece_bytes_(static_cast<std::uint32_t>(std::min<std::size_t>(layout.fragment_bytes, kMaxPieceBytes))),
      depth_(std::min(kBytesInFlight / (direct_ ? 1 : 3) / piece_bytes_, kMaxReads)),
      cell_bytes_(direct_ ? sizeof(std::uint64_t) : piece_bytes_),
      cells_(direct_ ? engine::allocate_host(2 * depth_ * cell_bytes_)
                     : setup_.device->allocate_staging(2 * depth_ * cell_bytes_)),
      cell_region_(destination_.port().register_host(cells_.bytes(), IBV_ACCESS_LOCAL_WRITE)),
      batcher_(setup_.device->copy_queue(engine::Device::Route::across_bus), 2 * depth_),
      emptied_at_(2 * depth_),
      wanted_(setup_.slots.count),
      unchecked_(setup_.slots.count),
      reads_(depth_) {}

Path Fetcher::path() const {
  return describe(setup_, layout_, port(), destination_.registration(), direct_ ? 0 : 1);
}

std::byte* Fetcher::cell(std::uint64_t read) const {
  return cells_.data() + read % emptied_at_.size() * cell_bytes_;
}

void Fetcher::land(ConstBytes packet, Receiver& receiver, Time now) {
  Reference source;
  const bool sound = packet.size() >= layout_.header_bytes() + sizeof source;
  if (sound) std::memcpy(&source, &packet[layout_.header_bytes()], sizeof source);
  const auto slot =
      receiver.on_reference(packet.first(sound ? layout_.header_bytes() : 0), source.bytes, now);
  if (!slot) return;
  const FrameRecord& record = receiver.record(*slot);
  const Kept kept = placement().kept().of(0, source.bytes);
  if (kept.bytes == 0) return receiver.on_read(record.lane_sequence);
  source.address += kept.offset;
  source.bytes = static_cast<std::uint32_t>(kept.bytes);
  wanted_.push({record.lane_sequence, placement().place(*slot, record.info) + kept.offset, source});
}

void Fetcher::advance(verbs::RcCaller& stream, Receiver& receiver, Time now) {
  const bool any = finished_ < stream.fetched();
  for (; finished_ < stream.fetched(); ++finished_) finish(reads_.pop(), receiver, now);
  if (any && direct_) setup_.device->order_peer_writes();
  batcher_.flush();
  while (reads_.size() < depth_ && start_next(stream)) {
  }
  if (destination_.outgrown()) receiver.session().on_deafness(kOutgrown);
}

bool Fetcher::start_next(verbs::RcCaller& stream) {
  const std::uint64_t number = finished_ + reads_.size();
  if (!batcher_.reached(emptied_at_[number % emptied_at_.size()])) return false;
  const auto in_cell = [&](std::size_t bytes) {
    return verbs::gather(cell(number), bytes, cell_region_->lkey);
  };
  if (!unchecked_.empty()) {
    const Reference& source = unchecked_.front().source;
    if (!stream.fetch(in_cell(sizeof(std::uint64_t)), source.floor_address, source.floor_key)) return false;
    reads_.push({unchecked_.pop(), 0, 0});
    return true;
  }
  if (wanted_.empty()) return false;
  const Frame& frame = wanted_.front();
  const std::uint32_t bytes = std::min(piece_bytes_, frame.source.bytes - asked_);
  const std::optional<ibv_sge> to =
      direct_ ? destination_.entry_for({frame.block + asked_, bytes}) : in_cell(bytes);
  if (!to || !stream.fetch(*to, frame.source.address + asked_, frame.source.key)) return false;
  reads_.push({frame, asked_, bytes});
  asked_ = (asked_ + bytes) % frame.source.bytes;
  if (asked_ == 0) wanted_.pop();
  return true;
}

// The publisher may take a frame back from a lossy subscriber at any time. It raises the floor first, so a
// floor that is READ after the frame shows whether the frame is whole.
void Fetcher::finish(const Read& read, Receiver& receiver, Time now) {
  const Frame& frame = read.frame;
  if (read.bytes == 0) {
    std::uint64_t floor = 0;
    std::memcpy(&floor, cell(finished_), sizeof floor);
    return frame.lane_sequence < floor ? receiver.on_torn_read(frame.lane_sequence)
                                       : receiver.on_read(frame.lane_sequence);
  }
  if (!direct_) {
    batcher_.add({frame.block + read.offset, cell(finished_), read.bytes});
    emptied_at_[finished_ % emptied_at_.size()] = batcher_.ticket();
  }
  if (read.offset + read.bytes < frame.source.bytes) return receiver.on_partial_read(now);
  is_lossy(receiver.session().interest().delivery) ? unchecked_.push(frame)
                                                   : receiver.on_read(frame.lane_sequence);
}

}  // namespace framecast::mcast::rdma
