#include "cli/connect.hpp"
#include "cli/host_view.hpp"
#include "cli/progress.hpp"
#include "cli/receiving.hpp"
#include "cli/report.hpp"
#include "cli/selection.hpp"
#include "cli/unsaved.hpp"
#include "control/rules.hpp"
#include "files/output_format.hpp"

namespace framecast::cli {
namespace {

class Reception {
 public:
  explicit Reception(const SubArguments& arguments)
      : arguments_(arguments),
        selection_(arguments),
        sink_(open_sink(arguments)),
        subscriber_(connect_within(arguments.timeout, arguments.client)
                        .subscriber(arguments.stream, arguments.sliced_options())),
        view_(arguments.memory) {}

  void run() {
    FirstFailure failure;
    failure.attempt([&] { receive(); });
    failure.attempt([&] { save(); });
    release_saved();
    subscriber_.close();
    if (sink_) failure.attempt([&] { sink_->finish(); });
    Reading reading{subscriber_.stats(), subscriber_.path(), subscriber_.accounts()};
    for (const Frame& frame : unsaved_.frames()) reading.count_as_lost(frame);
    report_sub(arguments_.out == "-" ? stderr : stdout, arguments_.stream, reading,
               to_seconds(last_ - first_), arguments_.json);
    failure.check();
    check_losses({subscriber_.loss()});
  }

 private:
  void receive() {
    Progress progress(arguments_.stream);
    const Result<Description> description =
        wait_interruptibly(arguments_.timeout, [&](Timeout slice) { return subscriber_.description(slice); });
    if (!carries_on(description, "a publisher", arguments_)) return;
    const Description& kept = selection_.describe(*description);
    if (sink_) sink_->begin(kept);
    while (taken_ != arguments_.count && stop_signal() == 0) {
      Result<Item> item = await_item();
      if (!carries_on(item, "a frame", arguments_)) return;
      if (auto* frame = std::get_if<Frame>(&*item)) {
        progress.add(frame->size());
        take(std::move(*frame));
        if (arguments_.count) progress.set_share(taken_, *arguments_.count);
      } else {
        unsaved_.note(std::get<Event>(*item));
        if (sink_) sink_->note(std::get<Event>(*item));
        save();
      }
    }
  }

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
    const auto [description, bytes] = selection_.of(held.description(), view_.read(held));
    sink_->write(description, bytes, files::FrameFacts::of(held));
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

  const SubArguments& arguments_;
  Selection selection_;
  std::unique_ptr<files::FrameSink> sink_;
  Unsaved unsaved_;
  Subscriber subscriber_;
  HostView view_;
  Time first_;
  Time last_;
  std::uint64_t taken_ = 0;
};

}  // namespace

int sub(const SubArguments& arguments) {
  if (!control::is_pattern(arguments.stream)) control::check_stream_name(arguments.stream);
  if (files::output_format(arguments.out) == files::OutputFormat::mcap) {
    if (!arguments.gathered.empty() || !arguments.part.empty() || arguments.rows || arguments.bytes ||
        arguments.ordered || !arguments.sources.empty())
      engine::fail(
          ErrorCode::invalid_argument,
          "a recording has whole frames, as they were sent; to gather, slice or order them, write .npy");
    return record({arguments, {}});
  }
  catch_signals();
  if (!arguments.gathered.empty()) return sub_gathered(arguments);
  Reception(arguments).run();
  return exit_status();
}

}  // namespace framecast::cli
