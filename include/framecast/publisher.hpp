#pragma once

#include <memory>
#include <span>

#include "framecast/core/account.hpp"
#include "framecast/core/marker.hpp"
#include "framecast/core/memory.hpp"
#include "framecast/core/path.hpp"
#include "framecast/result.hpp"

namespace framecast {

namespace pipeline {
class PublisherCore;
struct Handles;
}  // namespace pipeline

struct Event;
class Frame;

/// Memory of the user's to publish from: one range, or a driver's separate buffers. It must outlive the
/// Publisher and every Slot.
struct AdoptedWindow {
  void* data = nullptr;    ///< The start of the range.
  std::size_t bytes = 0;   ///< Its size.
  std::size_t stride = 0;  ///< From one slot to the next. Zero means the largest frame's size.
  /// In place of the above: one for each slot, in the order of `Slot::index`, that holds the largest frame.
  std::vector<void*> buffers{};
};

/// Options for `Client::publisher`. Give `shape`, `frame_bytes` or both.
struct PublisherOptions {
  std::vector<std::size_t> shape{};    ///< A frame's.
  DType dtype = DType::u8;             ///< The type of its elements.
  std::vector<std::size_t> strides{};  ///< In bytes. Empty means packed, last axis fastest.
  std::string format{};                ///< Such as "nv12" or "bslz4". Empty means plain elements.
  std::size_t frame_bytes = 0;         ///< The largest frame. Zero means what the shape needs.
  std::size_t control_bytes = 0;       ///< The largest control block. Every packet carries this much.
  Attributes attributes{};             ///< Text for subscribers.
  Memory memory{};                     ///< Where the window lies.
  /// Zero means all that fit an adopted window, or else about 64 MiB of frames, from 4 to 1,024 of them.
  /// A live publisher has about 256 MiB, up to 16,384 frames.
  std::size_t slots = 0;
  AdoptedWindow window{};  ///< Left empty, Framecast allocates the window.
  /// `automatic` offers all four, or three where there is no RDMA port. It sends only on those with a
  /// subscriber.
  Transport transport = Transport::automatic;
  std::uint64_t source = 0;  ///< Yours to choose, and to keep across restarts. Subscribers see it.
  std::string name{};        ///< For `ls` and messages. Empty means "program:pid".
  /// A subscriber that holds the stream back for this long with no progress is dropped.
  Timeout stall_limit = std::chrono::seconds(10);
  /// Makes packets smaller than the interface allows, for subscribers behind a smaller MTU.
  std::size_t mtu = 0;
  bool require_gpu_direct = false;  ///< Fail rather than stage GPU memory through the host.
  std::size_t history = 0;          ///< The newest frames to keep for late joiners. They stay in their slots.
  /// Subscribers, by name, that must miss nothing. Each frame is kept until they have released it, and goes
  /// again to the next subscriber of that name. While one is missing, no slot is lent and no frame is sent.
  /// They are never dropped for stalling. If one is still owed frames at the end, `finish` fails.
  std::vector<std::string> required{};
  bool busy_poll = false;  ///< `acquire` never sleeps, and `publish` itself sends frames up to 16 KiB.
  /// The packets that one subscriber may be sent again, for each that is sent once. The default makes good a
  /// loss of a third. A lossless subscriber that needs more throughout the stall limit is dropped for good.
  double repair_budget = 0.5;
  /// For a source that cannot wait, such as a sensor. Only required subscribers hold it back. Any other that
  /// falls a window behind loses frames, and is told which.
  bool live = false;
  /// Waits for a stalled lossless subscriber for as long as it lives. The stall limit still applies to
  /// workers.
  bool patient = false;
  /// For a small window on a GPU. `acquire` gives a slot as soon as early subscribers have released it, and
  /// the stream that it is acquired for waits for their kernels, for as long as those processes live.
  bool early = false;
  /// On the network, each frame is cut into this many stripes, with a thread each. Zero means one for each
  /// MiB of the largest frame, up to 8, and to half of the cores that the process may use; but none on `rdma`
  /// with one card.
  std::size_t threads = 0;
  /// Sends each frame as this many equal parts of the largest, up to 16. A subscriber to a range of bytes or
  /// rows is sent only the parts that hold it. They take the place of stripes, and share the `threads`.
  std::size_t partitions = 0;
};

/// What `Publisher::publish` says of one frame.
struct FrameOptions {
  std::optional<std::size_t> bytes{};    ///< Default: the largest frame's size.
  std::optional<std::uint64_t> index{};  ///< A sample count or trigger number. Default: the sequence number.
  /// Default: the system clock's time since 1970, at the call.
  std::optional<std::chrono::nanoseconds> capture_time{};
  std::span<const std::byte> control{};   ///< In host memory. Copied before the call returns.
  std::optional<std::uint64_t> source{};  ///< For a frame that is passed on. Default: the publisher's.
};

/// A publisher's counters.
struct PublisherStats {
  std::uint64_t published = 0;                ///< Frames, with those that the source declared dropped.
  std::uint64_t bytes = 0;                    ///< Of the payloads published.
  std::uint64_t subscribers = 0;              ///< Receiving now.
  std::uint64_t dropped_subscribers = 0;      ///< Those that stalled, failed or died.
  std::uint64_t fragments = 0;                ///< Sent for the first time.
  std::uint64_t repair_fragments = 0;         ///< Sent again, or granted to a READ.
  std::uint64_t sent_bytes = 0;               ///< Framecast's headers, payloads and repairs.
  std::uint64_t rejected_packets = 0;         ///< Malformed, damaged or stray.
  std::uint64_t joined = 0;                   ///< Subscribers ever admitted.
  std::uint64_t shared_repair_fragments = 0;  ///< Of the repairs, those that were multicast.
  /// Of the dropped subscribers, the lossless ones that may have been alive: stalled, or out of reach. An
  /// `abort` after `finish` adds each subscriber or group that was still owed frames.
  std::uint64_t abandoned_subscribers = 0;
  std::uint64_t given_up = 0;  ///< Frames that no worker finished, counted once for each group.
  /// Of those that are there now, the lossless ones that it waits for.
  std::uint64_t lossless_subscribers = 0;
};

/// The loan of one slot of the window. Dropped unpublished, it goes back after the work on the stream that
/// it was acquired for. It may outlive its publisher. One thread at a time, and only `write` blocks.
class Slot {
 public:
  Slot(Slot&& other) noexcept = default;
  Slot& operator=(Slot&& other) noexcept;
  ~Slot();

