#pragma once

#include "engine/verbs/rc_stream.hpp"
#include "mcast/rdma/destination.hpp"
#include "mcast/rdma/reference.hpp"

namespace framecast::mcast::rdma {

/// READs whole frames from a publisher's window to their places, by way of pinned memory if the
/// card cannot reach those. It must outlive the stream that it READs through.
class Fetcher : Immovable {
 public:
  /// Blocks.
  Fetcher(LinkSetup setup, const Layout& layout);

  /// The stream must be made with this.
  [[nodiscard]] const engine::verbs::Port& port() const { return destination_.port(); }
  [[nodiscard]] Path path() const;
  engine::CopyBatcher& batcher() { return batcher_; }
  Placement& placement() { return destination_.placement(); }

  /// Takes a header and its Reference.
  void land(ConstBytes packet, Receiver& receiver, Time now);
  /// Reports the frames that have come, and starts the READs that there is room for.
  void advance(engine::verbs::RcCaller& stream, Receiver& receiver, Time now);

 private:
  struct Frame {
    std::uint64_t lane_sequence;
    std::byte* block;
    Reference source;
  };

  /// A READ of part of a frame or, with no bytes, of the publisher's floor.
  struct Read {
    Frame frame;
    std::uint32_t offset;
    std::uint32_t bytes;
  };

  [[nodiscard]] std::byte* cell(std::uint64_t read) const;
  bool start_next(engine::verbs::RcCaller& stream);
  void finish(const Read& read, Receiver& receiver, Time now);

  LinkSetup setup_;
  Layout layout_;
  Destination destination_;
  bool direct_;
  std::uint32_t piece_bytes_;
  std::size_t depth_;
  std::size_t cell_bytes_;
  engine::Buffer cells_;  // READs take them in turn, for the floor or for a piece that is staged.
  engine::verbs::Region cell_region_;
  engine::CopyBatcher batcher_;
  std::vector<engine::CopyBatcher::Ticket> emptied_at_;  // By cell.

  engine::Fifo<Frame> wanted_;
  std::uint32_t asked_ = 0;  // Bytes of the first that is wanted.
  engine::Fifo<Frame> unchecked_;
  engine::Fifo<Read> reads_;
  std::uint64_t finished_ = 0;
};

}  // namespace framecast::mcast::rdma
