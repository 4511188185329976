#include "cli/host_view.hpp"
#include "cli/pacer.hpp"
#include "cli/progress.hpp"
#include "cli/publishing.hpp"
#include "cli/report.hpp"
#include "control/rules.hpp"
#include "engine/fail.hpp"

namespace framecast::cli {
namespace {

std::unique_ptr<pipeline::FrameSource> open_checked(const PubArguments& arguments) {
  const Progress progress("checking " + engine::quote(arguments.file));
  std::unique_ptr<pipeline::FrameSource> source = pipeline::open_source(arguments.file, arguments.reading);
  if (arguments.passes != 1 && !source->length()) {
    engine::fail(ErrorCode::invalid_argument, "--loop needs a file, not a pipe or a sensor");
  }
  if (arguments.speed && !source->timed()) {
    engine::fail(ErrorCode::invalid_argument, "--speed needs a capture, whose frames have times; use --rate");
  }
  return source;
}

void send(pipeline::FrameSource& source, Publisher& publisher, const PubArguments& arguments,
          Progress& progress) {
  HostView view(arguments.memory);
  Pacer pacer;
  const std::uint64_t in_file = source.length().value_or(0) * arguments.passes;
  const std::uint64_t all =
      std::min(in_file > 0 ? in_file : UINT64_MAX, arguments.count.value_or(UINT64_MAX));
  for (std::uint64_t sent = 0, passes = 0; sent != arguments.count;) {
    std::optional<Slot> slot = await_slot(publisher);
    if (!slot) return;
    const std::optional<pipeline::FrameSource::Sample> sample = source.read(view.open(*slot));
    if (!sample) {
      if (++passes == arguments.passes || sent == 0) return;
      source.rewind();
      pacer.restart();
      continue;
    }
    publisher.declare_dropped(sample->dropped);
    if (!sample->bytes) continue;
    view.commit(*slot, *sample->bytes);
    pacer.wait_for_rate(arguments.rate_hz);
    if (arguments.speed && sample->capture_time)
      pacer.wait_for_recorded(*sample->capture_time, *arguments.speed);
    publisher.publish(std::move(*slot), {.bytes = sample->bytes, .capture_time = sample->capture_time});
    ++sent;
    progress.add(*sample->bytes);
    if (all != UINT64_MAX) progress.set_share(sent, all);
  }
}

}  // namespace

int pub(const PubArguments& arguments) {
  control::check_stream_name(arguments.stream);
  const std::unique_ptr<pipeline::FrameSource> source = open_checked(arguments);
  std::map<std::string, Publisher> publishers;
  Publisher& publisher =
      publishers
          .emplace(arguments.stream, open_publisher(Client::connect(arguments.client), arguments.stream,
                                                    source->description(), arguments))
          .first->second;
  catch_signals();
  Time started = Clock::now();
  send_and_finish(publishers, [&] {
    Progress progress(arguments.stream);
    await_subscribers(publisher, arguments);
    started = Clock::now();
    send(*source, publisher, arguments, progress);
  });
  report_pub(arguments.stream, publisher, to_seconds(Clock::now() - started), arguments.json);
  return exit_status();
}

}  // namespace framecast::cli
