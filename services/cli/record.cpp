#include <poll.h>

#include <set>

#include "cli/commands.hpp"
#include "cli/connect.hpp"
#include "cli/host_view.hpp"
#include "cli/loss.hpp"
#include "cli/progress.hpp"
#include "cli/recording_output.hpp"
#include "cli/report.hpp"
#include "cli/signals.hpp"
#include "cli/unsaved.hpp"
#include "engine/notifier.hpp"
#include "files/output_format.hpp"

namespace framecast::cli {
namespace {

constexpr int kItemsPerPoll = 64;
constexpr Duration kFlushAge = std::chrono::milliseconds(50);

class Recorder {
 public:
  explicit Recorder(const RecordArguments& arguments)
      : arguments_(arguments), writer_(arguments), view_(arguments.memory) {
    const Client client = connect_within(arguments.timeout, arguments.client);
    std::set names(arguments.streams.begin(), arguments.streams.end());
    if (names.empty()) names.insert(arguments.stream);
    SubscriberOptions options = arguments.options();
    options.persistent = names.size() > 1;  // Each may start again while another runs.
    for (const std::string& name : names) inputs_.push_back({name, client.subscriber(name, options)});
    for (const Input& input : inputs_) streams_.emplace(input.name, Recorded{&input});
    if (!arguments.trigger.empty())
      trigger_ = client.subscriber(arguments.trigger,
                                   {.delivery = Delivery::latest, .history = 0, .persistent = true});
  }

  /// Throws only if the file cannot be written.
  void run() {
    Progress progress("recording");
    Time heard = Clock::now();
    while (stop_signal() == 0 && !(begun_ && Clock::now() - *begun_ >= arguments_.duration)) {
      std::vector<pollfd> open;
      if (writer_.awaits_trigger()) look_for_trigger(open);
      bool any = false;
      for (Input& input : inputs_) {
        for (int turn = 0; turn < kItemsPerPoll && !full(input) && take(input, progress); ++turn) any = true;
        if (!full(input)) open.push_back({input.subscriber.fd(), POLLIN, 0});
      }
      if (std::ranges::all_of(inputs_, &Input::ended)) return;
      const Time now = Clock::now();
      if (now >= flush_at_) save();
      if (any) {
        heard = now;
      } else if (now - heard >= arguments_.timeout) {
        return time_out();
      } else if (!arguments_.busy_poll) {
        engine::poll_until(open, std::min(flush_at_, now + kSignalCheck));
      }
    }
  }

  void finish() {
    writer_.trigger();
    for (Input& input : inputs_) {
      for (const auto& [name, recorded] : streams_) {
        if (recorded.input == &input && input.ended && recorded.track != nullptr)
          writer_.end(recorded.track, name == input.name ? input.failure : recorded.failure);
      }
    }
    save();
    for (Input& input : inputs_) input.subscriber.close();
    writer_.finish();
  }

  void conclude() const {
    std::map<std::string, Reading> readings;
    std::vector<std::string> failures{timeout_};
    std::vector<std::string> losses;
    for (const Input& input : inputs_) {
      const Subscriber& subscriber = input.subscriber;
      readings[input.name] = {subscriber.stats(), subscriber.path(), subscriber.accounts()};
      const bool unseen = !input.seen && input.failure.empty() && timeout_.empty() && arguments_.count != 0U;
      const bool interrupted_sub = arguments_.streams.empty() && stop_signal() != 0;
      failures.push_back(unseen && !interrupted_sub
                             ? fmt::format("{} never appeared; check its name with framecast ls", input.name)
                             : input.failure);
      std::set runs = input.losses;
      runs.insert(subscriber.loss());
      losses.insert(losses.end(), runs.begin(), runs.end());
    }
    std::FILE* to = arguments_.out == "-" ? stderr : stdout;
    const double seconds = first_ ? to_seconds(last_ - *first_) : 0;
    if (arguments_.streams.empty()) {
      report_sub(to, arguments_.stream, readings.at(arguments_.stream), seconds, arguments_.json);
    } else {
      report_record(to, readings, seconds, arguments_.json);
    }
    std::erase(failures, "");
    if (!failures.empty()) engine::fail(ErrorCode::system, "{}", fmt::join(failures, "; "));
    check_losses(losses);
  }

 private:
  using Track = const files::Track*;

  struct Input {
    std::string name;
    Subscriber subscriber;
    std::map<std::uint64_t, Track> tracks{};  ///< By epoch, of the publishers that are there.
    bool seen = false;
    std::uint64_t frames = 0;
    std::string awaited{};
    std::string failure{};           ///< The first.
    std::set<std::string> losses{};  ///< Of the runs that have ended.
    bool ended = false;              ///< Until a publisher comes again.
  };

