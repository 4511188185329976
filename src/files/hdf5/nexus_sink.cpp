#include "files/hdf5/nexus_sink.hpp"

#include <fmt/chrono.h>

#include <deque>

#include "files/description_json.hpp"
#include "files/frame_stack.hpp"
#include "files/hdf5/column.hpp"
#include "files/hdf5/live_file.hpp"

namespace framecast::files::hdf5 {
namespace {

void set_text(hid_t object, const std::string& name, const std::string& text) {
  const Id naming(H5Pcreate(H5P_ATTRIBUTE_CREATE));
  checked(H5Pset_char_encoding(naming, H5T_CSET_UTF8));
  const char* letters = text.c_str();
  checked(H5Awrite(
      Id(H5Acreate2(object, name.c_str(), text_type(), Id(H5Screate(H5S_SCALAR)), naming, H5P_DEFAULT)),
      text_type(), static_cast<const void*>(&letters)));
}

void add_field(hid_t group, const char* name, const std::string& text) {
  const Id field(
      H5Dcreate2(group, name, text_type(), Id(H5Screate(H5S_SCALAR)), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  const char* letters = text.c_str();
  checked(H5Dwrite(field, text_type(), H5S_ALL, H5S_ALL, H5P_DEFAULT, static_cast<const void*>(&letters)));
}

Id add_group(hid_t parent, const char* name, const char* nexus_class) {
  Id group(H5Gcreate2(parent, name, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  set_text(group, "NX_class", nexus_class);
  return group;
}

Id add_entry(hid_t file, const std::string& stream, const Description& description) {
  set_text(file, "NX_class", "NXroot");
  set_text(file, "default", "entry");
  Id entry = add_group(file, "entry", "NXentry");
  set_text(entry, "default", "data");
  add_field(entry, "title", stream);
  add_field(entry, "program_name", "framecast");
  add_field(entry, "start_time", fmt::format("{:%FT%T}Z", fmt::gmtime(std::time(nullptr))));
  const Id described = add_group(entry, "stream", "NXcollection");
  add_field(described, "description", to_text(json_of(description)));
  const Id attributes(H5Gcreate2(described, "attributes", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  for (const auto& [name, value] : description.attributes) {
    if (!name.empty() && name.find('\0') == std::string::npos) set_text(attributes, name, value);
  }
  return entry;
}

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

struct Entry {
  Entry(hid_t file, const std::string& stream, const Description& stated, const Description& stored,
        std::optional<images::Compression> compression)
      : entry(add_entry(file, stream, stated)),
        control(stated.control_bytes == 0
                    ? nullptr
                    : &frames.add("control", type_of(DType::u8), std::vector{stated.control_bytes})),
        control_bytes(stated.control_bytes),
        data(frames.add("data", type_of(stored.dtype), stored.shape, compression)) {
    set_text(frames.group(), "signal", "data");
    set_text(time.id(), "units", "ns");
    if (!compression && !stored.format.empty()) set_text(data.id(), kFormatAttribute, stored.format);
    if (const auto fields = stored.attributes.find(std::string(kFieldsAttribute));
        fields != stored.attributes.end())
      set_text(data.id(), fields->first, fields->second);
  }

  Id entry;
  Table frames{add_group(entry, "data", "NXdata")};
  Column& index = frames.numbers("index");
  Column& time = frames.add("time", type_of(DType::i64));
  Column& source = frames.numbers("source");
  Column& sequence = frames.numbers("sequence");
  Column* control;
  std::size_t control_bytes;
  Column& data;

  Table markers{add_group(entry, "markers", "NXcollection")};
  Column& marker_kind = markers.texts("kind");
  Column& marker_metadata = markers.texts("metadata");
  Column& marker_source = markers.numbers("source");
  Column& marker_position = markers.numbers("position");

  Table missed{add_group(entry, "missed", "NXcollection")};
  Column& missed_first = missed.numbers("first");
  Column& missed_count = missed.numbers("count");
  Column& missed_cause = missed.texts("cause");
  Column& missed_lost = missed.add("lost", type_of(DType::boolean));
  Column& missed_source = missed.numbers("source");
  Column& missed_position = missed.numbers("position");

  Table publishers{add_group(entry, "publishers", "NXcollection")};
  Column& publisher_event = publishers.texts("event");
  Column& publisher_message = publishers.texts("message");
  Column& publisher_description = publishers.texts("description");
  Column& publisher_source = publishers.numbers("source");
  Column& publisher_position = publishers.numbers("position");
};

class NexusSink final : public FrameSink {
 public:
  NexusSink(const std::string& path, bool replace, std::string stream)
      : file_(path, replace), stream_(std::move(stream)), stack_(path, "an HDF5 dataset") {}

  void begin(const Description& description) override {
    guarded([&] { lay_out(description, description.frame_bytes); });
  }

  void write(const Description& description, ConstBytes frame, const FrameFacts& facts) override {
    const bool first = !stack_.started();
    const std::optional<images::Compression> compression = chunks_of(description);
    const std::size_t bytes = frame.size();
    if (compression) {
      check_chunk(description, *compression, frame);
    } else {
      frame = stack_.add(description, frame);
    }
    guarded([&] {
      if (first && (description != laid_out_ || (!compression && bytes != description.frame_bytes)))
        lay_out(description, bytes);
      early_events_.clear();
      add_frame(frame, facts);
    });
  }

  void note(const Event& event) override {
    if (!stack_.started()) early_events_.push_back(event);
    guarded([&] { add_event(event); });
  }

  void flush() override {
    if (entry_ && !broken_) guarded([&] { entry_->frames.flush(); });
    if (!broken_) frames_ = added_;
  }

  void finish() override {
    flush();
    if (broken_) return;
    guarded([&] {
      entry_.reset();
      file_.close();
    });
  }

  [[nodiscard]] std::uint64_t frames() const override { return frames_; }

  // After the library has failed, to close would show readers rows that were never written.
  ~NexusSink() override {
    if (broken_) std::ignore = entry_.release();
  }

 private:
  static std::optional<images::Compression> chunks_of(const Description& description) {
    const bool shaped = !description.shape.empty() && control::extent_bytes(description) > 0;
    return shaped && description.strides.empty() ? images::compression_named(description.format)
                                                 : std::nullopt;
  }

  template <class Step>
  void guarded(Step step) try {
    step();
  } catch (const Error& error) {
    broken_ = broken_ || dynamic_cast<const LibraryError*>(&error) != nullptr;
    engine::fail(error.code(), "cannot write {}: {}", engine::quote(file_.path()), error.what());
  }

  void check_chunk(const Description& description, images::Compression compression, ConstBytes frame) {
    stack_.admit(description);
    const std::size_t whole = control::extent_bytes(description);
    if (!frame.empty() && images::stated_bytes(compression, frame).value_or(whole) == whole) return;
    engine::fail(ErrorCode::conflict,
                 "cannot write {}: frame {} is not the {} B of {}, compressed; use .mcap",
                 engine::quote(file_.path()), added_, whole, to_string(description));
  }

  // Only the first frame shows the dataset's shape for certain, so this may be done again.
  void lay_out(const Description& description, std::size_t frame_bytes) {
    const std::optional<images::Compression> compression = chunks_of(description);
    entry_.reset();
    entry_ = std::make_unique<Entry>(
        file_.create(), stream_, description,
        compression ? description : FrameStack::stored_as(description, frame_bytes), compression);
    laid_out_ = description;
    file_.go_live();
    for (const Event& event : early_events_) add_event(event);
  }

  void add_frame(ConstBytes frame, const FrameFacts& facts) {
    Entry& entry = *entry_;
    if (facts.control.size() > entry.control_bytes) {
      engine::fail(
          ErrorCode::conflict,
          "frame {} has a control block of {} B, and the first publisher's have up to {} B; use .mcap",
          added_, facts.control.size(), entry.control_bytes);
    }
    file_.reserve(entry.frames.room_for(frame.size()));
    entry.data.add(frame);
    entry.index.add_value(facts.index);
    entry.time.add_value(facts.capture_ns);
    entry.source.add_value(facts.source);
    entry.sequence.add_value(facts.sequence);
    if (entry.control != nullptr) {
      control_.assign(facts.control.begin(), facts.control.end());
      control_.resize(entry.control_bytes);
      entry.control->add(control_);
    }
    ++added_;
  }

  void add_event(const Event& event) {
    Entry& entry = *entry_;
    if (event.kind == Event::Kind::marker) {
      const std::string metadata = to_text(event.marker.metadata);
      file_.reserve(entry.frames.room_for(entry.markers.room_for(2 * metadata.size())));
      entry.marker_kind.add_text(std::string(to_string(event.marker.kind)));
      entry.marker_metadata.add_text(metadata);
      entry.marker_source.add_value(event.source);
      entry.marker_position.add_value(added_);
      entry.markers.flush();
    } else if (event.kind == Event::Kind::missed || event.kind == Event::Kind::group_missed) {
      file_.reserve(entry.frames.room_for(entry.missed.room_for(0)));
      entry.missed_first.add_value(event.missed.first);
      entry.missed_count.add_value(event.missed.count);
      entry.missed_cause.add_text(std::string(to_string(event.missed.cause)));
      entry.missed_lost.add_value(event.missed.lost());
      entry.missed_source.add_value(event.source);
      entry.missed_position.add_value(added_);
      entry.missed.flush();
    } else {
      const std::string description = event.description ? to_text(json_of(*event.description)) : "";
      file_.reserve(
          entry.frames.room_for(entry.publishers.room_for(2 * (description.size() + event.message.size()))));
      entry.publisher_event.add_text(std::string(to_string(event.kind)));
      entry.publisher_message.add_text(event.message);
      entry.publisher_description.add_text(description);
      entry.publisher_source.add_value(event.source);
      entry.publisher_position.add_value(added_);
      entry.publishers.flush();
    }
  }

  LiveFile file_;
  std::string stream_;
  FrameStack stack_;
  std::unique_ptr<Entry> entry_;
  Description laid_out_;
  std::vector<Event> early_events_;  // Before the first frame.
  std::vector<std::byte> control_;
  std::uint64_t added_ = 0;
  std::uint64_t frames_ = 0;
  bool broken_ = false;
};

}  // namespace

std::unique_ptr<FrameSink> open_nexus_sink(const std::string& path, bool replace, const std::string& stream) {
  return std::make_unique<NexusSink>(path, replace, stream);
}

}  // namespace framecast::files::hdf5
