#include "files/recording/recording_writer.hpp"

#include "files/recording/recording_format.hpp"

namespace framecast::files {

RecordingWriter::Track RecordingWriter::track(const std::string& stream, const Description& description) {
  const std::pair key(stream, to_text(json_of(description)));
  if (const auto known = tracks_.find(key); known != tracks_.end()) return known->second;
  const Attributes metadata{
      {kVersionKey, kRecordingVersion}, {kDescriptionKey, key.second}, {kChecksumKey, "crc32"}};
  return tracks_[key] = {mcap_.add_channel({stream, kFrameEncoding, metadata}),
                         mcap_.add_channel({stream + std::string(kEventsSuffix), "json", metadata})};
}

std::uint64_t RecordingWriter::stamp() const {
  return static_cast<std::uint64_t>((Clock::now().time_since_epoch() + clock_offset_).count());
}

void RecordingWriter::write(Track track, const Frame& frame, ConstBytes payload) {
  const ConstBytes control = frame.control();
  const std::uint32_t payload_crc = mcap::crc_of(payload);
  const RecordedHead head{static_cast<std::uint32_t>(sizeof head + sizeof payload_crc + control.size()),
                          static_cast<std::uint32_t>(control.size()),
                          frame.source(),
                          frame.epoch(),
                          frame.sequence(),
                          frame.index(),
                          frame.capture_time().count()};
  head_.clear();
  head_.put(ConstBytes(std::as_bytes(std::span(&head, 1))), frame_crc(head, control, payload_crc), control);
  mcap_.add({track.frames, static_cast<std::uint32_t>(head.sequence), stamp(),
             static_cast<std::uint64_t>(std::max<std::int64_t>(head.capture_ns, 0)), head_.bytes()},
            payload, payload_crc);
}

void RecordingWriter::write(Track track, const Event& event) {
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
  write_event(track, to_text(json));
}

void RecordingWriter::end(Track track, const std::string& failure) {
  write_event(track, to_text({{"event", "ended"}, {"message", failure}}));
}

void RecordingWriter::write_event(Track track, const std::string& json) {
  const std::uint64_t now = stamp();
  mcap_.add({track.events, 0, now, now, std::as_bytes(std::span(json))});
}

}  // namespace framecast::files
