#include "files/recording/recording_reader.hpp"

#include "control/counters.hpp"
#include "control/rules.hpp"
#include "engine/text.hpp"
#include "files/recording/recording_format.hpp"

namespace framecast::files {
namespace {

// Nesting is refused, as copying a deep value would overflow the stack.
Json parse_json(std::string_view text) {
  return Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
    if (depth > 16) mcap::damaged("its JSON is nested too deeply");
    return true;
  });
}

std::uint64_t whole_number(const Json& json) {
  if (!json.is_number_unsigned()) mcap::damaged("a size or a count is not a whole number");
  return json;
}

std::vector<std::size_t> whole_numbers(const Json& json) {
  std::vector<std::size_t> numbers;
  for (const Json& item : json) numbers.push_back(whole_number(item));
  return numbers;
}

Description parse_description(const Json& json) {
  Description description{.shape = whole_numbers(json.at("shape")),
                          .dtype = control::dtype_named(json.at("dtype").get<std::string>()),
                          .strides = whole_numbers(json.at("strides")),
                          .format = json.at("format"),
                          .frame_bytes = whole_number(json.at("frame_bytes")),
                          .control_bytes = whole_number(json.at("control_bytes")),
                          .attributes = json.at("attributes").get<Attributes>()};
  control::check_description(description);
  return description;
}

RecordingReader::Stream own_stream(const mcap::Channel& channel) {
  const auto version = channel.metadata.find(kVersionKey);
  if (version->second != kRecordingVersion) {
    engine::fail(ErrorCode::invalid_argument,
                 "it is a recording of version {}, and this Framecast reads version {}; upgrade it",
                 engine::quote(version->second), kRecordingVersion);
  }
  const auto description = channel.metadata.find(kDescriptionKey);
  if (description == channel.metadata.end()) mcap::damaged("a stream has no description");
  const bool events = channel.topic.ends_with(kEventsSuffix);
  return {channel.topic.substr(0, channel.topic.size() - (events ? kEventsSuffix.size() : 0)),
          parse_description(parse_json(description->second)), false, events,
          channel.metadata.contains(kChecksumKey)};
}

void parse_frame(ConstBytes data, RecordingReader::Entry& entry) {
  const RecordingReader::Stream& stream = *entry.stream;
  mcap::Cursor fields(data);
  const auto head = fields.take<RecordedHead>();
  const std::uint32_t crc = stream.summed ? fields.take<std::uint32_t>() : 0;
  if (head.payload_offset > data.size() ||
      head.payload_offset < data.size() - fields.rest().size() + head.control_bytes ||
      head.control_bytes > stream.description.control_bytes ||
      data.size() - head.payload_offset > stream.description.frame_bytes) {
    mcap::damaged("a frame does not fit its stream's description");
  }
  const ConstBytes payload = data.subspan(head.payload_offset);
  const ConstBytes control = data.first(head.payload_offset).last(head.control_bytes);
  if (stream.summed && crc != frame_crc(head, control, mcap::crc_of(payload)))
    mcap::damaged("a frame fails its checksum");
  entry.content = RecordingReader::Payload{
      payload, {payload.size(), head.index, std::chrono::nanoseconds(head.capture_ns), control, head.source}};
  entry.epoch = head.epoch;
  entry.source = head.source;
}

std::uint64_t parse_epoch(const std::string& text) {
  std::uint64_t epoch = 0;
  if (!engine::parse_whole(text, epoch, 16)) mcap::damaged("an epoch is not a hexadecimal number");
  return epoch;
}

Missed::Cause cause_named(const std::string& name) {
  const auto* cause =
      std::ranges::find_if(control::kLosses, [&](Missed::Cause loss) { return to_string(loss) == name; });
  return cause == control::kLosses.end() ? Missed::Cause::broken : *cause;
}

// Gives nothing for an event or a marker that a later version adds, or that a publisher cannot repeat.
std::optional<Event> event_in(const Json& json) {
  using Kind = Event::Kind;
  const std::string name = json.at("event");
  Event event;
  event.message = json.value("message", "");
  if (name == "marker") {
    const auto* marker = std::ranges::find(kMarkerNames, json.at("marker").get<std::string>());
    if (marker == kMarkerNames.end()) return std::nullopt;
    event.marker = {static_cast<Marker::Kind>(marker - kMarkerNames.begin()),
                    json.at("metadata").get<Attributes>()};
  } else if (name == "missed") {
    if (!json.at("lost").get<bool>()) return std::nullopt;
    event.missed = {.count = whole_number(json.at("count")),
                    .cause = cause_named(json.value("cause", "source"))};
  }
  if (json.contains("unknown_from")) event.unknown_from = whole_number(json.at("unknown_from"));
  for (const Kind kind :
       {Kind::joined, Kind::marker, Kind::missed, Kind::finished, Kind::failed, Kind::upstream_failed}) {
    event.kind = kind;
    if (to_string(kind) == name) return event;
  }
  return std::nullopt;
}

void parse_event(ConstBytes data, RecordingReader::Entry& entry) {
  const Json json = parse_json({reinterpret_cast<const char*>(data.data()), data.size()});
  if (json.at("event") == "ended") {
    entry.content = RecordingReader::Ending{json.at("message")};
  } else if (std::optional<Event> event = event_in(json)) {
    entry.content = std::move(*event);
    if (json.contains("epoch")) entry.epoch = parse_epoch(json.at("epoch"));
    if (json.contains("source")) entry.source = whole_number(json.at("source"));
  }
}

}  // namespace

RecordingReader::Stream RecordingReader::stream_of(const mcap::Channel& channel) {
  if (!channel.metadata.contains(kVersionKey)) {
    const ForeignTopics::Topic& topic = foreign_.topic_of(channel, mcap_.channels());
    return {.name = topic.name,
            .description = topic.description,
            .foreign = true,
            .plain_name = topic.plain_name,
            .warnings = topic.warnings};
  }
  Stream stream = own_stream(channel);
  foreign_.reserve(stream.name);
  return stream;
}

std::optional<RecordingReader::Entry> RecordingReader::next() try {
  const std::optional<mcap::Message> message = mcap_.next();
  if (!message) return std::nullopt;
  auto known = streams_.find(message->channel);
  if (known == streams_.end()) {
    Stream stream = stream_of(mcap_.channels().at(message->channel));
    control::check_stream_name(stream.name);
    known = streams_.emplace(message->channel, std::move(stream)).first;
  }
  const Stream& stream = known->second;
  Entry entry{&stream, message->log_time};
  if (stream.foreign) {
    entry.content =
        Payload{message->data,
                {message->data.size(), message->sequence, std::chrono::nanoseconds(message->publish_time)}};
  } else if (stream.events) {
    parse_event(message->data, entry);
  } else {
    parse_frame(message->data, entry);
  }
  return entry;
} catch (const Json::exception& error) {
  mcap::damaged("a description or an event is not valid: " + engine::quote(error.what()));
}

}  // namespace framecast::files
