#include "cli/commands.hpp"
#include "cli/host_view.hpp"
#include "cli/pacer.hpp"
#include "cli/report.hpp"
#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "pipeline/files/file_source.hpp"

namespace framecast::cli {
namespace {

// How long subscribers get to fetch what was already published, when the publisher has to stop early.
constexpr Timeout kLastWait = std::chrono::seconds(3);

Publisher open_publisher(const PubArguments& arguments, const Description& description) {
  return Client::connect(arguments.client)
      .publisher(arguments.stream, {.shape = description.shape,
                                    .dtype = description.dtype,
                                    .frame_bytes = description.frame_bytes,
                                    .memory = arguments.memory,
                                    .slots = arguments.slots,
                                    .transport = arguments.transport,
                                    .name = arguments.name,
                                    .stall_limit = arguments.stall_limit,
                                    .mtu = arguments.mtu,
                                    .require_gpu_direct = arguments.require_gpu_direct});
}

void await_subscribers(Publisher& publisher, const PubArguments& arguments) {
  const Result<> joined = wait_interruptibly(arguments.timeout, [&](Timeout slice) {
    return publisher.wait_for_subscribers(arguments.wait_for, slice);
  });
  if (joined.outcome() == Outcome::failed) throw Error(ErrorCode::system, joined.message());
  if (!joined && stop_signal() == 0) {
    engine::fail(ErrorCode::unreachable, "timed out after {:g} s with {} of {} subscribers",
                 to_seconds(arguments.timeout), publisher.stats().subscribers, arguments.wait_for);
  }
}

void send(pipeline::FileSource& source, Publisher& publisher, const PubArguments& arguments) {
  HostView view(arguments.memory);
  Pacer pacer(arguments.rate_hz);
  std::uint64_t passes = 0;
  while (stop_signal() == 0) {
    Result<Slot> slot = publisher.acquire(kSignalCheck);
    if (slot.outcome() == Outcome::timed_out) continue;
    while (!source.read(view.open(*slot))) {
      if (++passes == arguments.passes || publisher.stats().published == 0) return;
      source.rewind();
    }
    view.commit(*slot);
    pacer.wait();
    publisher.publish(std::move(*slot));
  }
}

}  // namespace

int pub(const PubArguments& arguments) {
  control::check_stream_name(arguments.stream);
  pipeline::FileSource source(arguments.file, arguments.frame_bytes);
  if (arguments.passes != 1 && !source.can_rewind()) {
    engine::fail(ErrorCode::invalid_argument, "--loop needs a file, not a pipe");
  }
  Publisher publisher = open_publisher(arguments, source.description());
  catch_signals();
  Time started = Clock::now();
  try {
    await_subscribers(publisher, arguments);
    started = Clock::now();
    send(source, publisher, arguments);
  } catch (const Error& error) {
    if (stop_signal() == 0) {
      std::ignore =
          wait_interruptibly(kForever, [&](Timeout slice) { return publisher.fail(error.what(), slice); });
      publisher.close();
      throw;
    }
  }
  Result<> finished = wait_interruptibly(kForever, [&](Timeout slice) { return publisher.finish(slice); });
  if (finished.outcome() == Outcome::timed_out) finished = publisher.finish(kLastWait);
  const double seconds = to_seconds(Clock::now() - started);
  publisher.close();
  if (finished.outcome() == Outcome::failed) throw Error(ErrorCode::system, finished.message());
  report_pub(arguments.stream, publisher, seconds, arguments.json);
  return exit_status();
}

}  // namespace framecast::cli
