#pragma once

#include "engine/stream_order.hpp"
#include "framecast/publisher.hpp"
#include "framecast/subscriber.hpp"

namespace framecast::pipeline {

/// The insides of the public handles, for the SDK's classes that order frames on a stream in their own way.
struct Handles {
  static const std::shared_ptr<PublisherCore>& core_of(const Publisher& publisher);
  static const std::shared_ptr<SubscriberCore>& core_of(const Subscriber& subscriber);
  static Subscriber subscriber_of(std::shared_ptr<SubscriberCore> core) {
    return Subscriber(std::move(core));
  }

  static Result<Slot> acquire(Publisher& publisher, Timeout timeout, engine::StreamOrder& order);
  static Result<Item> receive(Subscriber& subscriber, Timeout timeout, engine::StreamOrder& order);
  /// Publishes the slot, which was made of `input` alone, if that is not null. With `done`, that frame is
  /// released at the same fence.
  static std::uint64_t publish(Publisher& publisher, Slot& slot, Frame* input, bool done,
                               engine::StreamOrder& order, const FrameOptions& options);
  static void done(Frame& frame, engine::StreamOrder& order);

  /// For one that the subscriber's core has delivered, and is not early.
  static Frame frame_of(std::shared_ptr<Connection> connection, std::uint32_t id, CudaStream stream) {
    return {std::move(connection), id, stream};
  }

  /// Has the handle give another address, as while a graph is captured. Returns the one that it had.
  static const void* redirect(Frame& frame, const void* data) { return std::exchange(frame.data_, data); }
  static void* redirect(Slot& slot, void* data) { return std::exchange(slot.data_, data); }
};

}  // namespace framecast::pipeline
