#pragma once

#include "engine/copy_batcher.hpp"
#include "mcast/protocol/sender.hpp"

namespace framecast::mcast {

/// Batches of packets between the protocol and a transport, in order. Where the transport cannot reach the
/// window, their payloads are copied to pinned memory on the way, one batch while another is being sent.
class SendQueue {
 public:
  struct Shape {
    std::size_t batch_packets;
    std::size_t batches;
    bool staged;
    bool packs = false;  ///< Small frames share packets.
  };

  SendQueue(engine::Device& device, const Layout& layout, Shape shape);

  /// Holds the headers, and any payload that is not in the window.
  [[nodiscard]] Bytes host_memory() const { return memory_.bytes(); }
  [[nodiscard]] bool owns(const std::byte* payload) const;

  /// For a new queue that takes the place of one that had filled so many batches.
  void continue_after(std::uint64_t batches) { filled_ = taken_ = finished_ = batches; }

  /// Fills free batches. Returns whether anything moved.
  bool refill(Sender& sender, Time now);
  /// The next batch that can be sent, or null. Call `finish` once the transport is done with its bytes.
  PacketBatch* take();
  void finish() { ++finished_; }

  [[nodiscard]] bool has_room() const { return filled_ - finished_ < entries_.size(); }
  [[nodiscard]] bool staging() const { return batcher_ && batcher_->busy(); }
  [[nodiscard]] std::uint64_t filled() const { return filled_; }
  [[nodiscard]] std::uint64_t finished() const { return finished_; }

 private:
  struct Entry {
    PacketBatch batch;
    std::byte* stage;
    engine::CopyBatcher::Ticket staged_at;
  };

  void prepare(Entry& entry);

  /// For each batch's packed frames: as much as stays in the cache until it is sent.
  using Packs = std::array<std::byte, 256U << 10U>;

  engine::Buffer memory_;  // Padding, then each batch's headers, its stage and, if it has one, its packs.
  std::vector<std::unique_ptr<Packs>> packs_;  // Otherwise. Their pages cost nothing until they are used.
  std::optional<engine::CopyBatcher> batcher_;
  std::vector<Entry> entries_;
  std::uint64_t filled_ = 0;
  std::uint64_t taken_ = 0;
  std::uint64_t finished_ = 0;
};

}  // namespace framecast::mcast
