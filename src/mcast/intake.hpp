#pragma once

#include "engine/backoff.hpp"
#include "mcast/link.hpp"

namespace framecast::mcast {

/// Drives the subscriber's side of the protocol over one link, until its frames lie in memory. Call
/// `receive`, `collect` and `respond` in turn, from one thread.
class Intake : Immovable {
 public:
  /// The link fills in its part of `config`.
  Intake(std::unique_ptr<ReceiveLink> link, ReceiverConfig config);
  ~Intake() { link_.reset(); }  // Until then, shared sockets may call the receiver.

  ReceiveLink& link() { return *link_; }
  [[nodiscard]] const ReceiveLink& link() const { return *link_; }
  Receiver& receiver() { return receiver_; }
  [[nodiscard]] const Receiver& receiver() const { return receiver_; }
  [[nodiscard]] int fd() const { return on_network_ ? link_->fd() : -1; }

  /// Takes what has arrived.
  void receive(Time now);
  /// Starts the last copies of the frames that take no more packets.
  void collect();
  /// Sends credit and reports, and leaves the network once the session is over. Returns when to run again.
  Time respond(Time now);

  /// Whether `pop` has a frame.
  [[nodiscard]] bool landed() const {
    return !landing_.empty() && link_->batcher().reached(landing_[0].placed_at);
  }
  Reassembly::Settled pop() { return landing_.pop().frame; }
  /// How many frames wait for their copies, or for `pop`.
  [[nodiscard]] std::size_t landing() const { return landing_.size(); }
  /// Every frame with a lower lane sequence number has been popped, or never will be.
  [[nodiscard]] std::uint64_t settled_below() const {
    return landing_.empty() ? receiver_.next_lane_sequence()
                            : receiver_.record(landing_[0].frame.slot).lane_sequence;
  }

  [[nodiscard]] bool on_network() const { return on_network_; }
  /// Whether it has left the network, and no copy will write its blocks again.
  [[nodiscard]] bool quiet() const { return !on_network_ && !copying(); }
  /// Whether it has nothing more to give.
  [[nodiscard]] bool closed() const { return !on_network_ && landing_.empty() && (abandoned_ || !copying()); }
  /// Leaves at once, and waits for its copies.
  void abandon();

 private:
  struct Placing {
    Reassembly::Settled frame;
    engine::CopyBatcher::Ticket placed_at;
  };

  Time converse(Time now);
  void leave_network();
  [[nodiscard]] bool copying() const { return !link_->batcher().reached(last_copy_); }

  std::unique_ptr<ReceiveLink> link_;
  Receiver receiver_;
  engine::Fifo<Placing> landing_;
  engine::Backoff placing_;
  Time spin_until_{};
  Time linger_until_ = kNever;
  bool on_network_ = true;
  bool abandoned_ = false;
  engine::CopyBatcher::Ticket last_copy_ = 0;  // Once it has left the network.

  // What the last `receive` found.
  bool placed_ = false;
  bool heard_ = false;
  bool more_input_ = false;
};

}  // namespace framecast::mcast