  /// In the publisher's kind of memory. Null once published or moved from.
  [[nodiscard]] void* data() const;
  /// `data`, as elements of type `T`.
  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data());
  }
  /// In bytes: the size of the largest frame.
  [[nodiscard]] std::size_t capacity() const;
  /// Its place in the window. With an adopted window, acquiring the slot tells you that this buffer is free
  /// to fill again.
  [[nodiscard]] std::size_t index() const;

  /// Copies host memory to the start of the slot, whatever its kind. Blocks until done.
  void write(std::span<const std::byte> bytes);
  /// Copies from any kind of memory, after the work on `stream`, which belongs to that memory. Blocks until
  /// done.
  void write(std::span<const std::byte> bytes, Memory from, CudaStream stream);
  /// Copies from memory of the slot's own kind. The copy is only queued on `stream`.
  void queue_write(std::span<const std::byte> bytes, CudaStream stream);
  /// For an early publisher's slot: has another stream wait until it may write. Never blocks.
  void wait_on(CudaStream stream);
  /// Gives it back unpublished, once the work now on `stream` has finished. Never blocks.
  void release(CudaStream stream);
  /// Gives it back on the stream that it was acquired for.
  void release() { release(stream_); }

 private:
  friend class Publisher;
  friend struct pipeline::Handles;
  Slot(std::shared_ptr<pipeline::PublisherCore> core, std::uint32_t id, CudaStream stream);

  std::shared_ptr<pipeline::PublisherCore> core_;
  std::uint32_t id_;
  void* data_;
  CudaStream stream_;
};

/// Sends one stream's frames, and owns its window unless that is adopted. Every member but assignment and
/// destruction is thread-safe. Only those, `abort` and the calls with a timeout block. The references that it
/// gives last as long as it does.
///
/// A CUDA stream given to it must live until its slot is published or dropped. With host memory, give none.
class Publisher {
 public:
  Publisher(Publisher&& other) noexcept = default;
  Publisher& operator=(Publisher&& other) noexcept;
  /// Blocks in `finish`, or in `fail` if an exception is unwinding the stack, and then leaves the network.
  ~Publisher();

