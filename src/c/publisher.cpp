#include "c/calls.hpp"

using namespace framecast;
using namespace framecast::c;

// NOLINTBEGIN(readability-identifier-naming)
struct framecast_publisher {
  Publisher publisher;
};

struct framecast_slot {
  Slot slot;
};
// NOLINTEND(readability-identifier-naming)

namespace {

Publisher& publisher_in(framecast_publisher* handle) {
  return needed(handle, "publisher")->publisher;
}

Attributes attributes_in(const framecast_attribute* attributes, std::size_t count) {
  Attributes all;
  for (const auto& [name, value] : items_of(attributes, count, "attributes"))
    all[needed(name, "an attribute's name")] = text_of(value);
  return all;
}

PublisherOptions options_for(const framecast_description& frames, const framecast_publisher_options& given) {
  const auto rank = enumerator<std::size_t>(frames.rank, limits::kDimensions, "rank");
  const auto shape = items_of(frames.shape, rank, "shape");
  PublisherOptions options{.shape = {shape.begin(), shape.end()},
                           .dtype = enumerator<DType>(frames.dtype, FRAMECAST_CF128, "element type"),
                           .format = text_of(frames.format),
                           .frame_bytes = frames.frame_bytes,
                           .control_bytes = frames.control_bytes,
                           .attributes = attributes_in(frames.attributes, frames.attribute_count),
                           .memory = memory_of(given.memory, given.device),
                           .slots = given.slots,
                           .transport = transport_of(given.transport),
                           .source = given.source,
                           .name = text_of(given.name),
                           .history = given.history,
                           .live = given.live != 0,
                           .threads = given.threads};
  if (frames.strides != nullptr) options.strides.assign(frames.strides, frames.strides + rank);
  if (given.buffers != nullptr) {
    if (given.slots == 0) throw Error(ErrorCode::invalid_argument, "buffers need their count, in slots");
    options.window.buffers.assign(given.buffers, given.buffers + given.slots);
  }
  for (const char* name : items_of(given.required, given.required_count, "required"))
    options.required.emplace_back(needed(name, "a required name"));
  return options;
}

FrameOptions frame_options(std::size_t bytes, const framecast_frame_options* options) {
  const framecast_frame_options given = or_zeros(options);
  FrameOptions made{
      .bytes = bytes,
      .control = items_of(static_cast<const std::byte*>(given.control), given.control_bytes, "control")};
  if ((given.has & FRAMECAST_HAS_INDEX) != 0) made.index = given.index;
  if ((given.has & FRAMECAST_HAS_CAPTURE_TIME) != 0)
    made.capture_time = std::chrono::nanoseconds(given.capture_time_ns);
  return made;
}

}  // namespace

framecast_status framecast_publisher_open(framecast_client* client, const char* stream,
                                          const framecast_description* description,
                                          const framecast_publisher_options* options,
                                          framecast_publisher** publisher) {
  return attempt([&] {
    framecast_publisher*& made = result_at(publisher, "publisher");
    made = new framecast_publisher{
        needed(client, "client")
            ->client.publisher(needed(stream, "stream"),
                               options_for(*needed(description, "description"), or_zeros(options)))};
  });
}

framecast_status framecast_publisher_wait_for(framecast_publisher* publisher, size_t subscribers,
                                              double timeout) {
  return attempt(
      [&] { return status_of(publisher_in(publisher).wait_for(subscribers, timeout_of(timeout))); });
}

framecast_status framecast_publisher_acquire(framecast_publisher* publisher, double timeout,
                                             void* cuda_stream, framecast_slot** slot) {
  return attempt([&] {
    framecast_slot*& made = result_at(slot, "slot");
    Result<Slot> result =
        publisher_in(publisher).acquire(timeout_of(timeout), static_cast<CudaStream>(cuda_stream));
    if (result) made = new framecast_slot{std::move(*result)};
    return status_of(result);
  });
}

framecast_status framecast_publisher_publish(framecast_publisher* publisher, framecast_slot* slot,
                                             size_t bytes, const framecast_frame_options* options) {
  return attempt([&] {
    publisher_in(publisher).publish(std::move(needed(slot, "slot")->slot), frame_options(bytes, options));
    delete slot;
  });
}

framecast_status framecast_publisher_publish_copy(framecast_publisher* publisher, const void* data,
                                                  size_t bytes, const framecast_frame_options* options,
                                                  double timeout) {
  return attempt([&] {
    Result<Slot> slot = publisher_in(publisher).acquire(timeout_of(timeout));
    if (slot) {
      slot->write(items_of(static_cast<const std::byte*>(data), bytes, "data"));
      publisher->publisher.publish(std::move(*slot), frame_options(bytes, options));
    }
    return status_of(slot);
  });
}

framecast_status framecast_publisher_mark(framecast_publisher* publisher, int32_t marker,
                                          const framecast_attribute* metadata, size_t count) {
  return attempt([&] {
    publisher_in(publisher).mark(
        {enumerator<Marker::Kind>(marker, FRAMECAST_REMARK, "marker"), attributes_in(metadata, count)});
  });
}

framecast_status framecast_publisher_declare_dropped(framecast_publisher* publisher, uint64_t count) {
  return attempt([&] { publisher_in(publisher).declare_dropped(count); });
}

framecast_status framecast_publisher_get_stats(framecast_publisher* publisher,
                                               framecast_publisher_stats* stats) {
  return attempt([&] {
    const PublisherStats now = publisher_in(publisher).stats();
    *needed(stats, "stats") = {now.published, now.bytes, now.subscribers, now.abandoned_subscribers,
                               now.given_up};
  });
}

framecast_status framecast_publisher_finish(framecast_publisher* publisher, double timeout) {
  return attempt([&] { return status_of(publisher_in(publisher).finish(timeout_of(timeout))); });
}

framecast_status framecast_publisher_fail(framecast_publisher* publisher, const char* reason,
                                          double timeout) {
  return attempt(
      [&] { return status_of(publisher_in(publisher).fail(needed(reason, "reason"), timeout_of(timeout))); });
}

framecast_status framecast_publisher_abort(framecast_publisher* publisher) {
  return attempt([&] { publisher_in(publisher).abort(); });
}

void framecast_publisher_free(framecast_publisher* publisher) {
  delete publisher;
}

void* framecast_slot_data(const framecast_slot* slot) {
  return slot != nullptr ? slot->slot.data() : nullptr;
}

size_t framecast_slot_capacity(const framecast_slot* slot) {
  std::size_t bytes = 0;
  attempt([&] { bytes = needed(slot, "slot")->slot.capacity(); });
  return bytes;
}

size_t framecast_slot_index(const framecast_slot* slot) {
  std::size_t index = 0;
  attempt([&] { index = needed(slot, "slot")->slot.index(); });
  return index;
}

void framecast_slot_free(framecast_slot* slot) {
  delete slot;
}
