#include <fmt/format.h>

#include <set>

#include "cli/excerpt.hpp"
#include "cli/loop_shift.hpp"
#include "cli/loss.hpp"
#include "cli/message_sizes.hpp"
#include "cli/pacer.hpp"
#include "cli/progress.hpp"
#include "cli/publishing.hpp"
#include "cli/replayed_stream.hpp"
#include "cli/report.hpp"
#include "engine/log.hpp"

namespace framecast::cli {
namespace {

using files::RecordingPass;
using files::RecordingReader;

std::string as_recorded(const std::string& failure) {
  return failure.empty() ? failure : "as recorded: " + failure;
}

/// Each recorded publisher gets one of its own, which opens when the recording first speaks of it.
class Replay {
 public:
  Replay(const ReplayArguments& arguments, Publishing& publishing)
      : arguments_(arguments), publishing_(publishing) {}

  void run() {
    constexpr std::uint64_t kSteps = 1000;
    Progress progress("replaying");
    for (std::uint64_t round = 0; stop_signal() == 0 && (arguments_.passes == 0 || round < arguments_.passes);
         ++round) {
      RecordingPass pass(arguments_.file);
      if (looped() && !pass.repeatable())
        engine::fail(ErrorCode::invalid_argument, "--loop needs a file, not a pipe");
      pacer_.restart();
      Excerpt excerpt(pass, arguments_.from, arguments_.to);
      while (const std::optional<RecordingReader::Entry> entry =
                 stop_signal() == 0 ? pass.next() : std::nullopt) {
        meet(*entry->stream);
        if (!excerpt.offer(*entry,
                           [&](const RecordingReader::Entry& wanted) { play(wanted, pass, progress); }))
          break;
        if (const std::optional<double> share = pass.share(); share && arguments_.passes > 0)
          progress.set_share(round * kSteps + static_cast<std::uint64_t>(*share * kSteps),
                             arguments_.passes * kSteps);
      }
      if (round == 0 && stop_signal() == 0) review(pass, excerpt);
      if (!started_) break;
      shift_.next_pass();
    }
    for (auto& [name, replayed] : replayed_) replayed.end("");
  }

  [[nodiscard]] bool cut() const { return cut_; }
  [[nodiscard]] double seconds() const { return started_ ? to_seconds(Clock::now() - *started_) : 0; }

 private:
  void review(const RecordingPass& pass, const Excerpt& excerpt) {
    const std::string& file = pass.name();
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
    if (!started_ && (arguments_.from > Timeout() || arguments_.to != kForever)) {
      engine::fail(ErrorCode::invalid_argument,
                   "{} has no frame between --from and --to; it was read up to {:.3f} s", file,
                   to_seconds(excerpt.length()));
    }
    if (cut_)
      engine::log_warning(
          file + " is truncated, as after a kill or a full disk; it was replayed up to its last whole frame");
  }

  Output& output_for(const RecordingReader::Entry& entry, ReplayedStream& replayed) {
    if (Output* output = replayed.find(entry.epoch)) return *output;
    return replayed.open(entry.epoch.value_or(0), entry.source.value_or(0), entry.stream->description);
  }

  // A topic whose messages outgrow its publisher, or whose images change their shape, goes on with another.
  Output& foreign_output(const RecordingReader::Stream& stream, std::size_t bytes, ReplayedStream& replayed,
                         const RecordingPass& pass) {
    Output* output = replayed.find(std::nullopt);
    const bool shaped = !stream.description.shape.empty();
    if (output != nullptr) {
      const Description& open = output->publisher.description();
      if (shaped ? open == stream.description : open.shape.empty() && bytes <= open.frame_bytes)
        return *output;
      replayed.rest("");
    }
    if (shaped) return replayed.open(++foreign_epochs_, 0, stream.description);
    if (!sizes_) sizes_ = pass.repeatable() ? MessageSizes(arguments_.file) : MessageSizes();
    Description description = stream.description;
    description.frame_bytes = sizes_->frame_bytes(stream.name, bytes);
    return replayed.open(++foreign_epochs_, 0, description);
  }

