#pragma once

#include "engine/backoff.hpp"
#include "mcast/link.hpp"

namespace framecast::mcast {

/// A subscriber's end of one publisher's stream: the protocol, driven over a link. One thread at a time.
class Inlet : Immovable {
 public:
  /// A whole frame. The pointers hold until the slot is released, even after the inlet has closed.
  struct Arrival {
    SlotId slot;
    const std::byte* payload;
    const FrameRecord* record;
  };

  /// The link fills in its part of `config`.
  Inlet(std::unique_ptr<ReceiveLink> link, const SlotArray& slots, ReceiverConfig config);

  /// Does what is due without blocking. Returns when to run again, unless the link's descriptor wakes first.
  Time run(Time now);

  /// The next frame in order, once all of it is in place.
  std::optional<Arrival> take();
  void release(SlotId slot);

  /// Leaves the network at once, after a fault.
  void abandon();
  /// Whether it has left the network, and every frame that will come has been taken.
  [[nodiscard]] bool closed() const { return !on_network_ && landing_.empty(); }

  [[nodiscard]] const ReceiveLink& link() const { return *link_; }
  Receiver& receiver() { return receiver_; }

 private:
  struct Completed {
    SlotId slot;
    engine::Mover::Ticket placed_at;
  };

  Time exchange(Time now);
  void leave_network();

  std::unique_ptr<ReceiveLink> link_;
  SlotArray slots_;
  Receiver receiver_;
  engine::Fifo<Completed> landing_;
  engine::Backoff placing_;
  Time spin_until_{};
  Time linger_until_ = kNever;
  bool on_network_ = true;
};

}  // namespace framecast::mcast
