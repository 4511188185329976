#include "cli/commands.hpp"
#include "cli/host_view.hpp"
#include "cli/progress.hpp"
#include "cli/report.hpp"
#include "cli/signals.hpp"
#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "pipeline/files/file_sink.hpp"

namespace framecast::cli {
namespace {

Subscriber subscribe(const SubArguments& arguments) {
  SubscriberOptions options = arguments.options();
  options.group = arguments.group;
  options.attempts = arguments.attempts;
  return Client::connect(arguments.client).subscriber(arguments.stream, options);
}

class Reception {
 public:
  explicit Reception(const SubArguments& arguments)
      : arguments_(arguments),
        sink_(arguments.out.empty() ? nullptr
                                    : std::make_unique<pipeline::FileSink>(arguments.out, arguments.force)),
        subscriber_(subscribe(arguments)),
        view_(arguments.memory) {}

  void receive() {
    Progress progress(arguments_.stream);
    const Result<Description> description =
        wait_interruptibly(arguments_.timeout, [&](Timeout slice) { return subscriber_.description(slice); });
    if (!carries_on(description, "a publisher")) return;
    if (sink_) sink_->begin(*description);
    const bool worker = arguments_.delivery == Delivery::worker || !arguments_.group.empty();
    for (std::uint64_t taken = 0; taken != arguments_.count && stop_signal() == 0; ++taken) {
      Result<Frame> frame = wait_interruptibly(arguments_.timeout, [&](Timeout slice) {
        flush_if_stale();
        return subscriber_.next(slice);
      });
      if (!carries_on(frame, "a frame")) return;
      last_ = Clock::now();
      if (taken == 0) first_ = last_;
      if (sink_) sink_->write(view_.read(*frame));
      if (sink_ && worker) sink_->flush();  // Done means that this process's death loses nothing.
      progress.add(frame->size());
      if (arguments_.count) progress.set_share(taken + 1, *arguments_.count);
      frame->done();
    }
  }

  void conclude() {
    subscriber_.close();
    if (sink_) sink_->finish();
    report_sub(arguments_.out == "-" ? stderr : stdout, arguments_.stream,
               {subscriber_.stats(), subscriber_.path(), subscriber_.accounts()}, to_seconds(last_ - first_),
               arguments_.json);
  }

 private:
  template <class T>
  bool carries_on(const Result<T>& result, std::string_view awaited) const {
    if (result.outcome() == Outcome::failed) throw Error(ErrorCode::system, result.message());
    if (result.outcome() == Outcome::timed_out && stop_signal() == 0) {
      engine::fail(ErrorCode::unreachable, "timed out after {:g} s waiting for {} on {}{}{}",
                   to_seconds(arguments_.timeout), awaited, arguments_.stream,
                   result.message().empty() ? "" : ": ", result.message());
    }
    return static_cast<bool>(result);
  }

  // So that a reader at the end of a pipe is not kept waiting, and a killed process leaves a valid file.
  void flush_if_stale() {
    if (!sink_ || flushed_ > last_ || Clock::now() - flushed_ < kSignalCheck) return;
    sink_->flush();
    flushed_ = Clock::now();
  }

  const SubArguments& arguments_;
  std::unique_ptr<pipeline::FileSink> sink_;
  Subscriber subscriber_;
  HostView view_;
  Time first_;
  Time last_;
  Time flushed_;
};

}  // namespace

int sub(const SubArguments& arguments) {
  control::check_stream_name(arguments.stream);
  catch_signals();
  Reception reception(arguments);
  try {
    reception.receive();
  } catch (const Error&) {
    reception.conclude();
    throw;
  }
  reception.conclude();
  return exit_status();
}

}  // namespace framecast::cli
