// `synchronize`: each stream's file gets that stream's frame of each tuple.
#include <filesystem>
#include <set>

#include "cli/connect.hpp"
#include "cli/host_view.hpp"
#include "cli/progress.hpp"
#include "cli/receiving.hpp"
#include "cli/report.hpp"
#include "files/output_format.hpp"

namespace framecast::cli {
namespace {

void check_files(const SynchronizeArguments& arguments) {
  using engine::refuse_if;
  const auto repeats = [](const std::vector<std::string>& names) {
    return std::set(names.begin(), names.end()).size() < names.size();
  };
  refuse_if(arguments.streams.size() < 2 || repeats(arguments.streams),
            "name at least two streams, each once");
  std::vector<std::string> paths;
  for (const std::string& out : arguments.outs) {
    std::error_code unreachable;  // To open it will say why.
    const std::string path = std::filesystem::weakly_canonical(std::filesystem::path(".") / out, unreachable);
    paths.push_back(unreachable ? out : path);
  }
  refuse_if(!paths.empty() && (paths.size() != arguments.streams.size() || repeats(paths)),
            "give each stream an --out of its own, in the same order, or none at all");
  for (const std::string& out : arguments.outs)
    refuse_if(files::output_format(out) == files::OutputFormat::mcap,
              "a recording has every frame; to keep only those that match, write .npy");
}

class Synchronizing {
 public:
  explicit Synchronizing(const SynchronizeArguments& arguments)
      : arguments_(arguments), view_(arguments.memory) {
    for (const std::string& out : arguments.outs)
      sinks_.push_back(files::open_sink(out, arguments.force,
                                        {.stream = arguments.streams[sinks_.size()], .events = false}));
    const Client client = connect_within(arguments.timeout, arguments.client);
    for (const std::string& stream : arguments.streams)
      inputs_.push_back(client.subscriber(stream, arguments.options()));
  }

  void run() {
    std::vector<Subscriber*> inputs(inputs_.size());
    std::ranges::transform(inputs_, inputs.begin(), [](Subscriber& input) { return &input; });
    Synchronizer tuples(inputs, {arguments_.within, arguments_.matching_patience});
    FirstFailure failure;
    failure.attempt([&] { receive(tuples); });
    for (Subscriber& input : inputs_) input.close();
    for (const auto& sink : std::span(sinks_).first(begun_)) failure.attempt([&] { sink->finish(); });
    std::map<std::string, Reading> readings;
    std::vector<std::string> losses;
    for (std::size_t place = 0; place < inputs_.size(); ++place) {
      const Subscriber& input = inputs_[place];
      readings[arguments_.streams[place]] = {.stats = input.stats(),
                                             .path = input.path(),
                                             .accounts = input.accounts(),
                                             .matched = {{count_, tuples.unmatched()[place]}}};
      losses.push_back(input.loss());
    }
    report_record(std::ranges::count(arguments_.outs, "-") > 0 ? stderr : stdout, readings,
                  to_seconds(last_ - first_), arguments_.json);
    failure.check();
    check_losses(std::move(losses));
  }

 private:
  void receive(Synchronizer& tuples) {
    Progress progress(arguments_.stream);
    while (count_ != arguments_.count && stop_signal() == 0) {
      Result<std::vector<Frame>> tuple =
          wait_interruptibly(arguments_.timeout, [&](Timeout slice) { return tuples.next(slice); });
      if (!carries_on(tuple, "frames that match", arguments_)) break;
      last_ = Clock::now();
      if (count_ == 0) first_ = last_;
      for (std::size_t place = 0; place < sinks_.size(); ++place) write(place, (*tuple)[place]);
      progress.add(tuple->front().size());
      std::ranges::for_each(*tuple, [](Frame& frame) { frame.done(); });
      ++count_;
    }
    if (count_ == 0 && stop_signal() == 0 && arguments_.count != 0U) {
      engine::fail(
          ErrorCode::failed,
          "no frames of {} were captured within {:g} s of each other; check that the sensors have one clock",
          arguments_.stream, to_seconds(arguments_.within));
    }
  }

  void write(std::size_t place, const Frame& frame) {
    if (place == begun_) {
      sinks_[place]->begin(frame.description());
      ++begun_;
    }
    sinks_[place]->write(frame.description(), view_.read(frame), files::FrameFacts::of(frame));
    sinks_[place]->flush();
  }

  const SynchronizeArguments& arguments_;
  std::vector<std::unique_ptr<files::FrameSink>> sinks_;
  std::size_t begun_ = 0;  // The first so many of them.
  std::vector<Subscriber> inputs_;
  HostView view_;
  std::uint64_t count_ = 0;
  Time first_;
  Time last_;
};

}  // namespace

int synchronize(SynchronizeArguments arguments) {
  check_files(arguments);
  arguments.stream = fmt::to_string(fmt::join(arguments.streams, ", "));
  catch_signals();
  Synchronizing(arguments).run();
  return exit_status();
}

}  // namespace framecast::cli
