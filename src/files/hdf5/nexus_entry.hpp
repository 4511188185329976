#pragma once

#include <deque>

#include "files/frame_sink.hpp"
#include "files/hdf5/column.hpp"

namespace framecast::files::hdf5 {

/// Datasets that have a row for each of the same things.
class Table {
 public:
  explicit Table(Id group) : group_(std::move(group)) {}

  [[nodiscard]] hid_t group() const { return group_; }
  template <class... Rest>
  Column& add(const char* name, Id type, const Rest&... rest) {
    return columns_.emplace_back(group_, name, std::move(type), rest...);
  }
  Column& numbers(const char* name) { return add(name, type_of(DType::u64)); }
  Column& texts(const char* name) { return add(name, text_type()); }

  [[nodiscard]] std::size_t room_for(std::size_t bytes) const {
    for (const Column& column : columns_) bytes += column.room_for(0);
    return bytes;
  }
  /// In the order that they were added, so a reader finds the others at least as long as the last.
  void flush() { std::ranges::for_each(columns_, &Column::flush); }

 private:
  Id group_;
  std::deque<Column> columns_;
};

/// The groups and datasets of a NeXus file, as docs/files.md lists them.
struct NexusEntry {
  struct Events {
    explicit Events(hid_t entry);

    Table markers;
    Column& marker_kind = markers.texts("kind");
    Column& marker_metadata = markers.texts("metadata");
    Column& marker_source = markers.numbers("source");
    Column& marker_position = markers.numbers("position");

    Table missed;
    Column& missed_first = missed.numbers("first");
    Column& missed_count = missed.numbers("count");
    Column& missed_cause = missed.texts("cause");
    Column& missed_lost = missed.add("lost", type_of(DType::boolean));
    Column& missed_source = missed.numbers("source");
    Column& missed_position = missed.numbers("position");

    Table publishers;
    Column& publisher_event = publishers.texts("event");
    Column& publisher_message = publishers.texts("message");
    Column& publisher_description = publishers.texts("description");
    Column& publisher_source = publishers.numbers("source");
    Column& publisher_position = publishers.numbers("position");
  };

  NexusEntry(hid_t file, const Contents& contents, const Description& stated, const Description& stored,
             std::optional<images::Compression> compression);

  /// Adds a row to each of the frames' columns. The control block must fit.
  void add(ConstBytes frame, const FrameFacts& facts);

  Id entry;
  Table frames;
  Column* index = nullptr;
  Column* present = nullptr;  ///< A gather has this in place of the next three.
  Column* time = nullptr;
  Column* source = nullptr;
  Column* sequence = nullptr;
  Column* control = nullptr;
  Column* data = nullptr;
  std::size_t control_bytes;
  std::vector<std::byte> padded_control;
  std::optional<Events> events;
};

}  // namespace framecast::files::hdf5