  /// Waits for a free slot. There is none while lossless subscribers lack a whole window of frames, or a
  /// required one is missing. After a timeout, the message names them. Slots may be published in any order.
  Result<Slot> acquire(Timeout timeout, CudaStream stream = nullptr);
  /// Waits for a free slot, and appends as many as are free, up to `most`.
  Result<> acquire(std::vector<Slot>& slots, std::size_t most, Timeout timeout, CudaStream stream = nullptr);

  /// Sends the frame once the work now on `stream` has finished, and returns its sequence number. Never
  /// waits. Subscribers that have joined get it; with none, it is discarded. Throws, leaving the slot
  /// with the caller, if the frame or its control block is too large or the stream is over.
  std::uint64_t publish(Slot&& slot, CudaStream stream, const FrameOptions& options = {});
  /// Publishes it on the stream that it was acquired for.
  std::uint64_t publish(Slot&& slot, const FrameOptions& options = {});

  /// Publishes what was made of `input`, and marks that done, at the cost of one CUDA fence. If `input` is
  /// early and turns out void, so does this frame. The forms above must assume that a frame was made of every
  /// early frame that the process has held lately: see docs/gpu.md. If it throws, the slot stays with the
  /// caller.
  std::uint64_t publish(Slot&& slot, Frame&& input, CudaStream stream, const FrameOptions& options = {});
  /// Publishes what was made of `input`, which stays with the caller.
  std::uint64_t publish(Slot&& slot, const Frame& input, CudaStream stream, const FrameOptions& options = {});

  /// Publishes all of them or, if it throws, none, at the cost of one CUDA fence. `options` is empty or has
  /// one for each. Returns the first's sequence number.
  std::uint64_t publish(std::span<Slot> slots, CudaStream stream, std::span<const FrameOptions> options = {});
  /// Publishes a batch on the stream that its first slot was acquired for.
  std::uint64_t publish(std::span<Slot> slots, std::span<const FrameOptions> options = {});

  /// Sends a marker after the frames published so far, to every subscriber and worker. Never waits.
  void mark(const Marker& marker, std::optional<std::uint64_t> source = {});
  /// Uses up `count` sequence numbers for frames that the source lost, so that they enter every account.
  void declare_dropped(std::uint64_t count, std::optional<std::uint64_t> source = {});
  /// For a program that publishes what it has made of another stream. Repeats an event of that stream which
  /// subscribers here need too: a marker, lost frames with their cause, or a crash. Ignores any other.
  void pass_on(const Event& event);

  /// Waits until there are so many subscribers.
  Result<> wait_for(std::size_t subscribers, Timeout timeout);
  /// Waits until there is a subscriber with each of the names.
  Result<> wait_for(const std::vector<std::string>& names, Timeout timeout);

  /// Waits until this process's death would lose none of the frames published so far: each lossless
  /// subscriber has them or is gone, and each worker group has finished with all.
  Result<> flush(Timeout timeout);

  /// Ends this publisher's frames, and waits until each subscriber can have them all or is gone. Lossy ones
  /// get a second. May be called again.
  Result<> finish(Timeout timeout = kForever);
  /// Like `finish`, but after the last frame subscribers are told that the source failed, and why.
  Result<> fail(const std::string& reason, Timeout timeout = kForever);
  /// Leaves the network now. To subscribers that lack the end, this is the same as a crash. Ends
  /// other threads' waits, and blocks only for the teardown.
  void abort();

  /// What its frames hold.
  [[nodiscard]] const Description& description() const;
  /// Random, and different for every publisher that ever opens.
  [[nodiscard]] std::uint64_t epoch() const;
  /// One for each transport on offer.
  [[nodiscard]] const std::vector<Path>& paths() const;
  /// Its counters.
  [[nodiscard]] PublisherStats stats() const;
  /// One for each worker group, present or recent.
  [[nodiscard]] std::vector<GroupAccount> groups() const;
  /// Where its window lies.
  [[nodiscard]] Memory memory() const;

 private:
  friend class Client;
  friend struct pipeline::Handles;
  explicit Publisher(std::shared_ptr<pipeline::PublisherCore> core);

  std::shared_ptr<pipeline::PublisherCore> core_;
};

}  // namespace framecast
