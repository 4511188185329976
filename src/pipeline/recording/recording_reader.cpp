#include "pipeline/recording/recording_reader.hpp"

#include "control/rules.hpp"
#include "pipeline/recording/recording_format.hpp"

namespace framecast::pipeline {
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

// Topics that differ in letters beyond ASCII stay apart.
std::string name_for(const std::string& topic) {
  std::string name;
  for (const char letter : topic) {
    const auto code = static_cast<unsigned char>(letter);
    const bool starts_part = name.empty() || name.back() == '/';
    if (letter == '/' && starts_part) continue;
    const bool allowed =
        control::kNameLetters.find(letter) != std::string::npos && (letter != '.' || !starts_part);
    name += allowed ? std::string(1, letter) : code < 0x80 ? "_" : fmt::format("{:02x}", code);
  }
  if (name.ends_with('/')) name.pop_back();
  return name.empty() ? "_" : name;
}

RecordingReader::Stream foreign_stream(const mcap::Channel& channel) {
  Description description{.format = channel.encoding, .attributes = channel.metadata};
  if (!channel.schema.empty()) description.attributes["mcap.schema"] = channel.schema;
  return {name_for(channel.topic), description, true};
}

RecordingReader::Stream stream_of(const mcap::Channel& channel) {
  const auto version = channel.metadata.find(kVersionKey);
  if (version == channel.metadata.end()) return foreign_stream(channel);
  if (version->second != kRecordingVersion) {
    engine::fail(ErrorCode::invalid_argument,
                 "it is a recording of version {}, and this Framecast reads version {}; upgrade it",
                 engine::quote(version->second), kRecordingVersion);
  }
  const auto description = channel.metadata.find(kDescriptionKey);
  if (description == channel.metadata.end()) mcap::damaged("a stream has no description");
  const bool events = channel.topic.ends_with(kEventsSuffix);
  return {channel.topic.substr(0, channel.topic.size() - (events ? kEventsSuffix.size() : 0)),
          parse_description(parse_json(description->second)), false, events};
}

RecordingReader::Payload parse_frame(ConstBytes data, const Description& description) {
  const auto head = mcap::Cursor(data).take<RecordedHead>();
  if (head.payload_offset > data.size() || head.payload_offset < sizeof head + head.control_bytes ||
      head.control_bytes > description.control_bytes ||
      data.size() - head.payload_offset > description.frame_bytes) {
    mcap::damaged("a frame does not fit its stream's description");
  }
  const ConstBytes payload = data.subspan(head.payload_offset);
  return {payload,
          {payload.size(), head.index, std::chrono::nanoseconds(head.capture_ns),
           data.first(head.payload_offset).last(head.control_bytes), head.source}};
}

// Events and markers that a later version adds are passed over.
void parse_event(ConstBytes data, RecordingReader::Entry& entry) {
  const Json json = parse_json({reinterpret_cast<const char*>(data.data()), data.size()});
  const std::string kind = json.at("event");
  if (kind == "marker") {
    const auto* name = std::ranges::find(kMarkerNames, json.at("marker").get<std::string>());
    if (name == kMarkerNames.end()) return;
    entry.content = RecordingReader::Mark{
        {static_cast<Marker::Kind>(name - kMarkerNames.begin()), json.at("metadata").get<Attributes>()},
        whole_number(json.at("source"))};
  } else if (kind == "missed" && json.at("lost").get<bool>()) {
    entry.content = RecordingReader::Loss{whole_number(json.at("count"))};
  } else if (kind == "ended") {
    entry.content = RecordingReader::Ending{json.at("message")};
  }
}

}  // namespace

std::optional<RecordingReader::Entry> RecordingReader::next() try {
  const std::optional<mcap::Message> message = mcap_.next();
  if (!message) return std::nullopt;
  auto known = streams_.find(message->channel);
  if (known == streams_.end()) {
    Stream stream = stream_of(mcap_.channel(message->channel));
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
    entry.content = parse_frame(message->data, stream.description);
  }
  return entry;
} catch (const Json::exception& error) {
  mcap::damaged("a description or an event is not valid: " + engine::quote(error.what()));
}

}  // namespace framecast::pipeline
