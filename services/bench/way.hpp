#pragma once

#include "bench/payloads.hpp"

namespace framecast::bench {

/// The leader's end of a way for frames to travel. It is opened before the sinks, and closed before them.
class Source : Immovable {
 public:
  virtual ~Source() = default;
  /// Called once every sink is open.
  virtual void meet() {}
  /// From one to `most` buffers, each with the key of what it holds.
  virtual std::span<Parcel> acquire(std::size_t most) = 0;
  /// Those last acquired, after the work on the payloads' stream.
  virtual void send(std::span<const Parcel> parcels) = 0;
  /// Called at the end of a round.
  virtual void flush() {}
};

class Sink : Immovable {
 public:
  virtual ~Sink() = default;
  /// For people: how frames travel.
  [[nodiscard]] virtual std::string route() const { return {}; }
  /// Up to `most`. None means that the rest of the round was lost, on a way that does not repair.
  virtual std::span<const Parcel> receive(std::size_t most) = 0;
  /// Waits until what was received has really arrived, where `receive` only queues that.
  virtual void settle() {}
  /// Those last received, after the work on the payloads' stream.
  virtual void release() {}
  /// Whether frames may be missing.
  [[nodiscard]] virtual bool loses() const { return false; }
};

/// What one process of a benchmark can open. The trial and the payloads outlive each end.
class Kit : Immovable {
 public:
  virtual ~Kit() = default;
  virtual std::unique_ptr<Payloads> payloads(const Trial& trial) = 0;
  virtual std::unique_ptr<Source> source(const Trial& trial, Payloads& payloads) = 0;
  /// `place` counts the followers from zero.
  virtual std::unique_ptr<Sink> sink(const Trial& trial, Payloads& payloads, std::size_t place) = 0;
};

}  // namespace framecast::bench