  void keep_pace(const RecordingReader::Entry& entry) {
    pacer_.wait_for_recorded(std::chrono::nanoseconds(entry.log_time), arguments_.speed.value_or(1));
  }

  void meet(const RecordingReader::Stream& stream) {
    if (seen_.insert(stream.name).second && (chosen(stream.name) || chosen(stream.plain_name)))
      std::ranges::for_each(stream.warnings, engine::log_warning);
  }

  void play(const RecordingReader::Entry& entry, const RecordingPass& pass, Progress& progress) {
    const std::string& name = entry.stream->name;
    if (!chosen(name)) return;
    ReplayedStream& replayed =
        replayed_.try_emplace(name, publishing_, arguments_.prefix + name, looped()).first->second;
    if (replayed.ended()) {
      engine::fail(
          ErrorCode::invalid_argument,
          "{} goes on with {} after that has ended, as merged recordings do; replay them one at a time",
          pass.name(), name);
    }
    if (const auto* frame = std::get_if<RecordingReader::Payload>(&entry.content)) {
      const bool foreign = entry.stream->foreign;
      play_frame(entry, *frame,
                 foreign ? foreign_output(*entry.stream, frame->bytes.size(), replayed, pass)
                         : output_for(entry, replayed));
      progress.add(frame->bytes.size());
    } else if (const auto* event = std::get_if<Event>(&entry.content)) {
      play_event(entry, *event, output_for(entry, replayed), replayed);
    } else if (const auto* end = std::get_if<RecordingReader::Ending>(&entry.content);
               end != nullptr && !looped()) {
      output_for(entry, replayed);  // A stream that had no frame ends too.
      replayed.end(as_recorded(end->failure));
    }
  }

  void play_frame(const RecordingReader::Entry& entry, const RecordingReader::Payload& frame,
                  Output& output) {
    keep_pace(entry);
    std::optional<Slot> slot = output.await_slot();
    if (!slot) return;
    if (!started_) started_ = Clock::now();
    FrameOptions options = frame.options;
    if (looped()) shift_.apply(output.stream, options, entry.log_time);
    slot->write(frame.bytes);
    output.publisher.publish(std::move(*slot), options);
  }

  void play_event(const RecordingReader::Entry& entry, const Event& event, Output& output,
                  ReplayedStream& replayed) {
    // The schedule starts with the first frame, however long the recorder waited for it.
    if (event.kind == Event::Kind::marker && started_) keep_pace(entry);
    Event repeated = event;
    repeated.source = entry.source.value_or(output.source);
    output.publisher.pass_on(repeated);
    // Whether a crash was made good is told by the stream's end.
    if (event.kind == Event::Kind::finished || event.kind == Event::Kind::failed)
      replayed.rest(event.unknown_from ? "" : as_recorded(event.message));
  }

  [[nodiscard]] bool chosen(const std::string& name) const {
    return arguments_.streams.empty() || std::ranges::count(arguments_.streams, name) > 0;
  }

  [[nodiscard]] bool looped() const { return arguments_.passes != 1; }

  const ReplayArguments& arguments_;
  Publishing& publishing_;
  std::map<std::string, ReplayedStream> replayed_;
  std::set<std::string> seen_;
  std::optional<MessageSizes> sizes_;
  std::uint64_t foreign_epochs_ = 0;
  Pacer pacer_;
  LoopShift shift_;
  std::optional<Time> started_;
  bool cut_ = false;
};

}  // namespace

int replay(const ReplayArguments& arguments) {
  engine::refuse_if(arguments.to < arguments.from, "--to is before --from");
  catch_signals();
  Publishing publishing(arguments, arguments.live);
  Replay replay(arguments, publishing);
  publishing.run([&] { replay.run(); });
  report_replay(publishing.sent(), replay.cut(), replay.seconds(), arguments.json);
  std::vector<std::string> losses;
  for (const auto& [stream, sent] : publishing.sent()) losses.push_back(sending_loss(stream, sent.stats));
  check_losses(losses);
  return exit_status();
}

}  // namespace framecast::cli
