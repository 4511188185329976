#pragma once

#include "files/recording/recording_pass.hpp"

namespace framecast::cli {

/// The entries of one pass that lie between two times, which count from its first frame. A run that is open
/// at the first keeps its `run_start` marker.
class Excerpt {
 public:
  using Entry = files::RecordingReader::Entry;

  Excerpt(files::RecordingPass& pass, Duration from, Duration to) : pass_(pass), from_(from), to_(to) {}

  /// Gives `play` the entry if it is wanted, after any marker that was kept for it. Returns whether later
  /// ones may be.
  template <class Play>
  bool offer(const Entry& entry, Play play) {
    if (!origin_ && std::holds_alternative<files::RecordingReader::Payload>(entry.content)) {
      origin_ = entry.log_time;
      if (from_ > Duration()) pass_.skim_before(entry.log_time + static_cast<std::uint64_t>(from_.count()));
    }
    const Duration time(entry.log_time - origin_.value_or(entry.log_time));
    length_ = std::max(length_, time);
    if (time > to_) return entry.stream->foreign;  // Other programs' files need not be in order.
    if (time < from_ && from_ > Duration()) {
      pass_over(entry);
      return true;
    }
    if (entry.skimmed)
      engine::fail(ErrorCode::invalid_argument, "{} is damaged: a chunk has the wrong times", pass_.name());
    for (auto& [source, marker] : std::exchange(open_runs_[{entry.stream->name, entry.epoch}], {}))
      play(Entry{entry.stream, entry.log_time, std::move(marker), entry.epoch, source});
    play(entry);
    return true;
  }

  /// Of the recording, as far as it has been read.
  [[nodiscard]] Duration length() const { return length_; }

 private:
  void pass_over(const Entry& entry) {
    const auto* event = std::get_if<Event>(&entry.content);
    if (event == nullptr || event->kind != Event::Kind::marker) return;
    auto& runs = open_runs_[{entry.stream->name, entry.epoch}];
    if (event->marker.kind == Marker::Kind::run_start) runs[entry.source] = *event;
    if (event->marker.kind == Marker::Kind::run_end) runs.erase(entry.source);
  }

  using Id = std::optional<std::uint64_t>;

  files::RecordingPass& pass_;
  Duration from_;
  Duration to_;
  std::optional<std::uint64_t> origin_;
  Duration length_{};
  std::map<std::pair<std::string, Id>, std::map<Id, Event>>
      open_runs_;  // By stream and epoch, then by source.
};

}  // namespace framecast::cli
