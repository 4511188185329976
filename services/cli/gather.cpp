// `sub --gather`: each block is one index, and one step along an array's first axis.
#include "cli/connect.hpp"
#include "cli/progress.hpp"
#include "cli/receiving.hpp"
#include "cli/report.hpp"
#include "engine/log.hpp"
#include "pipeline/gather/core.hpp"

namespace framecast::cli {
namespace {

GatherOptions gather_options(const SubArguments& arguments) {
  return {.sources = arguments.gathered,
          .step = arguments.step,
          .deadline = arguments.deadline.value_or(GatherOptions().deadline),
          .subscriber = arguments.sliced_options()};
}

class Gathering {
 public:
  explicit Gathering(const SubArguments& arguments)
      : arguments_(arguments),
        sink_(open_sink(arguments)),
        gather_(connect_within(arguments.timeout, arguments.client), arguments.stream,
                gather_options(arguments)) {}

  void run() {
    FirstFailure failure;
    failure.attempt([&] { receive(); });
    gather_.close();
    if (sink_ && row_) failure.attempt([&] { sink_->finish(); });
    const Subscriber& subscriber = gather_.subscriber();
    Reading reading{subscriber.stats(), subscriber.path(), subscriber.accounts()};
    written_.late = gather_.stats().late;
    reading.gathered = written_;
    report_sub(arguments_.out == "-" ? stderr : stdout, arguments_.stream, reading,
               to_seconds(last_ - first_), arguments_.json);
    failure.check();
    if (!loss_.empty()) throw Loss(loss_);
    const bool promised = arguments_.delivery == Delivery::lossless;
    check_losses({subscriber.loss(), promised && written_.late > 0
                                         ? pipeline::late_frames(arguments_.stream, written_.late)
                                         : ""});
  }

 private:
  void receive() {
    Progress progress(arguments_.stream);
    while (written_.blocks != arguments_.count && stop_signal() == 0) {
      Result<Gather::Block> block = gather_.next({});
      if (block.outcome() == Outcome::timed_out) {
        if (sink_) sink_->flush();
        block = wait_interruptibly(arguments_.timeout, [&](Timeout slice) { return gather_.next(slice); });
      }
      if (block.cause() == ErrorCause::frames_lost) loss_ = block.message();
      if (!carries_on(block, "a frame", arguments_)) return;
      write(*block);
      progress.add(block->size());
    }
  }

  void write(const Gather::Block& block) {
    last_ = Clock::now();
    if (!row_) {
      first_ = last_;
      row_ = block.description();
      row_->shape.erase(row_->shape.begin());
      if (sink_) sink_->begin(*row_);
    } else if (block.index() != last_index_ + block.step()) {
      engine::log_warning(fmt::format("{}: after {} rows, the indices start again at {}", arguments_.stream,
                                      written_.blocks, block.index()));
    }
    last_index_ = block.index();
    if (sink_ && arguments_.memory.kind == Memory::Kind::cuda) {
      copy_.resize(block.size());
      block.read(copy_);
    }
    if (sink_)
      sink_->write(*row_, {copy_.empty() ? block.as<std::byte>() : copy_.data(), block.size()},
                   {.index = block.index(), .present = std::as_bytes(block.present())});
    ++written_.blocks;
    written_.absent += static_cast<std::uint64_t>(std::ranges::count(block.present(), 0));
  }

  const SubArguments& arguments_;
  std::unique_ptr<files::FrameSink> sink_;
  Gather gather_;
  std::optional<Description> row_;
  std::vector<std::byte> copy_;  // Of a block on a GPU.
  std::uint64_t last_index_ = 0;
  GatherStats written_;
  std::string loss_;
  Time first_;
  Time last_;
};

}  // namespace

int sub_gathered(const SubArguments& arguments) {
  Gathering(arguments).run();
  return exit_status();
}

}  // namespace framecast::cli
