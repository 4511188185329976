#include <fmt/format.h>

#include <set>

#include "cli/pacer.hpp"
#include "cli/progress.hpp"
#include "cli/publishing.hpp"
#include "cli/report.hpp"
#include "engine/log.hpp"
#include "pipeline/files/input_file.hpp"
#include "pipeline/recording/recording_reader.hpp"

namespace framecast::cli {
namespace {

using pipeline::RecordingReader;

/// One reading of a recording, from its start.
class RecordingPass : Immovable {
 public:
  explicit RecordingPass(const std::string& path) : file_(path) {
    if (file_.size()) file_.seek(0);
  }

  std::optional<RecordingReader::Entry> next() try {
    if (!reader_) {
      reader_.emplace(pipeline::mcap::Reader([this](Bytes bytes) {
        const std::size_t count = file_.fill(bytes);
        read_ += count;
        return count;
      }));
    }
    return stop_signal() == 0 ? reader_->next() : std::nullopt;
  } catch (const Error& error) {
    throw file_.about(error);
  }

  [[nodiscard]] const pipeline::InputFile& file() const { return file_; }
  [[nodiscard]] std::uint64_t bytes_read() const { return read_; }
  [[nodiscard]] bool cut() const { return reader_ && reader_->cut(); }

 private:
  pipeline::InputFile file_;
  std::optional<RecordingReader> reader_;
  std::uint64_t read_ = 0;
};

/// Each stream has one publisher, which opens when the recording first speaks of it.
class Replay {
 public:
  Replay(const ReplayArguments& arguments, std::map<std::string, Publisher>& publishers)
      : arguments_(arguments), publishers_(publishers) {}

  void run() {
    Progress progress("replaying");
    for (std::uint64_t round = 0; stop_signal() == 0 && (arguments_.passes == 0 || round < arguments_.passes);
         ++round) {
      RecordingPass pass(arguments_.file);
      if (arguments_.passes != 1) need_file(pass, "--loop");
      pacer_.restart();
      while (const std::optional<RecordingReader::Entry> entry = pass.next()) {
        play(*entry, pass, progress);
        if (const std::uint64_t size = pass.file().size().value_or(0); size > 0 && arguments_.passes > 0)
          progress.set_share(round * size + pass.bytes_read(), arguments_.passes * size);
      }
      if (round == 0 && stop_signal() == 0) review(pass);
      if (!started_) return;
    }
  }

  [[nodiscard]] bool cut() const { return cut_; }
  [[nodiscard]] double seconds() const { return started_ ? to_seconds(Clock::now() - *started_) : 0; }

 private:
  void need_file(const RecordingPass& pass, std::string_view what) const {
    if (arguments_.file == "-" || !pass.file().size())
      engine::fail(ErrorCode::invalid_argument, "{} needs a file, not a pipe", what);
  }

  void review(const RecordingPass& pass) {
    const std::string& file = pass.file().name();
    cut_ = pass.cut();
    if (seen_.empty()) {
      engine::fail(ErrorCode::invalid_argument, "{} {}", file,
                   cut_ ? "is truncated before its first whole message" : "holds no message");
    }
    for (const std::string& wanted : arguments_.streams) {
      if (seen_.contains(wanted)) continue;
      engine::fail(ErrorCode::invalid_argument, "{} has no stream {}; it has {}", file, engine::quote(wanted),
                   fmt::join(seen_, ", "));
    }
    if (cut_)
      engine::log_warning(
          file + " is truncated, as after a kill or a full disk; it was replayed up to its last whole frame");
  }

  std::size_t largest_frame(const std::string& stream, const RecordingPass& current) {
    if (largest_.empty()) {
      need_file(current, "another program's recording");
      RecordingPass survey(arguments_.file);
      while (const std::optional<RecordingReader::Entry> entry = survey.next()) {
        std::size_t& largest = largest_[entry->stream->name];
        if (const auto* frame = std::get_if<RecordingReader::Payload>(&entry->content))
          largest = std::max(largest, frame->bytes.size());
      }
    }
    return std::max<std::size_t>(largest_[stream], 1);
  }

  Publisher& publisher_of(const RecordingReader::Stream& stream, const RecordingPass& pass) {
    const std::string name = arguments_.prefix + stream.name;
    if (const auto open = publishers_.find(name); open != publishers_.end()) return open->second;
    Description description = stream.description;
    if (stream.foreign) description.frame_bytes = largest_frame(stream.name, pass);
    if (!client_) client_ = Client::connect(arguments_.client);
    Publisher& publisher =
        publishers_.emplace(name, open_publisher(*client_, name, description, arguments_)).first->second;
    await_subscribers(publisher, arguments_);
    return publisher;
  }

  void play(const RecordingReader::Entry& entry, const RecordingPass& pass, Progress& progress) {
    const std::string& name = entry.stream->name;
    seen_.insert(name);
    if (!arguments_.streams.empty() && std::ranges::count(arguments_.streams, name) == 0) return;
    if (ended_.contains(name)) {
      engine::fail(
          ErrorCode::invalid_argument,
          "{} goes on with {} after that has ended, as merged recordings do; replay them one at a time",
          pass.file().name(), name);
    }
    Publisher& publisher = publisher_of(*entry.stream, pass);
    const auto* frame = std::get_if<RecordingReader::Payload>(&entry.content);
    const auto* mark = std::get_if<RecordingReader::Mark>(&entry.content);
    // The schedule starts with the first frame, however long the recorder waited for it.
    if (frame != nullptr || (mark != nullptr && started_))
      pacer_.wait_for_recorded(std::chrono::nanoseconds(entry.log_time), arguments_.speed.value_or(1));
    if (frame != nullptr) {
      std::optional<Slot> slot = await_slot(publisher);
      if (!slot) return;
      if (!started_) started_ = Clock::now();
      slot->write(frame->bytes);
      publisher.publish(std::move(*slot), frame->options);
      progress.add(frame->bytes.size());
    } else if (mark != nullptr) {
      publisher.mark(mark->marker, mark->source);
    } else if (const auto* loss = std::get_if<RecordingReader::Loss>(&entry.content)) {
      publisher.declare_dropped(loss->count);
    } else if (const auto* end = std::get_if<RecordingReader::Ending>(&entry.content);
               end != nullptr && arguments_.passes == 1) {
      ended_.insert(name);
      std::ignore =
          end->failure.empty() ? publisher.finish({}) : publisher.fail("as recorded: " + end->failure, {});
    }
  }

  const ReplayArguments& arguments_;
  std::map<std::string, Publisher>& publishers_;
  std::optional<Client> client_;
  std::set<std::string> seen_;
  std::set<std::string> ended_;
  std::map<std::string, std::size_t> largest_;
  Pacer pacer_;
  std::optional<Time> started_;
  bool cut_ = false;
};

}  // namespace

int replay(const ReplayArguments& arguments) {
  catch_signals();
  std::map<std::string, Publisher> publishers;
  Replay replay(arguments, publishers);
  send_and_finish(publishers, [&] { replay.run(); });
  report_replay(publishers, replay.cut(), replay.seconds(), arguments.json);
  return exit_status();
}

}  // namespace framecast::cli
