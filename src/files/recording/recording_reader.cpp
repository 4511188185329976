#include "files/recording/recording_reader.hpp"

#include "control/counters.hpp"
#include "control/rules.hpp"
#include "engine/text.hpp"
#include "files/byte_order.hpp"
#include "files/recording/recording_format.hpp"
#include "files/recording/ros_messages.hpp"

namespace framecast::files {
namespace {

// Nesting is refused, as copying a deep value would overflow the stack.
Json parse_json(std::string_view text) {
  return Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
    if (depth > 16) mcap::damaged("its JSON is nested too deeply");
    return true;
  });
}

RecordingReader::Stream own_stream(const mcap::Channel& channel) {
  const auto version = channel.metadata.find(kVersionKey);
  if (version->second != kPlainVersion && version->second != kLinkedVersion) {
    engine::fail(ErrorCode::invalid_argument,
                 "it is a recording of version {}, and this Framecast reads up to version {}; upgrade it",
                 engine::quote(version->second), kLinkedVersion);
  }
  const auto description = channel.metadata.find(kDescriptionKey);
  if (description == channel.metadata.end()) mcap::damaged("a stream has no description");
  const bool events = channel.topic.ends_with(kEventsSuffix);
  return {channel.topic.substr(0, channel.topic.size() - (events ? kEventsSuffix.size() : 0)),
          parse_description(parse_json(description->second)),
          false,
          events,
          channel.metadata.contains(kChecksumKey),
          version->second == kLinkedVersion};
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
  } else if (name == "missed" || name == "group_missed") {
    if (!json.at("lost").get<bool>()) return std::nullopt;
    event.missed = {.first = json.value("first", std::uint64_t{0}),
                    .count = whole_number(json.at("count")),
                    .cause = cause_named(json.value("cause", "source"))};
    // A worker is told of its source's drops in both ways.
    if (name == "group_missed" && event.missed.cause == Missed::Cause::source) return std::nullopt;
  }
  if (json.contains("unknown_from")) event.unknown_from = whole_number(json.at("unknown_from"));
  for (const Kind kind : {Kind::joined, Kind::marker, Kind::missed, Kind::group_missed, Kind::finished,
                          Kind::failed, Kind::upstream_failed}) {
    event.kind = kind;
    if (to_string(kind) == name) return event;
  }
  return std::nullopt;
}