  /// Several inputs may bring a stream, and one of them records it.
  struct Recorded {
    const Input* input;
    Track track = nullptr;  ///< The newest publisher's.
    std::string failure{};  ///< That of its last publisher to end.
  };

  void look_for_trigger(std::vector<pollfd>& watched) {
    if (trigger_) watched.push_back({trigger_->fd(), POLLIN, 0});
    if (!was_triggered() && !(trigger_ && trigger_->next({}))) return;
    begun_ = Clock::now();
    writer_.trigger();
    if (trigger_) trigger_->close();
  }

  bool full(Input& input) {
    if (input.frames != arguments_.count) return false;
    if (!std::exchange(input.ended, true)) {
      save();
      input.subscriber.close();
    }
    return true;
  }

  // Returns whether anything came. One stream's failure does not stop the others.
  bool take(Input& input, Progress& progress) {
    Result<Item> item = input.subscriber.receive({});
    if (item.outcome() == Outcome::timed_out) {
      input.awaited = item.message();
      return false;
    }
    input.ended = !item;
    if (!item) {
      input.losses.insert(input.subscriber.loss());
      if (input.failure.empty()) input.failure = failure_beyond_loss(item);
      return false;
    }
    if (auto* frame = std::get_if<Frame>(&*item)) {
      progress.add(frame->size());
      write(input, std::move(*frame));
    } else {
      write(input, std::get<Event>(*item));
    }
    if (flush_at_ == kNever) flush_at_ = Clock::now() + kFlushAge;
    return true;
  }

  void write(Input& input, Frame frame) {
    ++input.frames;
    if (!input.tracks.contains(frame.epoch())) return;
    if (!first_) first_ = Clock::now();
    if (!begun_ && !writer_.awaits_trigger()) begun_ = first_;
    const Frame& held = unsaved_.add(std::move(frame));
    writer_.write(input.tracks.at(held.epoch()), held, view_.read(held));
    last_ = Clock::now();
    if (is_lossy(arguments_.delivery)) unsaved_.saved(1);  // Nobody would send it again.
    if (unsaved_.full() || writer_.flushed()) save();
  }

  void write(Input& input, const Event& event) {
    unsaved_.note(event);
    Recorded& recorded = streams_.try_emplace(event.stream_name, Recorded{&input}).first->second;
    input.seen = input.seen || event.description;
    if (recorded.input != &input) return;
    if (event.description)
      recorded.track = input.tracks[event.epoch] = writer_.track(event.stream_name, *event.description);
    const auto track = input.tracks.find(event.epoch);
    if (track == input.tracks.end()) return;  // It could not be joined, as the stream's end will say.
    writer_.write(track->second, event);
    const bool last = event.kind == Event::Kind::finished || event.kind == Event::Kind::failed;
    if (last) {
      input.tracks.erase(track);
      recorded.failure = event.message;
    }
    if (last || event.description) save();
  }

  void save() {
    writer_.flush();
    unsaved_.saved(unsaved_.frames().size());
    flush_at_ = kNever;
  }

  void time_out() {
    for (const Input& input : inputs_) {
      if (input.ended) continue;
      timeout_ += timeout_.empty()
                      ? fmt::format("timed out after {:g} s waiting for ", to_seconds(arguments_.timeout))
                      : "; and for ";
      timeout_ += input.name + (input.awaited.empty() ? "" : ": " + input.awaited);
    }
  }

  const RecordArguments& arguments_;
  RecordingOutput writer_;
  HostView view_;
  Unsaved unsaved_;  // Outlives the subscribers.
  std::vector<Input> inputs_;
  std::map<std::string, Recorded> streams_;
  std::optional<Subscriber> trigger_;
  std::optional<Time> first_;
  std::optional<Time> begun_;  // The duration counts from it.
  Time last_;
  Time flush_at_ = kNever;
  std::string timeout_;
};

}  // namespace

int record(const RecordArguments& arguments) {
  if (arguments.out == "-" && isatty(STDOUT_FILENO) != 0)
    engine::fail(ErrorCode::invalid_argument,
                 "a recording cannot go to a terminal; name a file, or use a pipe");
  if (const files::OutputFormat format = files::output_format(arguments.out);
      format != files::OutputFormat::mcap && format != files::OutputFormat::raw) {
    engine::fail(ErrorCode::invalid_argument,
                 "cannot write {}: record writes MCAP; use .mcap, or framecast sub for an array",
                 engine::quote(arguments.out));
  }
  catch_signals();
  if (arguments.last) catch_trigger_signal();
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
