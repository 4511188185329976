#pragma once

#include "engine/backoff.hpp"
#include "framecast/gather.hpp"
#include "pipeline/gather/aligner.hpp"
#include "pipeline/gather/block_filler.hpp"
#include "pipeline/subscribe/held_frame.hpp"

namespace framecast::pipeline {

inline std::string late_frames(const std::string& stream, std::uint64_t count) {
  return fmt::format("{}: {} frames came too late, or twice, and were left out; try a longer deadline",
                     stream, count);
}

/// Takes a subscriber's frames, and has them put where its aligner says.
class GatherCore final : Aligner::Sink, Immovable, public engine::ForkStamp {
 public:
  GatherCore(const Client& client, std::string stream, const GatherOptions& options);

  /// Gives the id of a block in the `stock`.
  Result<std::size_t> next(Timeout timeout);
  [[nodiscard]] std::shared_ptr<BlockStock> stock() const { return filler_ ? filler_->stock() : nullptr; }
  [[nodiscard]] GatherStats stats() const;
  Subscriber& subscriber() { return subscriber_; }
  void leave();

 private:
  struct Placed {
    HeldFrame frame;
    BlockFiller::Ticket copied_at;
    std::uint64_t row;  // Rows count from the first block's.
  };
  struct Column {
    std::deque<HeldFrame> waiting;
    std::deque<Placed> placed;
    std::uint64_t epoch = 0;   // Of its last frame.
    std::uint64_t missed = 0;  // Since that.
    bool warned = false;
  };

  bool open() override { return filler_->open(); }
  void place(std::size_t column, std::size_t block, std::size_t row) override;
  void discard(std::size_t column) override;
  void close(std::uint64_t index, std::uint64_t step, std::size_t rows) override;

  void refuse(const Error& error);
  bool receive();
  void take(HeldFrame frame);
  void note(const Event& event);
  void check(const HeldFrame& frame);
  void prepare(const HeldFrame& first);
  Time align(Time now, bool drained);
  [[nodiscard]] bool has_closed_block() const { return filler_ && filler_->closed() > 0; }
  [[nodiscard]] bool hurried(const HeldFrame& frame) const;
  [[nodiscard]] bool done_with(const Placed& placed) const;
  bool tend_blocks();
  void sleep(Time now, Time until, bool moved);
  [[nodiscard]] Result<std::size_t> timed_out() const;
  [[nodiscard]] Result<> outcome() const;

  std::shared_ptr<Runtime> runtime_;
  std::string stream_;
  GatherOptions options_;
  std::shared_ptr<CellOffers> offers_;
  Subscriber subscriber_;
  int frames_fd_ = subscriber_.fd();
  std::vector<Column> columns_;
  std::vector<Delivered> received_;
  Aligner aligner_;
  engine::Backoff backoff_;

  Description cell_;                     // What a block has of each frame, as the first shows.
  std::unique_ptr<BlockFiller> filler_;  // Destroyed before the frames that it reads.

  std::string awaited_;          // As the subscriber's last timeout said.
  std::optional<Result<>> end_;  // The first that has failed, of those that the subscriber has given.
  Time end_at_ = kNever;         // Until then, a source that was never heard may yet come.
  bool refused_ = false;  // It has had a frame that does not fit. The blocks before that are still given.
  bool finished_ = false;
  std::atomic<bool> left_ = false;
  engine::Notifier leaving_;
  GatherStats counts_;

  mutable std::mutex mutex_;  // Guards the next.
  GatherStats shown_;
};

}  // namespace framecast::pipeline
