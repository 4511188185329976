#pragma once

#include <mutex>
#include <vector>

#include "engine/cuda/owned_stream.hpp"
#include "engine/cuda/placer.hpp"

namespace framecast::engine::cuda {

/// Queues a copy between pinned memory and the GPU, so that the copy engine does it whatever its size.
void copy_by_engine(const Move& move, CUstream stream);

/// Numbered CUDA events.
class EventFences : Immovable {
 public:
  EventFences(const Context& context, std::size_t count);
  ~EventFences();

  void record(std::size_t fence, CudaStream stream);
  bool passed(std::size_t fence);
  /// Holds later work on `stream` back until the fence has passed.
  void hold_back(CudaStream stream, std::size_t fence);

 private:
  using Event = std::unique_ptr<CUevent_st, void (*)(CUevent)>;

  const Context& context_;
  std::vector<Event> events_;
};

/// A stream that does nothing but wait for others. Thread-safe.
class Confluence : Immovable {
 public:
  explicit Confluence(const Context& context);

  CudaStream join(std::span<const CudaStream> streams);

 private:
  const Context& context_;
  std::mutex mutex_;
  EventFences fence_;
  OwnedStream stream_;
};

/// Copies on a stream of its own, which never waits for the user's work.
class StreamCopyQueue final : public CopyQueue {
 public:
  StreamCopyQueue(const Context& context, const Placer& placer, Device::Route route);
  ~StreamCopyQueue() override;

  void submit(std::span<const Move> batch) override;
  std::uint64_t finished() override;

 private:
  const Context& context_;
  const Placer& placer_;
  Device::Route route_;
  Buffer tables_;  // One for each batch in flight.
  EventFences batch_ends_;
  OwnedStream stream_;
  std::uint64_t submitted_ = 0;
  std::uint64_t finished_ = 0;
};

}  // namespace framecast::engine::cuda
