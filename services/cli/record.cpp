#include <poll.h>

#include <set>

#include "cli/commands.hpp"
#include "cli/host_view.hpp"
#include "cli/progress.hpp"
#include "cli/report.hpp"
#include "cli/signals.hpp"
#include "engine/bell.hpp"
#include "pipeline/recording/recording_writer.hpp"

namespace framecast::cli {
namespace {

constexpr int kItemsPerTurn = 64;
constexpr Duration kFlushAge = std::chrono::milliseconds(50);

class Recorder {
 public:
  explicit Recorder(const RecordArguments& arguments)
      : arguments_(arguments),
        file_(arguments.out, arguments.force),
        writer_(file_, "framecast " FRAMECAST_VERSION),
        view_(arguments.memory) {
    const Client client = Client::connect(arguments.client);
    for (const std::string& name : std::set(arguments.streams.begin(), arguments.streams.end()))
      inputs_.push_back({name, client.subscriber(name, arguments.options())});
  }

  /// Throws only if the file cannot be written.
  void run() {
    Progress progress("recording");
    Time heard = Clock::now();
    while (stop_signal() == 0 && !(first_ && Clock::now() - *first_ >= arguments_.duration)) {
      std::vector<pollfd> open;
      bool any = false;
      for (Input& input : inputs_) {
        for (int turn = 0; turn < kItemsPerTurn && !input.over && take(input, progress); ++turn) any = true;
        if (!input.over) open.push_back({input.subscriber.fd(), POLLIN, 0});
      }
      if (open.empty()) return;
      writer_.flush_older_than(kFlushAge);
      const Time now = Clock::now();
      if (any) {
        heard = now;
      } else if (now - heard >= arguments_.timeout) {
        return time_out();
      } else if (!arguments_.busy_poll) {
        engine::poll_until(open, now + kFlushAge);
      }
    }
  }

  void finish() {
    for (Input& input : inputs_) input.subscriber.close();
    writer_.finish();
  }

  void conclude() const {
    std::map<std::string, Reading> readings;
    for (const Input& input : inputs_) {
      const Subscriber& subscriber = input.subscriber;
      readings[input.name] = {subscriber.stats(), subscriber.path(), subscriber.accounts()};
    }
    report_record(arguments_.out == "-" ? stderr : stdout, readings, first_ ? to_seconds(last_ - *first_) : 0,
                  arguments_.json);
    if (!failure_.empty()) throw Error(ErrorCode::system, failure_);
  }

 private:
  struct Input {
    std::string name;
    Subscriber subscriber;
    std::optional<pipeline::RecordingWriter::Track> track{};
    std::uint64_t frames = 0;
    std::string awaited{};
    bool over = false;
  };

  // Returns whether anything came. One stream's failure does not stop the others.
  bool take(Input& input, Progress& progress) {
    Result<Item> item =
        input.frames == arguments_.count ? Result<Item>(Outcome::ended) : input.subscriber.receive({});
    if (item.outcome() == Outcome::timed_out) {
      input.awaited = item.message();
      return false;
    }
    if (!input.track) {
      if (const Result<Description> description = input.subscriber.description({}))
        input.track = writer_.add_stream(input.name, *description);
    }
    if (!item) {
      input.over = true;
      input.subscriber.close();
      if (failure_.empty()) failure_ = item.message();
      if (input.track) writer_.end(*input.track, item.message());
    } else if (const auto* frame = std::get_if<Frame>(&*item); frame != nullptr && input.track) {
      if (!first_) first_ = Clock::now();
      writer_.write(*input.track, *frame, view_.read(*frame));
      last_ = Clock::now();
      ++input.frames;
      progress.add(frame->size());
    } else if (input.track) {
      writer_.write(*input.track, std::get<Event>(*item));
    }
    return true;
  }

  void time_out() {
    const Input& input = *std::ranges::find(inputs_, false, &Input::over);
    failure_ = fmt::format("timed out after {:g} s waiting for {}{}{}", to_seconds(arguments_.timeout),
                           input.name, input.awaited.empty() ? "" : ": ", input.awaited);
  }

  const RecordArguments& arguments_;
  pipeline::OutputFile file_;
  pipeline::RecordingWriter writer_;
  HostView view_;
  std::vector<Input> inputs_;
  std::optional<Time> first_;
  Time last_;
  std::string failure_;
};

}  // namespace

int record(const RecordArguments& arguments) {
  if (arguments.out == "-" && isatty(STDOUT_FILENO) != 0)
    engine::fail(ErrorCode::invalid_argument,
                 "a recording cannot go to a terminal; name a file, or use a pipe");
  catch_signals();
  Recorder recorder(arguments);
  try {
    recorder.run();
    recorder.finish();
  } catch (const Error& error) {
    engine::fail(error.code(), "{}; what was written can be replayed, up to its last whole frame",
                 error.what());
  }
  recorder.conclude();
  return exit_status();
}

}  // namespace framecast::cli
