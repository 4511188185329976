#include "pipeline/gather/core.hpp"

#include <set>

#include "engine/log.hpp"
#include "engine/text.hpp"
#include "pipeline/subscribe/core.hpp"

namespace framecast::pipeline {
namespace {

constexpr std::size_t kFramesAtOnce = 256;

GatherOptions check_gather(GatherOptions options) {
  using engine::refuse_if;
  control::check_limit("the number of sources", options.sources.size(), limits::kPublishers);
  control::check_limit("the depth", options.depth, limits::kSlots);
  control::check_limit("the number of blocks", options.blocks, limits::kSlots);
  refuse_if(options.sources.empty(), "a gather needs at least one source");
  refuse_if(std::set(options.sources.begin(), options.sources.end()).size() < options.sources.size(),
            "a gather cannot have one source twice");
  refuse_if(options.depth == 0, "a gather's depth must be above zero");
  refuse_if(options.deadline <= Timeout(), "a gather's deadline must be above zero");
  const SubscriberOptions& reading = options.subscriber;
  refuse_if(reading.delivery == Delivery::worker || !reading.group.empty(),
            "a worker has only some frames, and cannot gather");
  refuse_if(reading.ordered || !reading.sources.empty(), "a gather has an order and sources of its own");
  refuse_if(reading.early, "a gather gives whole frames, and cannot be early");
  refuse_if(reading.persistent, "a gather ends with its stream, and cannot be persistent");
  return options;
}

// The stream's first publishers may have gone before its last have come, so the gather decides on the end.
Subscriber join_sources(const Client& client, const std::string& stream, const GatherOptions& options,
                        std::shared_ptr<CellOffers> offers) {
  SubscriberOptions reading = options.subscriber;
  reading.persistent = true;
  if (control::is_pattern(stream)) return client.subscriber(stream, reading);
  control::check_stream_name(stream);
  auto core = std::make_shared<StreamCore>(Runtime::of(client), stream, checked(reading),
                                           LandingPlan{.reservations = std::move(offers)});
  core->open();
  return Handles::subscriber_of(std::move(core));
}

}  // namespace

GatherCore::GatherCore(const Client& client, std::string stream, const GatherOptions& options)
    : runtime_(Runtime::of(client)),
      stream_(std::move(stream)),
      options_(check_gather(options)),
      offers_(std::make_shared<CellOffers>(
          options.sources,
          options.subscriber.slots == 0 ? BlockStock::kLeadBytes / options.sources.size() : SIZE_MAX)),
      subscriber_(join_sources(client, stream_, options, offers_)),
      columns_(options.sources.size()),
      aligner_({options.sources, options.depth, options.step, options.deadline}, *this) {
  received_.reserve(kFramesAtOnce);
}

void GatherCore::prepare(const HeldFrame& first) {
  const Description& frames = first.connection().description();
  const std::size_t frame_bytes = first.info().bytes;
  if (frame_bytes == 0) engine::fail(ErrorCode::failed, "its first frame is empty");
  const std::optional<Range>& range =
      options_.subscriber.rows ? options_.subscriber.rows : options_.subscriber.bytes;
  if (range && range->end && frame_bytes < frames.frame_bytes)
    engine::fail(ErrorCode::failed, "its first frame ends within the range {}:{}", range->first, *range->end);
  cell_ = Cut::of(frames, frame_bytes).kept;
  Description block = cell_;
  block.control_bytes = 0;
  block.shape.insert(block.shape.begin(), {options_.depth, columns_.size()});
  block.frame_bytes = control::extent_bytes(block);
  control::check_limit("a block's size in bytes", block.frame_bytes, limits::kFrameBytes);
  filler_ = std::make_unique<BlockFiller>(
      std::make_shared<BlockStock>(runtime_, options_.subscriber.memory, std::move(block), options_.blocks),
      offers_);
}

// Publishers that are open at once agree on their frames, but a later one may not.
void GatherCore::check(const HeldFrame& frame) {
  const Description& frames = frame.connection().description();
  if (frame.connection().required())
    engine::fail(
        ErrorCode::failed,
        "a publisher requires it, but a gather releases frames before they are used; give it another name");
  if (!filler_) return prepare(frame);
  const Description cell = Cut::of(frames, frame.info().bytes).kept;
  if (cell.shape != cell_.shape || cell.dtype != cell_.dtype) {
    engine::fail(ErrorCode::failed, "source {} has a frame of {} B, {}, unlike the first, of {} B",
                 frame.info().source, frame.info().bytes, to_string(frames), cell_.frame_bytes);
  }
}

// Its source does not wait for this gather.
bool GatherCore::hurried(const HeldFrame& frame) const {
  return frame.live() || is_lossy(options_.subscriber.delivery);
}

void GatherCore::take(HeldFrame frame) {
  if (refused_) return;
  const std::optional<std::size_t> number = offers_->column_of(frame.info().source);
  if (!number) {
    ++counts_.others;
    return;
  }
  Column& column = columns_[*number];
  const bool restarted =
      std::exchange(column.epoch, frame.connection().epoch()) != frame.connection().epoch();
  if (restarted || frame.info().bytes != cell_.frame_bytes) check(frame);
  aligner_.add(*number, {frame.info().index, std::exchange(column.missed, 0), restarted,
                         hurried(frame) && 2 * (column.waiting.size() + 1) > frame.slots()});
  column.waiting.push_back(std::move(frame));
}

void GatherCore::note(const Event& event) {
  if (event.kind == Event::Kind::joined) end_at_ = kNever;
  if (const std::optional<std::size_t> number = offers_->column_of(event.source))
    columns_[*number].missed += event.missed.count;
  if (event.kind != Event::Kind::finished && event.kind != Event::Kind::failed) return;
  for (std::size_t number = 0; number < columns_.size(); ++number) {
    const std::uint64_t epoch = columns_[number].epoch;
    if (epoch == 0 ? options_.sources[number] == event.source : epoch == event.epoch)
      aligner_.on_gone(number);
  }
}

void GatherCore::refuse(const Error& error) {
  if (!std::exchange(refused_, true))
    end_ = Result<>(Outcome::failed, fmt::format("cannot gather {}: {}", stream_, error.what()));
}

// Returns whether anything came.
bool GatherCore::receive() {
  const Result<> got = Handles::core_of(subscriber_)->receive(kFramesAtOnce, true, {}, [&](Delivered&& item) {
    received_.push_back(std::move(item));
  });
  for (Delivered& item : received_) {
    try {
      item.event ? note(*item.event) : take(HeldFrame(std::move(item)));
    } catch (const Error& error) {
      refuse(error);
    }
  }
  received_.clear();
  if (refused_) return false;
  awaited_ = got.outcome() == Outcome::timed_out ? got.message() : "";
  if (got.outcome() > Outcome::timed_out) {
    if (!end_ || end_->outcome() == Outcome::ended) end_ = got;
    end_at_ = aligner_.heard_all() ? Time() : deadline_after(Clock::now(), options_.deadline);
  }
  return static_cast<bool>(got);
}

void GatherCore::place(std::size_t column, std::size_t block, std::size_t row) {
  std::deque<HeldFrame>& waiting = columns_[column].waiting;
  const std::optional<BlockFiller::Ticket> copy =
      filler_->place(column, block, row, waiting.front().payload());
  columns_[column].placed.push_back(
      {std::move(waiting.front()), copy.value_or(0), (counts_.blocks + block) * options_.depth + row});
  waiting.pop_front();
  ++counts_.present;
  counts_.copied += copy ? 1U : 0U;
}

void GatherCore::discard(std::size_t column) {
  Column& late = columns_[column];
  if (!refused_ && !std::exchange(late.warned, true)) {
    engine::log_warning(fmt::format(
        "{}: source {} is late or out of step, at index {}; such frames are left out of the blocks", stream_,
        options_.sources[column], late.waiting.front().info().index));
  }
  late.waiting.pop_front();
  ++counts_.late;
}

void GatherCore::close(std::uint64_t index, std::uint64_t step, std::size_t rows) {
  counts_.absent += filler_->close(index, step, rows);
  ++counts_.blocks;
}

// Returns when to align again, if no frame or block comes first.
Time GatherCore::align(Time now, bool drained) try {
  if (!refused_ && (now < end_at_ || !drained)) return std::min(aligner_.advance(now, drained), end_at_);
  finished_ = aligner_.finish(now);
  return kNever;
} catch (const Error& error) {
  refuse(error);
  aligner_.abandon();
  finished_ = true;
  return kNever;
}

// A release lets the source send one more. One that runs ahead is held back until that frame has a cell on
// offer, or all of its frames would land outside the blocks. The next block to be given never waits for that.
bool GatherCore::done_with(const Placed& placed) const {
  const std::uint64_t needed_below = (counts_.blocks - filler_->closed() + 1) * options_.depth;
  const std::uint64_t offered_below = (counts_.blocks + filler_->coming()) * options_.depth;
  return filler_->reached(placed.copied_at) &&
         (placed.row < needed_below || !offers_->wanted() || hurried(placed.frame) ||
          placed.row + placed.frame.connection().slots() < offered_below);
}

// Returns whether it has taken a block, which frames may be waiting for.
bool GatherCore::tend_blocks() {
  const auto head = aligner_.head();
  const bool taken = head && filler_->offer(head->first, head->second);
  if (filler_) filler_->poll();
  for (Column& column : columns_) {
    while (!column.placed.empty() && done_with(column.placed.front())) column.placed.pop_front();
  }
  const std::lock_guard lock(mutex_);
  shown_ = counts_;
  return taken;
}

// Nothing signals the end of a copy, or of the user's work on a block that it has released.
void GatherCore::sleep(Time now, Time until, bool moved) {
  const bool starved =
      filler_ && filler_->closed() == 0 &&
      std::ranges::any_of(columns_, [](const Column& one) { return !one.waiting.empty(); }) &&
      filler_->stock()->device().has_streams() && filler_->stock()->any_returned();
  const Time look_at = backoff_.next(now, filler_ && (filler_->busy() || starved), moved);
  if (moved) return;
  const bool receives = !finished_ && !refused_ && !has_closed_block();
  std::array watched{pollfd{receives ? frames_fd_ : -1, POLLIN, 0},
                     pollfd{filler_ ? stock()->returns().fd() : -1, POLLIN, 0},
                     pollfd{leaving_.fd(), POLLIN, 0}};
  if (!options_.subscriber.busy_poll) engine::poll_until(watched, std::min(until, look_at));
  if (watched[1].revents != 0) stock()->returns().clear();
}

Result<std::size_t> GatherCore::timed_out() const {
  if (filler_ && filler_->coming() == 0 && filler_->closed() == 0 && !stock()->any_returned())
    return Result<std::size_t>(Outcome::timed_out,
                               "this gather holds all the blocks that it may; release one",
                               ErrorCause::holds_all_frames);
  return Result<std::size_t>(Outcome::timed_out, awaited_);
}

Result<> GatherCore::outcome() const {
  Result<> end = end_.value_or(Result<>(Outcome::ended));
  const bool failed = end.outcome() == Outcome::failed;
  if (counts_.late == 0 || is_lossy(options_.subscriber.delivery) ||
      (failed && end.cause() != ErrorCause::frames_lost))
    return end;
  return Result<>(Outcome::failed, (failed ? end.message() + "; " : "") + late_frames(stream_, counts_.late),
                  ErrorCause::frames_lost);
}

Result<std::size_t> GatherCore::next(Timeout timeout) {
  const Time limit = deadline_in(timeout);
  for (bool late = false; !left_;) {
    Time until = limit;
    bool moved = false;
    if (!finished_ && !has_closed_block()) {
      moved = !refused_ && receive();
      until = std::min(until, align(Clock::now(), !moved));
    }
    moved = tend_blocks() || moved;
    if (const std::optional<std::size_t> id = filler_ ? filler_->pop() : std::nullopt) {
      aligner_.restart_deadline();
      return Result(*id);
    }
    if (finished_ && !has_closed_block() && (!filler_ || !filler_->busy())) {
      subscriber_.close();
      return outcome().retyped<std::size_t>();
    }
    // A wait with no time left still takes what has come, unless that never stops.
    const Time now = Clock::now();
    if (now >= limit && (!moved || std::exchange(late, true))) return timed_out();
    sleep(now, until, moved);
  }
  return Result<std::size_t>(Outcome::ended);
}

GatherStats GatherCore::stats() const {
  const std::lock_guard lock(mutex_);
  return shown_;
}

void GatherCore::leave() {
  left_ = true;
  leaving_.notify();
  subscriber_.close();
}

}  // namespace framecast::pipeline
