#include "files/recording/recording_writer.hpp"

#include "files/recording/foreign_topics.hpp"

namespace framecast::files {
namespace {

Json json_of_event(const Event& event) {
  Json json{{"event", to_string(event.kind)},
            {"source", event.source},
            {"epoch", fmt::format("{:016x}", event.epoch)}};
  if (event.kind == Event::Kind::marker) {
    json["marker"] = to_string(event.marker.kind);
    json["metadata"] = event.marker.metadata;
  } else if (event.kind == Event::Kind::missed || event.kind == Event::Kind::group_missed) {
    json.update({{"first", event.missed.first},
                 {"count", event.missed.count},
                 {"cause", to_string(event.missed.cause)},
                 {"lost", event.missed.lost()}});
  }
  if (!event.message.empty()) json["message"] = event.message;
  if (event.unknown_from) json["unknown_from"] = *event.unknown_from;
  return json;
}

}  // namespace

// A stream that was replayed from another program's topic gets that topic's schema and metadata back.
const RecordingWriter::Channels& RecordingWriter::channels_of(const Track& track) {
  const auto [known, added] = channels_.try_emplace(&track);
  Channels& channels = known->second;
  if (!added) return channels;
  const auto& [stream, description] = track;
  mcap::Channel payloads = ForeignTopics::channel_of(description).value_or(mcap::Channel());
  if (payloads.schema && description.shape.empty() && !description.format.empty()) {
    channels.wrapper = {*payloads.schema, [](std::int64_t, std::size_t) { return ros::Envelope(); }};
  } else {
    channels.wrapper = ros::wrapper_for(stream, description);
    payloads.encoding = ros::kEncoding;
    payloads.metadata.try_emplace("offered_qos_profiles");
  }
  const Attributes metadata{{kVersionKey, channels.wrapper ? kLinkedVersion : kPlainVersion},
                            {kDescriptionKey, to_text(json_of(description))},
                            {kChecksumKey, "crc32"}};
  channels.frames = mcap_.add_channel({stream, kFrameEncoding, metadata});
  channels.events = mcap_.add_channel({stream + std::string(kEventsSuffix), "json", metadata});
  if (!channels.wrapper) return channels;
  payloads.topic = ForeignTopics::topic_name_of(stream, description);
  if (!payloads.schema || payloads.schema->name != channels.wrapper->schema.name)
    payloads.schema = std::make_shared<mcap::Schema>(channels.wrapper->schema);
  channels.payloads = mcap_.add_channel(payloads);
  return channels;
}

void RecordingWriter::write_frame(const Channels& channels, std::uint64_t log_time,
                                  const Recorded::Payload& frame) {
  const std::size_t bytes = frame.bytes.size();
  const std::optional<ros::Envelope> envelope =
      channels.wrapper ? channels.wrapper->envelope(frame.head.capture_ns, bytes) : std::nullopt;
  const PayloadLink link = envelope ? PayloadLink{1, static_cast<std::uint32_t>(envelope->before.size()),
                                                  static_cast<std::uint32_t>(bytes)}
                                    : PayloadLink();
  const ConstBytes link_bytes = std::as_bytes(std::span(&link, channels.wrapper ? 1 : 0));
  const std::uint32_t payload_crc = mcap::crc_of(frame.bytes);
  RecordedHead head = frame.head;
  head.control_bytes = static_cast<std::uint32_t>(frame.control.size());
  head.payload_offset =
      static_cast<std::uint32_t>(sizeof head + sizeof payload_crc + link_bytes.size()) + head.control_bytes;
  head_.clear();
  head_.put(ConstBytes(std::as_bytes(std::span(&head, 1))), frame_crc(head, frame.control, payload_crc),
            link_bytes, frame.control);
  mcap::Message message{channels.frames, static_cast<std::uint32_t>(head.sequence), log_time,
                        static_cast<std::uint64_t>(std::max<std::int64_t>(head.capture_ns, 0)),
                        head_.bytes()};
  if (!envelope) return mcap_.add(message, {frame.bytes, payload_crc});
  mcap_.add_before_next(message);
  message.channel = channels.payloads;
  message.sequence = static_cast<std::uint32_t>(head.index);
  message.data = envelope->before.bytes();
  mcap_.add(message, {frame.bytes, payload_crc, envelope->after.bytes()});
}

void RecordingWriter::write(const Recorded& recorded) {
  const Channels& channels = channels_of(*recorded.track);
  if (const auto* frame = std::get_if<Recorded::Payload>(&recorded.content))
    return write_frame(channels, recorded.log_time, *frame);
  const auto* ending = std::get_if<Recorded::Ending>(&recorded.content);
  Json json = ending != nullptr ? Json{{"event", "ended"}, {"message", ending->failure}}
                                : json_of_event(std::get<Event>(recorded.content));
  if (recorded.repeated) json["repeated"] = true;
  const std::string text = to_text(json);
  mcap_.add({channels.events, 0, recorded.log_time, recorded.log_time, std::as_bytes(std::span(text))}, {});
}

}  // namespace framecast::files
