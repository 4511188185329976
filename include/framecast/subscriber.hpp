#pragma once

#include <memory>
#include <span>

#include "framecast/core/account.hpp"
#include "framecast/core/delivery.hpp"
#include "framecast/core/marker.hpp"
#include "framecast/core/memory.hpp"
#include "framecast/core/path.hpp"
#include "framecast/core/range.hpp"
#include "framecast/result.hpp"

namespace framecast {

namespace pipeline {
class Connection;
class SubscriberCore;
struct Handles;
}  // namespace pipeline

/// Options for `Client::subscriber`.
struct SubscriberOptions {
  Memory memory{};                         ///< Where frames land.
  Delivery delivery = Delivery::lossless;  ///< Which frames it gets.
  /// Frames of each publisher that can be arriving, waiting or held at once. Zero means about 64 MiB of them,
  /// from 4 to 1,024, or 2 for a worker. A lossy subscriber has at least 4. With zero, across a network, all
  /// publishers' frames share one pool, where about 128 MiB may wait.
  std::size_t slots = 0;
  Transport transport = Transport::automatic;  ///< One that is named never falls back to another.
  std::string name{};                          ///< For `ls` and messages. Empty means "program:pid".
  /// If given, a stream of another shape is refused.
  std::vector<std::size_t> shape{};
  std::optional<DType> dtype{};  ///< If given, a stream of another element type is refused.
  /// A publisher that is stopped or cut off for this long has crashed. Until then it is joined again.
  /// Publishers likewise give this subscriber up once its host has been out of reach for this long.
  Timeout silence_limit = std::chrono::seconds(60);
  bool require_gpu_direct = false;  ///< Fail rather than stage GPU memory through the host.
  /// For `best_effort`: how long a frame may wait for repair, or to be taken while there is a newer one.
  Timeout deadline = std::chrono::milliseconds(200);
  std::string group{};       ///< For `worker`. Workers that give the same name share the frames.
  std::size_t attempts = 3;  ///< For `worker`: the rejections and deaths after which a frame is given up.
  std::size_t history = SIZE_MAX;  ///< The most frames to take from a publisher's history.
  std::size_t publishers = 1;      ///< The stream does not end until this many have come and gone.
  bool busy_poll = false;          ///< Waits never sleep, and may read the network themselves.
  /// After a publisher's crash, how long the stream stays open for a new one with the same source id.
  Timeout restart_limit = std::chrono::seconds(10);
  /// Stays subscribed after the stream's end. One wait gives that outcome, and later ones are for the next
  /// run.
  bool persistent = false;
  /// A wait gives a frame as soon as it is published, and the CUDA stream that was given to that wait is held
  /// back until it is written. Only that stream may read it. If its publisher dies first, the frame is void:
  /// the stream goes on, and a `missed` event follows. It takes effect for a lossless subscriber on the
  /// publisher's GPU, as `Path::early` shows.
  bool early = false;
  /// Frames are this subscriber's own, for `Frame::writable_data`. By `local`, that costs a copy.
  bool writable = false;
  /// The most threads that receive a publisher's stripes, or many publishers' frames by `udp` and `tcp`.
  /// Zero means up to 8, and to half of the cores that the process may use.
  std::size_t threads = 0;
  /// By `tcp`, subscribers pass packets on to each other, so that a frame leaves its publisher once. That
  /// costs this host up to twice the stream's rate in sending. If false, it only receives.
  bool forward = true;
  /// If any are given, frames of other sources are skipped. Not for a worker.
  std::vector<std::uint64_t> sources{};
  /// Keeps these rows of each frame, along its first axis. Frames and descriptions then show nothing else.
  /// If the publisher has `partitions`, only those that hold them cross the network.
  std::optional<Range> rows{};
  std::optional<Range> bytes{};  ///< Keeps these bytes of each frame, in place of `rows`.
  /// For the results of a pool of workers: gives all publishers' frames in the order of their indices, each
  /// index once. A `missed` event, whose `first` is an index, stands for those that never come.
  bool ordered = false;
  /// For `ordered`: how long later results wait for one that is missing. Keep it above the time that a frame
  /// can take, which includes the stall limit of the workers' source.
  Timeout patience = std::chrono::seconds(20);
};

/// The sum of a subscriber's accounts, up to what it last received: published = delivered + skipped + lost.
struct SubscriberStats {
  std::uint64_t published = 0;  ///< Frames, from the join on.
  std::uint64_t delivered = 0;  ///< Given to the program.
  std::uint64_t skipped = 0;    ///< Passed over by the delivery mode: none, when lossless.
  std::uint64_t lost = 0;       ///< Dropped by the source or the network, or cut off by a failure.
  std::uint64_t bytes = 0;      ///< Of the frames delivered.
  /// Packets that came at the first try. Small frames that share one count as one each.
  std::uint64_t fragments = 0;
  std::uint64_t repair_fragments = 0;   ///< Packets that came as repairs.
  std::uint64_t duplicate_packets = 0;  ///< Packets that came again.
  std::uint64_t rejected_packets = 0;   ///< Malformed, damaged or stray.
  /// Frames whose `attempt` was above 1. Of a worker's, only those newer than all it had count as delivered.
  std::uint64_t redelivered = 0;
  std::uint64_t copied = 0;  ///< See `Frame::copied`.
};

/// What happens between one publisher's frames.
struct Event {
  enum class Kind : std::uint8_t {
    joined,    ///< Before anything else of the publisher's.
    marker,    ///< See `Publisher::mark`.
    missed,    ///< In place of a run of frames that is not delivered.
    finished,  ///< After everything else of the publisher's.
    failed,    ///< In place of `finished`, if it failed or crashed.
    /// To one member of a worker group: frames that the whole group has lost. Its own account is as it was.
    group_missed,
    upstream_failed,  ///< A publisher further up the pipeline has crashed. This one goes on.
  };