// Each part of a split recording repeats what is needed to read it alone.
void parse_event(ConstBytes data, bool first_part, RecordingReader::Entry& entry) {
  const Json json = parse_json({reinterpret_cast<const char*>(data.data()), data.size()});
  if (!first_part && json.contains("repeated")) return;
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
    const ForeignTopics::Topic& topic = foreign_.topic_of(channel, mcap().channels());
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

void RecordingReader::continue_with(mcap::Reader mcap) {
  if (!parts_.empty()) this->mcap().rest();
  part_ = parts_.size();
  parts_.push_back({std::move(mcap)});
}

void RecordingReader::go_to(const Place& place) {
  if (place.part != part_) mcap().rest();
  part_ = place.part;
  mcap().go_to(place.message);
}

RecordingReader::Channel& RecordingReader::channel_of(const mcap::Message& message) {
  std::map<std::uint16_t, Channel>& channels = parts_[part_].channels;
  if (const auto known = channels.find(message.channel); known != channels.end()) return known->second;
  const mcap::Channel& stated = mcap().channels().at(message.channel);
  Stream stream = stream_of(stated);
  control::check_stream_name(stream.name);
  return channels.emplace(message.channel, Channel{std::move(stream), ros::is_image(stated)}).first->second;
}

void RecordingReader::read_foreign(const mcap::Message& message, Channel& channel, Entry& entry) {
  ConstBytes bytes = message.data;
  std::chrono::nanoseconds time(message.publish_time);
  if (const std::optional<ros::Image> image = channel.images ? ros::parse_image(bytes) : std::nullopt) {
    if (!channel.shaped || channel.image != image->description) {
      channel.shaped = channel.stream;
      channel.shaped->description = channel.image = image->description;
      channel.shaped->description.attributes.merge(Attributes(channel.stream.description.attributes));
    }
    entry.stream = &*channel.shaped;
    bytes = image->data;
    if (image->stamp_ns != 0) time = std::chrono::nanoseconds(image->stamp_ns);
    if (image->big_endian) {
      copy_.assign(bytes.begin(), bytes.end());
      const Description& shaped = image->description;
      const std::size_t element = element_bytes(shaped.dtype);
      const std::size_t row = bytes.size() / shaped.shape[0];
      for (std::size_t start = 0; start < copy_.size(); start += row)
        swap_byte_order(Bytes(copy_).subspan(start, row), element);
      bytes = copy_;
    }
  }
  entry.content = Payload{bytes, {bytes.size(), message.sequence, time}};
  entry.sequence = message.sequence;
}

// Returns false if the file stops before the frame's payload.
bool RecordingReader::read_frame(ConstBytes data, Entry& entry) {
  const Stream& stream = *entry.stream;
  const auto expect_fit = [](bool fits) {
    if (!fits) mcap::damaged("a frame does not fit its stream's description");
  };
  mcap::Cursor fields(data);
  const auto head = fields.take<RecordedHead>();
  const std::uint32_t crc = stream.summed ? fields.take<std::uint32_t>() : 0;
  const PayloadLink link = stream.linked ? fields.take<PayloadLink>() : PayloadLink();
  expect_fit(head.payload_offset <= data.size() &&
             head.payload_offset >= data.size() - fields.rest().size() + head.control_bytes &&
             head.control_bytes <= stream.description.control_bytes);
  ConstBytes payload = data.subspan(head.payload_offset);
  ConstBytes control = data.first(head.payload_offset).last(head.control_bytes);
  if (link.linked != 0) {
    copy_.assign(control.begin(), control.end());
    control = copy_;
    const std::optional<mcap::Message> next = mcap().next();
    if (!next && mcap().cut()) return false;
    if (!next || next->log_time != entry.log_time ||
        next->data.size() < std::size_t{link.offset} + link.bytes ||
        mcap().channels().at(next->channel).metadata.contains(kVersionKey)) {
      engine::fail(
          ErrorCode::invalid_argument,
          "a frame of {} lacks the message with its payload, as when a filter has left a topic out; keep "
          "that topic too, or only that",
          stream.name);
    }
    payload = next->data.subspan(link.offset, link.bytes);
    entry.skimmed = entry.skimmed || next->skimmed;
  }
  expect_fit(payload.size() <= stream.description.frame_bytes);
  if (stream.summed && !entry.skimmed && crc != frame_crc(head, control, mcap::crc_of(payload)))
    mcap::damaged("a frame fails its checksum");
  entry.content = Payload{
      payload, {payload.size(), head.index, std::chrono::nanoseconds(head.capture_ns), control, head.source}};
  entry.epoch = head.epoch;
  entry.source = head.source;
  entry.sequence = head.sequence;
  return true;
}

std::optional<RecordingReader::Entry> RecordingReader::next() try {
  const std::optional<mcap::Message> message = mcap().next();
  if (!message) return std::nullopt;
  Channel& channel = channel_of(*message);
  Entry entry{.stream = &channel.stream,
              .log_time = message->log_time,
              .place = {part_, message->place},
              .skimmed = message->skimmed};
  if (channel.stream.foreign) {
    read_foreign(*message, channel, entry);
  } else if (channel.stream.events) {
    parse_event(message->data, part_ == 0, entry);
  } else if (!read_frame(message->data, entry)) {
    return std::nullopt;
  }
  return entry;
} catch (const Json::exception& error) {
  mcap::damaged("a description or an event is not valid: " + engine::quote(error.what()));
}

}  // namespace framecast::files
