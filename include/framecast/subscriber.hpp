#pragma once

#include <memory>
#include <span>

#include "framecast/core/description.hpp"
#include "framecast/core/memory.hpp"
#include "framecast/core/path.hpp"
#include "framecast/result.hpp"

namespace framecast {

namespace pipeline {
class SubscriberCore;
}

enum class Delivery : std::uint8_t {
  lossless,  ///< Every frame from the join, in order. Holds the publisher back, up to its stall limit.
};

/// Fields are only ever added at the end.
struct SubscriberOptions {
  Memory memory{};
  Delivery delivery = Delivery::lossless;
  /// Frames that can be arriving, waiting or held at once. Zero means about 64 MiB of them, from 4 to 1,024.
  std::size_t slots = 0;
  Transport transport = Transport::automatic;
  std::string name{};  ///< For `ls` and messages. Empty means "program:pid".
  /// If given, a stream of another shape or element type is refused.
  std::optional<std::vector<std::size_t>> shape{};
  std::optional<DType> dtype{};
  /// The stream fails if the publisher is not heard for this long. An idle one sends four heartbeats a
  /// second.
  Timeout silence_limit = std::chrono::seconds(10);
  bool require_gpu_direct = false;  ///< Fail rather than stage GPU memory through the host.
};

/// Counted from the join, up to the last outcome of `next`: published = delivered + skipped + lost.
struct SubscriberStats {
  std::uint64_t published = 0;
  std::uint64_t delivered = 0;
  std::uint64_t skipped = 0;  ///< Passed over by the delivery mode: none, when lossless.
  std::uint64_t lost = 0;     ///< Known to have been published, when the stream failed.
  std::uint64_t bytes = 0;
  /// The rest count packets as they arrive.
  std::uint64_t multicast_fragments = 0;
  std::uint64_t repaired_fragments = 0;
  std::uint64_t duplicate_packets = 0;
  std::uint64_t rejected_packets = 0;  ///< Malformed or stray.
};

/// The loan of one whole frame, which does not change while it is held. It may outlive its subscriber.
/// Threads may share its const members. After a release or a move, they throw.
class Frame {
 public:
  Frame(Frame&& other) noexcept = default;
  Frame& operator=(Frame&& other) noexcept;
  /// Releases it on the stream that was given to `next`.
  ~Frame();

  /// In the subscriber's kind of memory, aligned to at least 16 bytes.
  [[nodiscard]] const void* data() const;
  template <class T>
  [[nodiscard]] const T* as() const {
    return static_cast<const T*>(data());
  }
  [[nodiscard]] std::size_t size() const;

  [[nodiscard]] std::uint64_t source() const;
  [[nodiscard]] std::uint64_t epoch() const;
  /// Counts the epoch's frames from zero.
  [[nodiscard]] std::uint64_t sequence() const;
  [[nodiscard]] std::uint64_t index() const;
  [[nodiscard]] std::chrono::nanoseconds capture_time() const;
  /// Always in host memory.
  [[nodiscard]] std::span<const std::byte> control() const;

  /// Copies the payload to the start of host memory that can hold it, whatever its kind. Blocks until done.
  void read(std::span<std::byte> bytes) const;

  /// Gives the slot back once the work now on `stream` has finished. Never blocks.
  void release(CudaStream stream);

 private:
  friend class Subscriber;
  Frame(std::shared_ptr<pipeline::SubscriberCore> core, std::uint32_t id, CudaStream stream);

  std::shared_ptr<pipeline::SubscriberCore> core_;
  std::uint32_t id_;
  CudaStream stream_;
};

/// Receives one stream's frames. Every member but assignment and destruction is thread-safe.
///
/// A CUDA stream given to it must live until its frame is released. With host memory, give none.
class Subscriber {
 public:
  Subscriber(Subscriber&& other) noexcept = default;
  Subscriber& operator=(Subscriber&& other) noexcept;
  ~Subscriber();

  /// Waits for the next frame. Any CUDA stream may read it at once; its slot is reused only after the work
  /// that is on `stream` when it is dropped. Frames that are whole come before `ended` or `failed`.
  Result<Frame> next(Timeout timeout, CudaStream stream = nullptr);

  /// Waits until the subscriber has joined a publisher.
  Result<Description> description(Timeout timeout);
  /// Absent until it has joined a publisher.
  [[nodiscard]] std::optional<Path> path() const;
  [[nodiscard]] SubscriberStats stats() const;

  /// Leaves the stream, and ends other threads' waits. Held frames stay valid. Blocks for the goodbye.
  void close();

 private:
  friend class Client;
  explicit Subscriber(std::shared_ptr<pipeline::SubscriberCore> core);

  std::shared_ptr<pipeline::SubscriberCore> core_;
};

}  // namespace framecast
