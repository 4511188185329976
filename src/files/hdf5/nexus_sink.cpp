#include "files/hdf5/nexus_sink.hpp"

#include "files/description_json.hpp"
#include "files/frame_stack.hpp"
#include "files/hdf5/live_file.hpp"
#include "files/hdf5/nexus_entry.hpp"

namespace framecast::files::hdf5 {
namespace {

class NexusSink final : public FrameSink {
 public:
  NexusSink(const std::string& path, bool replace, Contents contents)
      : file_(path, replace), contents_(std::move(contents)), stack_(path, "an HDF5 dataset") {}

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
    entry_ = std::make_unique<NexusEntry>(
        file_.create(), contents_, description,
        compression ? description : FrameStack::stored_as(description, frame_bytes), compression);
    laid_out_ = description;
    file_.go_live();
    for (const Event& event : early_events_) add_event(event);
  }

  void add_frame(ConstBytes frame, const FrameFacts& facts) {
    NexusEntry& entry = *entry_;
    if (facts.control.size() > entry.control_bytes) {
      engine::fail(
          ErrorCode::conflict,
          "frame {} has a control block of {} B, and the first publisher's have up to {} B; use .mcap",
          added_, facts.control.size(), entry.control_bytes);
    }
    file_.reserve(entry.frames.room_for(frame.size()));
    entry.add(frame, facts);
    ++added_;
  }

  void add_event(const Event& event) {
    std::optional<NexusEntry::Events>& tables = entry_->events;
    if (!tables) return;
    NexusEntry::Events& events = *tables;
    if (event.kind == Event::Kind::marker) {
      const std::string metadata = to_text(event.marker.metadata);
      file_.reserve(entry_->frames.room_for(events.markers.room_for(2 * metadata.size())));
      events.marker_kind.add_text(std::string(to_string(event.marker.kind)));
      events.marker_metadata.add_text(metadata);
      events.marker_source.add_value(event.source);
      events.marker_position.add_value(added_);
      events.markers.flush();
    } else if (event.kind == Event::Kind::missed || event.kind == Event::Kind::group_missed) {
      file_.reserve(entry_->frames.room_for(events.missed.room_for(0)));
      events.missed_first.add_value(event.missed.first);
      events.missed_count.add_value(event.missed.count);
      events.missed_cause.add_text(std::string(to_string(event.missed.cause)));
      events.missed_lost.add_value(event.missed.lost());
      events.missed_source.add_value(event.source);
      events.missed_position.add_value(added_);
      events.missed.flush();
    } else {
      const std::string description = event.description ? to_text(json_of(*event.description)) : "";
      file_.reserve(entry_->frames.room_for(
          events.publishers.room_for(2 * (description.size() + event.message.size()))));
      events.publisher_event.add_text(std::string(to_string(event.kind)));
      events.publisher_message.add_text(event.message);
      events.publisher_description.add_text(description);
      events.publisher_source.add_value(event.source);
      events.publisher_position.add_value(added_);
      events.publishers.flush();
    }
  }

  LiveFile file_;
  Contents contents_;
  FrameStack stack_;
  std::unique_ptr<NexusEntry> entry_;
  Description laid_out_;
  std::vector<Event> early_events_;  // Before the first frame.
  std::uint64_t added_ = 0;
  std::uint64_t frames_ = 0;
  bool broken_ = false;
};

}  // namespace

std::unique_ptr<FrameSink> open_nexus_sink(const std::string& path, bool replace, const Contents& contents) {
  return std::make_unique<NexusSink>(path, replace, contents);
}

}  // namespace framecast::files::hdf5
