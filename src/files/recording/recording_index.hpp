#pragma once

#include "files/recording/descriptions.hpp"
#include "files/recording/recording_pass.hpp"

namespace framecast::files {

/// A recording whose frames can be read in any order. It holds about 80 B for each, and every event.
class RecordingIndex : Immovable {
 public:
  struct Row {
    std::uint64_t source;
    std::uint64_t epoch;
    std::uint64_t sequence;
    std::uint64_t index;
    std::int64_t capture_ns;
    std::uint64_t log_ns;
    std::uint64_t description;  ///< Its place in the stream's.
  };

  struct Stream {
    Descriptions descriptions;
    std::vector<Row> rows;
    std::vector<RecordingReader::Place> places;
    std::vector<std::pair<std::size_t, Event>> events;  ///< Each with the count of the frames before it.
  };

  /// Skims the recording, which may not be a pipe.
  explicit RecordingIndex(const std::string& path) : pass_(path) {
    if (!pass_.repeatable())
      engine::fail(ErrorCode::invalid_argument, "{} is a pipe, and not a file", pass_.name());
    pass_.skim_before(UINT64_MAX);
    while (const std::optional<RecordingReader::Entry> entry = pass_.next()) add(*entry);
  }

  [[nodiscard]] const std::map<std::string, Stream>& streams() const { return streams_; }
  [[nodiscard]] bool cut() const { return pass_.cut(); }

  /// Valid until the next call. Throws if it fails a checksum.
  RecordingReader::Payload read(const std::string& stream, std::size_t position) {
    const RecordingReader::Entry entry = pass_.read_again(streams_.at(stream).places.at(position));
    const auto* frame = std::get_if<RecordingReader::Payload>(&entry.content);
    if (frame == nullptr || entry.stream->name != stream ||
        entry.log_time != streams_.at(stream).rows[position].log_ns)
      engine::fail(ErrorCode::invalid_argument, "{} has changed since it was opened", pass_.name());
    return *frame;
  }

 private:
  void add(const RecordingReader::Entry& entry) {
    Stream& stream = streams_[entry.stream->name];
    const std::size_t description = stream.descriptions.add(entry.stream->description);
    if (const auto* frame = std::get_if<RecordingReader::Payload>(&entry.content)) {
      stream.places.push_back(entry.place);
      stream.rows.push_back({entry.source.value_or(0), entry.epoch.value_or(0), entry.sequence,
                             frame->options.index.value_or(0),
                             frame->options.capture_time.value_or(Duration()).count(), entry.log_time,
                             description});
    } else if (const auto* event = std::get_if<Event>(&entry.content)) {
      Event& kept = stream.events.emplace_back(stream.rows.size(), *event).second;
      kept.source = entry.source.value_or(0);
      kept.epoch = entry.epoch.value_or(0);
      kept.stream_name = entry.stream->name;
    }
  }

  RecordingPass pass_;
  std::map<std::string, Stream> streams_;
};

}  // namespace framecast::files
