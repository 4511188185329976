#pragma once

#include "engine/signal.hpp"
#include "framecast/core/account.hpp"
#include "mcast/link.hpp"

namespace framecast::mcast {

/// A subscriber's end of one publisher's stream, over one transport.
class TransportReceiver : Immovable {
 public:
  /// A whole frame. The pointers hold until it is released, even after the receiver has closed.
  struct Arrival {
    SlotId id;  ///< Below the subscriber's number of slots.
    const std::byte* payload;
    const FrameInfo* info;
    bool copied = false;  ///< Out of a window on this host.
    bool early = false;   ///< It is not yet confirmed, and streams must first `wait`.
    engine::Wait wait{};
    /// If it has a word: the publisher will take the slot back on a `promise` that a stream raises this.
    engine::Signal read{};
  };

  /// The publisher's verdict on an early frame.
  struct Confirmation {
    std::uint64_t sequence;
    bool whole;
  };

  /// Where a resident kernel finds frames with no help from this process's CPU.
  struct KernelRoute {
    const std::byte* window = nullptr;
    std::size_t stride = 0;
    const std::byte* ring = nullptr;
    std::uint32_t entries = 0;
    bool direct = false;       ///< A resident kernel lists this subscriber's frames in the ring just now.
    bool time_sliced = false;  ///< As `Mailbox::kTimeSliced`.
    bool withdrawn = false;  ///< The publisher no longer keeps the frames that this subscriber has not taken.
  };

  /// What the user has to say of a frame that it took.
  struct Return {
    SlotId id;
    std::optional<bool> verdict{};  ///< Whether it is done. A worker says so once for each frame.
    bool kept = false;              ///< The frame stays held.
  };

  virtual ~TransportReceiver() = default;
  [[nodiscard]] virtual Path path() const = 0;
  /// For any thread. They cover every frame that `take` has given.
  [[nodiscard]] virtual ReceiverCounters counters() const { return {}; }

  // For one thread, which needs no lock.

  /// Negative once there is nothing to watch.
  [[nodiscard]] virtual int fd() const = 0;
  /// Does what is due without blocking. Returns when to run again, unless `fd` becomes readable first.
  virtual Time run(Time now) = 0;
  /// False only if neither `exchange` nor the session has had anything to say since the last `exchange`.
  [[nodiscard]] virtual bool has_news() const { return true; }
  virtual Session& session() = 0;
  /// Stops at once, after a fault or when the subscriber has no more time.
  virtual void abandon() = 0;
  /// Whether the session is over, and `exchange` has nothing more to hand over.
  [[nodiscard]] virtual bool closed() const = 0;
  /// One past the highest sequence number that it has heard of.
  [[nodiscard]] virtual std::uint64_t known_below() const = 0;

  // These need the subscriber's lock. `exchange` is for the thread that runs it, and the rest for any.

  /// Hands over whole frames and takes back released ones, unless `run` has. Returns whether a subscriber
  /// whose last `take` gave nothing should try again.
  virtual bool exchange(Time now) = 0;
  /// The next frame for the subscriber's delivery.
  virtual std::optional<Arrival> take() = 0;
  /// Whether it must run after a `take`, to let its publisher send more.
  [[nodiscard]] virtual bool owes_credit() const { return false; }
  /// Returns whether the receiver must now run.
  virtual bool give_back(const Return& frame) = 0;
  /// Until the next frame comes, the subscriber may sleep on its notifier.
  virtual void doze() {}
  /// Every frame with a lower lane sequence number has been taken, or never will be.
  [[nodiscard]] virtual std::uint64_t lane_sequence() const = 0;
  /// Whether no frame waits to be taken.
  [[nodiscard]] virtual bool empty() const = 0;
  /// Frames that wait to be taken.
  [[nodiscard]] virtual std::uint64_t backlog() const = 0;
  /// The first run of frames, from `sequence` on, that the network lost. Otherwise they were skipped.
  virtual std::optional<Missed> next_loss(std::uint64_t /*sequence*/) { return std::nullopt; }
  /// Whether the publisher still keeps slots for frames that are held.
  [[nodiscard]] virtual bool borrows() const { return false; }

  // For `local` alone.

  /// Whether some of its frames may be early. This is fixed once the session has started.
  [[nodiscard]] virtual bool delivers_early() const { return false; }
  /// One for each early frame, in order.
  virtual std::optional<Confirmation> next_confirmation() { return std::nullopt; }
  /// A stream has been given the frame's `read` signal. A `give_back` follows when it has finished.
  virtual void promise(SlotId /*id*/) {}
  /// No stream will read a frame, or raise a signal, again.
  virtual void on_gpu_fault() {}
  /// Nothing unless frames are read in place.
  [[nodiscard]] virtual std::optional<KernelRoute> kernel_route() const { return std::nullopt; }
};

/// Drives the protocol over a link, which fills in its part of `config`.
std::unique_ptr<TransportReceiver> make_receiver(std::unique_ptr<ReceiveLink> link, ReceiverConfig config);

}  // namespace framecast::mcast