  Kind kind = Kind::joined;  ///< What happened.
  std::uint64_t source = 0;  ///< The publisher's source id.
  std::uint64_t epoch = 0;   ///< Which run of that publisher.
  Marker marker{};           ///< For `marker`.
  Missed missed{};           ///< For `missed` and `group_missed`.
  std::string message{};     ///< The name of a publisher that has joined, or why one failed.
  /// For `failed`, if it broke off: nothing is known of frames from this sequence number on.
  std::optional<std::uint64_t> unknown_from{};
  std::optional<Description> description{};  ///< For `joined`: what this publisher's frames hold.
  std::size_t slots = 0;  ///< For `joined`: to hold this many of its frames is to stop it, or to lose some.
  bool voided = false;    ///< For `missed`: these frames were given early, and have turned out void.
  std::string stream_name{};  ///< Which stream it is of, where the subscriber has a pattern.
};

constexpr std::string_view to_string(Event::Kind kind) {
  switch (kind) {
    case Event::Kind::joined: return "joined";
    case Event::Kind::marker: return "marker";
    case Event::Kind::missed: return "missed";
    case Event::Kind::finished: return "finished";
    case Event::Kind::group_missed: return "group_missed";
    case Event::Kind::upstream_failed: return "upstream_failed";
    case Event::Kind::failed: break;
  }
  return "failed";
}

/// The loan of one whole frame, which does not change while it is held. It may outlive its subscriber.
/// Threads may share its const members. After a release or a move, they throw. Only `read` and `wait` block.
class Frame {
 public:
  Frame(Frame&& other) noexcept = default;
  Frame& operator=(Frame&& other) noexcept;
  /// Releases it on the stream that it was received for.
  ~Frame();

  /// In the subscriber's kind of memory. The whole frame is aligned to at least 16 bytes.
  [[nodiscard]] const void* data() const;
  /// `data`, as elements of type `T`.
  template <class T>
  [[nodiscard]] const T* as() const {
    return static_cast<const T*>(data());
  }
  /// `data`, to change. Throws unless the subscriber is `writable`.
  [[nodiscard]] void* writable_data() const;
  /// In bytes.
  [[nodiscard]] std::size_t size() const;

  /// Which stream it is of. The text lasts while the frame is held.
  [[nodiscard]] const std::string& stream_name() const;
  /// The publisher's id for its sensor.
  [[nodiscard]] std::uint64_t source() const;
  /// A random number that differs for each run of a publisher.
  [[nodiscard]] std::uint64_t epoch() const;
  /// Counts the epoch's frames from zero.
  [[nodiscard]] std::uint64_t sequence() const;
  /// The publisher's own number for it, such as a sample count. By default, the sequence number.
  [[nodiscard]] std::uint64_t index() const;
  /// As the publisher gave it. By default, when it was published, since 1970.
  [[nodiscard]] std::chrono::nanoseconds capture_time() const;
  /// Its control block, which is always in host memory.
  [[nodiscard]] std::span<const std::byte> control() const;

  /// Above 1 if it is a repeat: a worker, or an earlier subscriber of this required name, may have had it.
  [[nodiscard]] unsigned attempt() const;
  /// Whether its publisher requires this subscriber, and so keeps the frame for a successor until its
  /// release.
  [[nodiscard]] bool required() const;
  /// Its publisher's, which may differ from that of an earlier run. It lasts while the frame is held.
  [[nodiscard]] const Description& description() const;
  /// Whether it came by `local`, and yet is a copy: memory differs, or lossy readers hold all that they may.
  [[nodiscard]] bool copied() const;

  /// For an early frame: has another stream wait until it is written. Never blocks.
  void wait_on(CudaStream stream) const;
  /// Waits until an early frame is known to be whole. The outcome is `failed` if it is void.
  Result<> wait(Timeout timeout) const;

