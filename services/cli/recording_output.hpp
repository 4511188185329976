#pragma once

#include "cli/commands.hpp"
#include "engine/log.hpp"
#include "files/recording/backlog.hpp"
#include "files/recording/recording_files.hpp"

namespace framecast::cli {

/// Where a recorder's frames and events go: to its files or, before a trigger, to its backlog.
class RecordingOutput {
 public:
  explicit RecordingOutput(const RecordArguments& arguments)
      : files_(arguments.out, arguments.force, "framecast " FRAMECAST_VERSION, arguments.files) {
    if (arguments.last) backlog_.emplace(*arguments.last, arguments.buffer_bytes);
  }

  const files::Track* track(const std::string& stream, const Description& description) {
    const std::pair key(stream, files::to_text(files::json_of(description)));
    return &tracks_.try_emplace(key, files::Track{stream, description}).first->second;
  }

  /// `payload` is the frame's, in host memory.
  void write(const files::Track* track, const Frame& frame, ConstBytes payload) {
    const files::RecordedHead head{
        0, 0, frame.source(), frame.epoch(), frame.sequence(), frame.index(), frame.capture_time().count()};
    add({track, stamp(), files::Recorded::Payload{head, frame.control(), payload}});
  }
  void write(const files::Track* track, const Event& event) { add({track, stamp(), event}); }
  void end(const files::Track* track, const std::string& failure) {
    add({track, stamp(), files::Recorded::Ending{failure}});
  }

  [[nodiscard]] bool awaits_trigger() const { return backlog_.has_value(); }
  /// Writes the backlog, and from now on all that comes.
  void trigger() {
    if (backlog_) backlog_->drain([&](const files::Recorded& recorded) { files_.write(recorded); });
    backlog_.reset();
    flush();
  }

  /// Hands the kernel all that has been written.
  void flush() { files_.flush(); }
  [[nodiscard]] bool flushed() const { return files_.flushed(); }
  void finish() { files_.finish(); }

 private:
  [[nodiscard]] std::uint64_t stamp() const {
    return static_cast<std::uint64_t>((Clock::now().time_since_epoch() + clock_offset_).count());
  }

  void add(const files::Recorded& recorded) {
    if (!backlog_) return files_.write(recorded);
    const bool overflowed = backlog_->overflowed();
    backlog_->add(recorded);
    if (backlog_->overflowed() && !overflowed)
      engine::log_warning("the buffer is full, so less than --last is kept; raise --buffer-size");
  }

  std::map<std::pair<std::string, std::string>, files::Track> tracks_;  // By stream and description.
  files::RecordingFiles files_;
  std::optional<files::Backlog> backlog_;
  // Log times follow the steady clock, so that setting the system's does not disturb the pace.
  Duration clock_offset_ =
      std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
};

}  // namespace framecast::cli
