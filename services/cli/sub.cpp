#include "cli/commands.hpp"
#include "cli/connect.hpp"
#include "cli/host_view.hpp"
#include "cli/loss.hpp"
#include "cli/progress.hpp"
#include "cli/report.hpp"
#include "cli/signals.hpp"
#include "cli/unsaved.hpp"
#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "files/file_sink.hpp"
#include "files/output_format.hpp"

namespace framecast::cli {
namespace {

class Reception {
 public:
  explicit Reception(const SubArguments& arguments)
      : arguments_(arguments),
        sink_(arguments.out.empty() ? nullptr
                                    : std::make_unique<files::FileSink>(arguments.out, arguments.force)),
        subscriber_(connect_within(arguments.timeout, arguments.client)
                        .subscriber(arguments.stream, arguments.options())),
        view_(arguments.memory) {}

  void receive() {
    Progress progress(arguments_.stream);
    const Result<Description> description =
        wait_interruptibly(arguments_.timeout, [&](Timeout slice) { return subscriber_.description(slice); });
    if (!carries_on(description, "a publisher")) return;
    if (sink_) sink_->begin(*description);
    while (taken_ != arguments_.count && stop_signal() == 0) {
      Result<Item> item = await_item();
      if (!carries_on(item, "a frame")) return;
      if (auto* frame = std::get_if<Frame>(&*item)) {
        progress.add(frame->size());
        take(std::move(*frame));
        if (arguments_.count) progress.set_share(taken_, *arguments_.count);
      } else {
        unsaved_.note(std::get<Event>(*item));
        save();
      }
    }
  }

  /// Runs a step, and keeps the first failure for `conclude`.
  void attempt(const std::function<void()>& step) try { step(); } catch (const Error& error) {
    if (!failure_) failure_ = error;
  }

  void conclude() {
    attempt([&] { save(); });
    release_saved();
    subscriber_.close();
    if (sink_) attempt([&] { sink_->finish(); });
    Reading reading{subscriber_.stats(), subscriber_.path(), subscriber_.accounts()};
    for (const Frame& frame : unsaved_.frames()) reading.count_as_lost(frame);
    report_sub(arguments_.out == "-" ? stderr : stdout, arguments_.stream, reading,
               to_seconds(last_ - first_), arguments_.json);
    if (failure_) throw Error(*failure_);
    check_losses({subscriber_.loss()});
  }

 private:
  // Frames share a write only while more are waiting.
  Result<Item> await_item() {
    if (!unsaved_.frames().empty()) {
      if (Result<Item> item = subscriber_.receive({}); item.outcome() != Outcome::timed_out) return item;
      save();
    }
    return wait_interruptibly(arguments_.timeout, [&](Timeout slice) { return subscriber_.receive(slice); });
  }

  void take(Frame frame) {
    last_ = Clock::now();
    if (taken_++ == 0) first_ = last_;
    if (!sink_) return frame.done();
    const Frame& held = unsaved_.add(std::move(frame));
    sink_->write(held.description(), view_.read(held));
    if (unsaved_.full()) sink_->flush();
    release_saved();
  }

  void save() {
    if (sink_) sink_->flush();
    release_saved();
  }

  void release_saved() {
    if (sink_) unsaved_.saved(sink_->frames() - (taken_ - unsaved_.frames().size()));
  }

  template <class T>
  bool carries_on(const Result<T>& result, std::string_view awaited) const {
    const std::string failure = failure_beyond_loss(result);
    if (!failure.empty()) throw Error(ErrorCode::system, failure);
    if (result.outcome() == Outcome::timed_out && stop_signal() == 0) {
      engine::fail(ErrorCode::unreachable, "timed out after {:g} s waiting for {} on {}{}{}",
                   to_seconds(arguments_.timeout), awaited, arguments_.stream,
                   result.message().empty() ? "" : ": ", result.message());
    }
    return static_cast<bool>(result);
  }

  const SubArguments& arguments_;
  std::unique_ptr<files::FileSink> sink_;
  Unsaved unsaved_;
  Subscriber subscriber_;
  HostView view_;
  Time first_;
  Time last_;
  std::uint64_t taken_ = 0;
  std::optional<Error> failure_;
};

}  // namespace

int sub(const SubArguments& arguments) {
  control::check_stream_name(arguments.stream);
  if (files::output_format(arguments.out) == files::OutputFormat::mcap) return record({arguments, {}});
  catch_signals();
  Reception reception(arguments);
  reception.attempt([&] { reception.receive(); });
  reception.conclude();
  return exit_status();
}

}  // namespace framecast::cli
