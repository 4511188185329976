#include "cli/commands.hpp"
#include "cli/host_view.hpp"
#include "cli/pacer.hpp"
#include "cli/report.hpp"
#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "pipeline/files/file_source.hpp"

namespace framecast::cli {
namespace {

Publisher open_publisher(const PubArguments& arguments, const Description& description) {
  return Client::connect(arguments.client)
      .publisher(arguments.stream, {.shape = description.shape,
                                    .dtype = description.dtype,
                                    .frame_bytes = description.frame_bytes,
                                    .memory = arguments.memory,
                                    .slots = arguments.slots,
                                    .transport = arguments.transport,
                                    .source = arguments.source,
                                    .name = arguments.name,
                                    .stall_limit = arguments.stall_limit,
                                    .mtu = arguments.mtu,
                                    .require_gpu_direct = arguments.require_gpu_direct,
                                    .history = arguments.history,
                                    .required = arguments.required,
                                    .busy_poll = arguments.busy_poll,
                                    .repair_budget = arguments.repair_budget});
}

void await_subscribers(Publisher& publisher, const PubArguments& arguments) {
  std::vector<std::string> names = arguments.awaited;
  names.insert(names.end(), arguments.required.begin(), arguments.required.end());
  const Result<> joined = wait_interruptibly(arguments.timeout, [&](Timeout slice) {
    const bool enough = publisher.stats().subscribers >= arguments.wait_for;
    Result<> result =
        enough ? publisher.wait_for(names, slice) : publisher.wait_for_subscribers(arguments.wait_for, slice);
    return result && !enough ? publisher.wait_for(names, {}) : result;
  });
  if (joined.outcome() == Outcome::failed) throw Error(ErrorCode::system, joined.message());
  if (!joined && stop_signal() == 0) {
    engine::fail(ErrorCode::unreachable, "timed out after {:g} s{}", to_seconds(arguments.timeout),
                 joined.message().empty() ? fmt::format(" with {} of {} subscribers",
                                                        publisher.stats().subscribers, arguments.wait_for)
                                          : ": " + joined.message());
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
  const Result<> finished = finish_interruptibly([&](Timeout slice) { return publisher.finish(slice); });
  const double seconds = to_seconds(Clock::now() - started);
  publisher.close();
  if (finished.outcome() == Outcome::failed) throw Error(ErrorCode::system, finished.message());
  report_pub(arguments.stream, publisher, seconds, arguments.json);
  return exit_status();
}

}  // namespace framecast::cli
