#include "pipeline/relay.hpp"

#include "cli/commands.hpp"
#include "cli/connect.hpp"
#include "cli/loss.hpp"
#include "cli/progress.hpp"
#include "cli/report.hpp"
#include "cli/waiting.hpp"

namespace framecast::cli {
namespace {

pipeline::Relay::Plan plan_of(const RelayArguments& arguments) {
  PublisherOptions output = arguments.output_options(arguments);
  output.transport = arguments.to_transport;
  output.patient = !arguments.stall_limit;
  output.slots = 0;          // They are the input's.
  output.busy_poll = false;  // Only the thread that takes slots back would spin.
  return {.from = arguments.stream,
          .input = arguments.options(),
          .to = arguments.to.empty() ? arguments.stream : arguments.to,
          .output = output,
          .wait_for = arguments.wait_for.value_or(0)};
}

}  // namespace

int relay(const RelayArguments& arguments) {
  const Client upstream = connect_within(arguments.timeout, arguments.client);
  ClientOptions onward = arguments.client;
  onward.control = arguments.to_control.value_or(onward.control);
  onward.interface = arguments.to_interface.value_or("");
  const Client downstream = connect_within(arguments.timeout, onward);
  catch_signals();
  pipeline::Relay relay(upstream, downstream, plan_of(arguments));
  std::optional<Time> started;
  std::string failure;
  try {
    const Progress progress(arguments.stream, [&] {
      const SubscriberStats stats = relay.input().stats();
      return Progress::Count{stats.delivered, stats.bytes};
    });
    while (stop_signal() == 0) {
      const Result<> stepped =
          wait_interruptibly(arguments.timeout, [&](Timeout slice) { return relay.step(slice); });
      failure = failure_beyond_loss(stepped);
      if (stepped.outcome() >= Outcome::ended || stop_signal() != 0) break;
      std::ignore = *stepped;
      if (!started) started = Clock::now();
    }
  } catch (const Error& error) {
    failure = error.what();
  }
  const Result<> finished =
      Waiting(arguments.stream).finish([&](Timeout slice) { return relay.finish(failure, slice); });
  const PublisherStats losses = relay.close();
  pipeline::StreamCore& input = relay.input();
  report_sub(stdout, arguments.stream, {input.stats(), input.path(), input.accounts(), relay.paths()},
             started ? to_seconds(Clock::now() - *started) : 0, arguments.json);
  if (failure.empty() && finished.outcome() == Outcome::failed) failure = finished.message();
  if (!failure.empty()) throw Error(ErrorCode::system, failure);
  check_losses({input.loss(), sending_loss(arguments.stream, losses)});
  return exit_status();
}

}  // namespace framecast::cli
