#pragma once

#include <vector>

#include "engine/fifo.hpp"
#include "mcast/wire.hpp"

namespace framecast::mcast {

/// What a slot holds, besides the payload. It does not change between completion and release.
struct FrameRecord {
  std::uint64_t lane_sequence = 0;
  FrameInfo info{};
};

/// Which fragments of which frames a subscriber has, and which slot each frame goes to.
class Reassembly {
 public:
  static constexpr SlotId kNoSlot = UINT32_MAX;

  struct Frame {
    SlotId slot = kNoSlot;  ///< None until something of the frame arrives.
    std::uint32_t fragments = 0;
    std::uint32_t missing = 0;  ///< At a lead, the payload counts as one more.
    std::uint32_t reads = 0;    ///< Unfinished READs into the slot. Stripes that write it count as one.
    std::uint32_t attempts = 0;
    Time retry_at = kNever;
    Time expires_at = kNever;

    [[nodiscard]] bool whole() const { return slot != kNoSlot && missing == 0 && reads == 0; }
  };

  /// A frame that takes no more fragments. Its slot must be released, whole or not.
  struct Settled {
    SlotId slot;
    bool whole;
  };

  Reassembly(const Layout& layout, std::uint32_t slots);

  void start_at(std::uint64_t lane_sequence);
  /// The oldest frame that is not complete.
  [[nodiscard]] std::uint64_t next() const { return next_; }
  /// Every frame from `next` up to here has a slot, or can get one.
  [[nodiscard]] std::uint64_t limit() const { return std::min(limit_, std::max(expected_below_, next_)); }
  /// For a stripe, which takes only the frames that its lead has a place for. Call it after `start_at`.
  void take_only_expected() { expected_below_ = next_; }
  /// Opens the frame at the limit, and raises that. Nothing if there is no slot for it.
  std::optional<SlotId> expect(std::uint32_t bytes);

  /// For a lane sequence number from `next` up to `limit`.
  Frame& at(std::uint64_t lane_sequence) { return frames_[lane_sequence & mask_]; }
  /// Like `at`, but gives a new frame its slot. Null if `info` contradicts what came before.
  Frame* open(std::uint64_t lane_sequence, const FrameInfo& info);

  /// Marks a fragment as had. Returns false if it already was.
  bool claim(Frame& frame, std::uint32_t fragment) {
    std::uint64_t& word = bits_[frame.slot * words_ + fragment / 64];
    const std::uint64_t bit = std::uint64_t{1} << (fragment % 64);
    if ((word & bit) != 0) return false;
    word |= bit;
    --frame.missing;
    return true;
  }

  /// The first fragment in [begin, end) that is had, or that is missing; else `end`.
  [[nodiscard]] std::uint32_t find(const Frame& frame, bool had, std::uint32_t begin,
                                   std::uint32_t end) const;

  /// Stops waiting for the frames below `lane_sequence`, as far as the first that a READ is writing. Returns
  /// whether any was not whole.
  bool skip_to(std::uint64_t lane_sequence);
  /// The next frame in order, if it is whole or was skipped.
  std::optional<Settled> pop();
  void release(SlotId slot);
  [[nodiscard]] const FrameRecord& record(SlotId slot) const { return records_[slot]; }

 private:
  Layout layout_;
  std::size_t words_;
  std::vector<Frame> frames_;
  std::uint64_t mask_;
  std::vector<FrameRecord> records_;
  std::vector<std::byte> controls_;
  std::vector<std::uint64_t> bits_;
  std::vector<SlotId> free_;  // A stack, so that a reader that keeps up reuses slots that are still in cache.
  engine::Fifo<Settled> skipped_;
  std::uint64_t next_ = 0;
  std::uint64_t limit_ = 0;
  std::uint64_t expected_below_ = kNoSequence;
};

}  // namespace framecast::mcast