  /// Copies the payload to the start of host memory that can hold it, whatever its kind. Blocks until done.
  /// Throws if the frame is void.
  void read(std::span<std::byte> bytes) const;

  /// Gives the slot back once the work now on `stream` has finished. Never blocks.
  /// A worker rejects the frame by this, as it does by dropping it.
  void release(CudaStream stream);
  /// Releases it on the stream that it was received for.
  void release() { release(stream_); }
  /// A release for language bindings, whose destructors cannot see an exception. For a required subscriber,
  /// it counts only once the subscriber asks for another frame, or is closed. It also counts after 5 s for
  /// the stream's last frames, and for those of a publisher in this process.
  void release_tentatively(CudaStream stream);
  /// Releases it and, for a worker, marks it done once the work now on its stream has finished.
  void done();
  /// Marks a batch done on `stream`, at the cost of one CUDA fence for each run of one publisher's frames.
  static void done(std::span<Frame> frames, CudaStream stream);
  /// Marks a batch done on the stream that its first frame was received for.
  static void done(std::span<Frame> frames) {
    done(frames, frames.empty() ? nullptr : frames.front().stream_);
  }
  /// Gives a worker's verdict, done or rejected, and keeps the frame. It takes effect once the work now on
  /// `stream` has finished, and only the first verdict counts. Never blocks. If the subscriber is required,
  /// its successor gets a rejected frame again, unless this one has since asked for another.
  void judge(bool done, CudaStream stream);
  /// Gives the verdict on the stream that it was received for.
  void judge(bool done) { judge(done, stream_); }

 private:
  friend class Subscriber;
  friend struct pipeline::Handles;
  Frame(std::shared_ptr<pipeline::Connection> connection, std::uint32_t id, CudaStream stream);

  std::shared_ptr<pipeline::Connection> connection_;
  std::uint32_t id_;
  const void* data_;
  CudaStream stream_;
};

/// What `Subscriber::receive` gives.
using Item = std::variant<Frame, Event>;

/// Receives the frames of all of one stream's publishers, each one's in order. Every member but assignment
/// and destruction is thread-safe. Only those, `close` and the calls with a timeout block.
///
/// A CUDA stream given to it must live until its frame is released. With host memory, give none.
class Subscriber {
 public:
  Subscriber(Subscriber&& other) noexcept = default;
  Subscriber& operator=(Subscriber&& other) noexcept;
  ~Subscriber();

  /// Waits for the next frame, and passes over events. Unless it is early, any CUDA stream may read it at
  /// once. Its slot is reused only after the work that is on `stream` when it is dropped. Once the last
  /// publisher has gone and every whole frame has been taken, the outcome is `ended`. It is `failed` if any
  /// publisher did, except by a crash after which it started again, or if there is a `loss`.
  Result<Frame> next(Timeout timeout, CudaStream stream = nullptr);
  /// Waits for a frame, and appends all that have come, up to `most`.
  Result<> next(std::vector<Frame>& frames, std::size_t most, Timeout timeout, CudaStream stream = nullptr);
  /// Like `next`, but gives markers and other events too, in their places.
  Result<Item> receive(Timeout timeout, CudaStream stream = nullptr);
  /// For your own poll loop. It is readable until a `next` or `receive` has timed out, and again when there
  /// may be more. Never read or close it.
  [[nodiscard]] int fd() const;

  /// The description of the publisher that it joined last. Waits until there is one.
  Result<Description> description(Timeout timeout) const;
  /// How frames travel from the first publisher that it joined. Absent until then.
  [[nodiscard]] std::optional<Path> path() const;
  /// Its counters.
  [[nodiscard]] SubscriberStats stats() const;
  /// One for each publisher: all that are there, and up to limits::kPublishers that have gone.
  [[nodiscard]] std::vector<Account> accounts() const;
  /// What a lossless subscriber has lost so far, with the ranges, or empty. Frames that the source declared
  /// dropped do not count. If nothing else has failed, this is also the message of the outcome. A
  /// persistent subscriber starts afresh with each run.
  [[nodiscard]] std::string loss() const;
  /// Where its frames land.
  [[nodiscard]] Memory memory() const;
  /// Which frames it gets.
  [[nodiscard]] Delivery delivery() const;

  /// Leaves the stream, and ends other threads' waits. Held frames stay valid. Blocks for the goodbye.
  /// If it is required and has been given the stream's end, they count as released.
  void close();
  /// Like `close`, for a program that has failed: held frames never count as released, so a required
  /// subscriber's successor gets them. An exception that destroys the subscriber does this.
  void abort();

 private:
  friend class Client;
  friend struct pipeline::Handles;
  explicit Subscriber(std::shared_ptr<pipeline::SubscriberCore> core);

  std::shared_ptr<pipeline::SubscriberCore> core_;
};

}  // namespace framecast
