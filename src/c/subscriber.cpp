#include <mutex>

#include "c/calls.hpp"

using namespace framecast;
using namespace framecast::c;

namespace {

std::vector<framecast_attribute> pointers_into(const Attributes& attributes) {
  std::vector<framecast_attribute> pointers;
  pointers.reserve(attributes.size());
  for (const auto& [name, value] : attributes) pointers.push_back({name.c_str(), value.c_str()});
  return pointers;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
struct framecast_subscriber {
  Subscriber subscriber;
};

struct framecast_frame {
  Frame frame;
  std::once_flag described{};
  std::vector<framecast_attribute> attributes{};
};

struct framecast_event {
  Event event;
  std::vector<framecast_attribute> metadata = pointers_into(event.marker.metadata);
  std::string cause{event.missed.count > 0 ? to_string(event.missed.cause) : ""};
};
// NOLINTEND(readability-identifier-naming)

framecast_status framecast_subscriber_open(framecast_client* client, const char* stream,
                                           const framecast_subscriber_options* options,
                                           framecast_subscriber** subscriber) {
  return attempt([&] {
    framecast_subscriber*& made = result_at(subscriber, "subscriber");
    const framecast_subscriber_options given = or_zeros(options);
    const SubscriberOptions wanted{
        .memory = memory_of(given.memory, given.device),
        .delivery = enumerator<Delivery>(given.delivery, FRAMECAST_WORKER, "delivery"),
        .slots = given.slots,
        .transport = transport_of(given.transport),
        .name = text_of(given.name),
        .group = text_of(given.group),
        .publishers = std::max<std::size_t>(given.publishers, 1),
        .persistent = given.persistent != 0,
        .writable = given.writable != 0};
    made = new framecast_subscriber{
        needed(client, "client")->client.subscriber(needed(stream, "stream"), wanted)};
  });
}

framecast_status framecast_subscriber_next(framecast_subscriber* subscriber, double timeout,
                                           void* cuda_stream, framecast_frame** frame,
                                           framecast_event** event) {
  return attempt([&] {
    if (event != nullptr) *event = nullptr;
    framecast_frame*& made = result_at(frame, "frame");
    Subscriber& source = needed(subscriber, "subscriber")->subscriber;
    auto* const stream = static_cast<CudaStream>(cuda_stream);
    if (event == nullptr) {
      Result<Frame> next = source.next(timeout_of(timeout), stream);
      if (next) made = new framecast_frame{std::move(*next)};
      return status_of(next);
    }
    Result<Item> item = source.receive(timeout_of(timeout), stream);
    if (item && std::holds_alternative<Frame>(*item)) {
      made = new framecast_frame{std::get<Frame>(std::move(*item))};
    } else if (item) {
      *event = new framecast_event{std::get<Event>(std::move(*item))};
    }
    return status_of(item);
  });
}

framecast_status framecast_subscriber_get_fd(framecast_subscriber* subscriber, int* fd) {
  return attempt([&] { *needed(fd, "fd") = needed(subscriber, "subscriber")->subscriber.fd(); });
}

framecast_status framecast_subscriber_get_stats(framecast_subscriber* subscriber,
                                                framecast_subscriber_stats* stats) {
  return attempt([&] {
    const SubscriberStats now = needed(subscriber, "subscriber")->subscriber.stats();
    *needed(stats, "stats") = {now.published, now.delivered, now.skipped, now.lost, now.bytes};
  });
}

framecast_status framecast_subscriber_close(framecast_subscriber* subscriber) {
  return attempt([&] { needed(subscriber, "subscriber")->subscriber.close(); });
}

void framecast_subscriber_free(framecast_subscriber* subscriber) {
  delete subscriber;
}

framecast_status framecast_frame_get_info(const framecast_frame* frame, framecast_frame_info* info) {
  return attempt([&] {
    const Frame& held = needed(frame, "frame")->frame;
    *needed(info, "info") = {held.data(),
                             held.size(),
                             held.source(),
                             held.epoch(),
                             held.sequence(),
                             held.index(),
                             held.capture_time().count(),
                             held.control().data(),
                             held.control().size(),
                             held.stream_name().c_str()};
  });
}

framecast_status framecast_frame_get_description(framecast_frame* frame, framecast_description* description) {
  return attempt([&] {
    const Description& held = needed(frame, "frame")->frame.description();
    std::call_once(frame->described, [&] { frame->attributes = pointers_into(held.attributes); });
    *needed(description, "description") = {static_cast<std::int32_t>(held.dtype),
                                           static_cast<std::int32_t>(held.shape.size()),
                                           held.shape.data(),
                                           held.strides.empty() ? nullptr : held.strides.data(),
                                           held.format.c_str(),
                                           held.frame_bytes,
                                           held.control_bytes,
                                           frame->attributes.data(),
                                           frame->attributes.size()};
  });
}

framecast_status framecast_frame_read(const framecast_frame* frame, void* data, size_t capacity) {
  return attempt(
      [&] { needed(frame, "frame")->frame.read({static_cast<std::byte*>(needed(data, "data")), capacity}); });
}

void framecast_frame_done(framecast_frame* frame) {
  if (frame != nullptr) attempt([&] { frame->frame.done(); });
  delete frame;
}

void framecast_frame_free(framecast_frame* frame) {
  delete frame;
}

framecast_status framecast_event_get_info(const framecast_event* event, framecast_event_info* info) {
  return attempt([&] {
    const Event& held = needed(event, "event")->event;
    *needed(info, "info") = {static_cast<std::int32_t>(held.kind),
                             static_cast<std::int32_t>(held.marker.kind),
                             held.source,
                             held.epoch,
                             held.stream_name.c_str(),
                             held.message.c_str(),
                             event->metadata.data(),
                             event->metadata.size(),
                             held.missed.first,
                             held.missed.count,
                             event->cause.c_str(),
                             held.missed.lost() ? 1 : 0};
  });
}

void framecast_event_free(framecast_event* event) {
  delete event;
}
