#include "mcast/protocol/reassembly.hpp"

#include "engine/prefetch.hpp"

namespace framecast::mcast {

// The subscriber's thread was the last to read a free slot's record.
constexpr std::size_t kFetchAhead = 6;

Reassembly::Reassembly(const Layout& layout, std::uint32_t slots)
    : layout_(layout),
      words_(divide_up(layout.fragments(layout.frame_bytes), 64)),
      frames_(std::bit_ceil(slots)),
      mask_(frames_.size() - 1),
      records_(slots),
      controls_(std::size_t{slots} * layout.control_bytes),
      bits_(slots * words_),
      skipped_(slots) {
  for (SlotId slot = slots; slot > 0; --slot) free_.push_back(slot - 1);
}

void Reassembly::start_at(std::uint64_t lane_sequence) {
  next_ = lane_sequence;
  limit_ = lane_sequence + records_.size();
}

Reassembly::Frame* Reassembly::open(std::uint64_t lane_sequence, const FrameInfo& info) {
  Frame& frame = at(lane_sequence);
  if (frame.slot != kNoSlot) return records_[frame.slot].info.bytes == info.bytes ? &frame : nullptr;

  frame.slot = free_.back();
  free_.pop_back();
  if (free_.size() >= kFetchAhead) engine::prefetch_for_writing(&records_[free_[free_.size() - kFetchAhead]]);
  frame.fragments = layout_.fragments(info.bytes);
  frame.missing = frame.fragments + (layout_.stripes > 0 ? 1 : 0);
  std::fill_n(&bits_[frame.slot * words_], divide_up(frame.fragments, 64), 0);
  const Bytes control =
      Bytes(controls_).subspan(std::size_t{frame.slot} * layout_.control_bytes, info.control.size());
  copy_bytes(info.control, control.data());
  records_[frame.slot] = {lane_sequence, info};
  records_[frame.slot].info.control = control;
  return &frame;
}

std::optional<SlotId> Reassembly::expect(std::uint32_t bytes) {
  const std::uint64_t lane_sequence = limit();
  if (lane_sequence == limit_) return std::nullopt;
  expected_below_ = lane_sequence + 1;
  return open(lane_sequence, {.bytes = bytes})->slot;
}

std::uint32_t Reassembly::find(const Frame& frame, bool had, std::uint32_t begin, std::uint32_t end) const {
  for (std::uint32_t fragment = begin; fragment < end; fragment += 64 - fragment % 64) {
    const std::uint64_t word = bits_[frame.slot * words_ + fragment / 64];
    const std::uint64_t matches = (had ? word : ~word) >> (fragment % 64);
    if (matches != 0) return std::min(end, fragment + static_cast<std::uint32_t>(std::countr_zero(matches)));
  }
  return end;
}

bool Reassembly::skip_to(std::uint64_t lane_sequence) {
  for (std::uint64_t earlier = next_; earlier < std::min(lane_sequence, limit_); ++earlier) {
    if (at(earlier).reads > 0) lane_sequence = earlier;
  }
  if (lane_sequence <= next_) return false;
  std::uint64_t unused = limit_ - next_;
  bool damaged = lane_sequence > limit_;
  for (; next_ < std::min(lane_sequence, limit_); ++next_) {
    const Frame frame = std::exchange(at(next_), {});
    damaged = damaged || !frame.whole();
    if (frame.slot == kNoSlot) continue;
    skipped_.push({frame.slot, frame.whole()});
    --unused;
  }
  next_ = lane_sequence;
  limit_ = lane_sequence + unused;
  return damaged;
}

std::optional<Reassembly::Settled> Reassembly::pop() {
  if (!skipped_.empty()) return skipped_.pop();
  if (!at(next_).whole()) return std::nullopt;
  return Settled{std::exchange(at(next_++), {}).slot, true};
}

void Reassembly::release(SlotId slot) {
  free_.push_back(slot);
  ++limit_;
}

}  // namespace framecast::mcast
