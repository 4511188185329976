#include "mcast/send_queue.hpp"

#include "engine/host_device.hpp"

namespace framecast::mcast {

SendQueue::SendQueue(engine::Device& device, const Layout& layout, Shape shape) {
  const std::size_t header_bytes = shape.batch_packets * layout.header_bytes();
  const std::size_t stage_bytes = shape.staged ? shape.batch_packets * layout.fragment_bytes : 0;
  const std::size_t each = header_bytes + stage_bytes + (shape.staged && shape.packs ? sizeof(Packs) : 0);
  const std::size_t bytes = layout.fragment_bytes + shape.batches * each;
  memory_ = shape.staged ? device.allocate_staging(bytes) : engine::allocate_host(bytes);
  if (shape.staged)
    batcher_.emplace(device.copy_queue(engine::Device::Route::across_bus), shape.batch_packets);
  for (std::size_t i = 0; i < shape.batches; ++i) {
    std::byte* headers = memory_.data() + layout.fragment_bytes + i * each;
    std::byte* stage = headers + header_bytes;
    PacketBatch::Packing packing{};
    if (shape.packs) {
      std::byte* storage = shape.staged
                               ? stage + stage_bytes
                               : packs_.emplace_back(std::make_unique_for_overwrite<Packs>())->data();
      packing = {{storage, sizeof(Packs)}, layout.largest_payload()};
    }
    entries_.push_back({PacketBatch({headers, header_bytes}, layout.header_bytes(), packing), stage, 0});
  }
}

bool SendQueue::owns(const std::byte* payload) const {
  const auto offset =
      reinterpret_cast<std::uintptr_t>(payload) - reinterpret_cast<std::uintptr_t>(memory_.data());
  return offset < memory_.bytes().size();
}

bool SendQueue::refill(Sender& sender, Time now) {
  bool moved = batcher_ && batcher_->poll();
  while (has_room()) {
    Entry& entry = entries_[filled_ % entries_.size()];
    entry.batch.reset(filled_ + 1);
    sender.fill(entry.batch, now);
    if (entry.batch.packets().empty()) break;
    prepare(entry);
    ++filled_;
    moved = true;
  }
  return moved;
}

void SendQueue::prepare(Entry& entry) {
  std::byte* stage = entry.stage;
  for (PacketBatch::Packet& packet : entry.batch.packets()) {
    if (packet.payload == nullptr) {
      packet.payload = memory_.data();
    } else if (batcher_ && !packet.packed) {
      batcher_->add({stage, packet.payload, packet.bytes});
      packet.payload = stage;
      stage += round_up(packet.bytes, kPayloadAlignment);
    }
  }
  for (const auto& [to, from, bytes] : entry.batch.copies())
    batcher_ ? batcher_->add({to, from, bytes}) : void(copy_bytes({from, bytes}, to));
  if (!batcher_) return;
  entry.staged_at = batcher_->ticket();
  batcher_->flush();
}

PacketBatch* SendQueue::take() {
  Entry& entry = entries_[taken_ % entries_.size()];
  if (taken_ == filled_ || (batcher_ && !batcher_->reached(entry.staged_at))) return nullptr;
  ++taken_;
  return &entry.batch;
}

}  // namespace framecast::mcast
