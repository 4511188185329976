#include "cli/host_view.hpp"
#include "cli/loop_shift.hpp"
#include "cli/loss.hpp"
#include "cli/pacer.hpp"
#include "cli/progress.hpp"
#include "cli/publishing.hpp"
#include "cli/report.hpp"
#include "control/rules.hpp"
#include "engine/fail.hpp"

namespace framecast::cli {
namespace {

files::DescribedSource open_checked(const PubArguments& arguments) {
  if (arguments.reading.ports.value_or(files::PortRange()).count > 1)
    engine::fail(ErrorCode::invalid_argument, "a range of ports needs --assemble");
  const Progress progress("checking " + engine::quote(arguments.file));
  files::DescribedSource source = files::open_source(arguments.file, arguments.reading);
  if (arguments.passes != 1 && !source.frames->length()) {
    engine::fail(ErrorCode::invalid_argument, "--loop needs a file, not a pipe or a sensor");
  }
  if (arguments.speed && !source.frames->timed()) {
    engine::fail(ErrorCode::invalid_argument, "--speed needs a capture, whose frames have times; use --rate");
  }
  return source;
}

/// Publishes a source's frames.
class Sender {
 public:
  Sender(files::FrameSource& source, Output& output, const PubArguments& arguments)
      : source_(source), output_(output), arguments_(arguments), view_(arguments.memory) {}

  /// Until the end, or a signal.
  void send(Progress& progress) {
    const std::uint64_t in_file = source_.length().value_or(0) * arguments_.passes;
    const std::uint64_t all =
        std::min(in_file > 0 ? in_file : UINT64_MAX, arguments_.count.value_or(UINT64_MAX));
    for (std::uint64_t passes = 0; sent_ != arguments_.count;) {
      std::optional<Slot> slot = output_.await_slot();
      if (!slot) return;
      if (const std::optional<Sample> sample = source_.read(view_.open(*slot))) {
        pass_on(*sample, std::move(*slot));
        if (sample->bytes) progress.add(*sample->bytes);
        if (all != UINT64_MAX) progress.set_share(sent_, all);
        continue;
      }
      if (++passes == arguments_.passes || sent_ == 0) return;
      source_.rewind();
      pacer_.restart();
      shift_.next_pass();
    }
  }

  /// Sends or counts what a live source has already received.
  void drain() {
    source_.stop();
    std::vector<std::byte> discarded(source_.description().frame_bytes);
    const Time limit = Clock::now() + kLastDatagrams;
    std::uint64_t unsent = 0;
    while (sent_ != arguments_.count) {
      Result<Slot> slot =
          unsent > 0 ? Result<Slot>(Outcome::timed_out) : output_.publisher.acquire(limit - Clock::now());
      const std::optional<Sample> sample = source_.read(slot ? view_.open(*slot) : discarded);
      if (!sample) break;
      if (slot) {
        pass_on(*sample, *std::move(slot));
      } else {
        unsent += sample->dropped + (sample->bytes ? 1 : 0);
      }
    }
    declare_lost(unsent);
  }

  [[nodiscard]] std::uint64_t lost() const { return lost_; }

 private:
  using Sample = files::FrameSource::Sample;

  void declare_lost(std::uint64_t count) {
    output_.publisher.declare_dropped(count);
    lost_ += count;
  }

  void pass_on(const Sample& sample, Slot slot) {
    declare_lost(sample.dropped);
    if (!sample.bytes) return;
    view_.commit(slot, *sample.bytes);
    pacer_.wait_for_rate(arguments_.rate_hz);
    if (arguments_.speed && sample.capture_time)
      pacer_.wait_for_recorded(*sample.capture_time, *arguments_.speed);
    FrameOptions options{.bytes = sample.bytes, .capture_time = sample.capture_time, .source = sample.source};
    if (arguments_.passes != 1) shift_.apply(output_.stream, options);
    output_.publisher.publish(std::move(slot), options);
    ++sent_;
  }

  files::FrameSource& source_;
  Output& output_;
  const PubArguments& arguments_;
  HostView view_;
  Pacer pacer_;
  LoopShift shift_;
  std::uint64_t sent_ = 0;
  std::uint64_t lost_ = 0;
};

}  // namespace

int pub(const PubArguments& arguments) {
  control::check_stream_name(arguments.stream);
  if (!arguments.assembly.layout.empty()) return pub_assembled(arguments);
  const files::DescribedSource opened = open_checked(arguments);
  files::FrameSource* source = opened.frames.get();
  Publishing publishing(arguments, arguments.live || source->live());
  catch_signals();
  Output& output = publishing.open(arguments.stream, opened.description, arguments.reading.source);
  Sender sender(*source, output, arguments);
  Time started = Clock::now();
  publishing.run([&] {
    Progress progress(arguments.stream);
    publishing.await_subscribers(output);
    started = Clock::now();
    sender.send(progress);
    if (source->live()) sender.drain();
  });
  Sending sent = publishing.sent().at(arguments.stream);
  sent.lost = sender.lost();
  report_pub(arguments.stream, sent, to_seconds(Clock::now() - started), arguments.json);
  check_losses({sending_loss(arguments.stream, sent.stats, sent.lost)});
  return exit_status();
}

}  // namespace framecast::cli
