#include "pipeline/order/ordered_core.hpp"

#include "engine/log.hpp"

namespace framecast::pipeline {
namespace {

constexpr std::size_t kResultsAtOnce = 256;

std::string joined_by_semicolon(const std::string& one, const std::string& other) {
  return one + (one.empty() || other.empty() ? "" : "; ") + other;
}

}  // namespace

OrderedCore::OrderedCore(const std::shared_ptr<Runtime>& runtime, const std::string& stream,
                         const SubscriberOptions& options)
    : SubscriberCore(runtime->device(options.memory), options),
      stream_(stream),
      config_{options.publishers, options.patience},
      persistent_(options.persistent),
      busy_poll_(options.busy_poll),
      input_(runtime, stream, options) {
  poller_.add(input_.fd(), 0);
  poller_.add(alarm_.fd(), 1);
  alarm_.set({});
}

void OrderedCore::close(bool failed) {
  input_.close(failed);
  const std::lock_guard lock(mutex_);
  for (Delivered& item : std::exchange(ready_, {})) {
    if (!item.event) item.connection->release_now(item.id, true);
  }
  waiting_.clear();
  end_ = Result<>(Outcome::ended);
  closed_ = true;
  alarm_.set({});
}

bool OrderedCore::closed() {
  const std::lock_guard lock(mutex_);
  return closed_;
}

void OrderedCore::put_back(Delivered frame) {
  const std::lock_guard lock(mutex_);
  if (closed_) return frame.connection->release_now(frame.id, true);
  ready_.push_front(std::move(frame));
  --given_;
  alarm_.set({});
}

// What waits is still given. Leaving lets the workers go on.
void OrderedCore::refuse(const std::string& why) {
  if (end_) return;
  end_ = Result<>(Outcome::failed, fmt::format("cannot order {}: {}", stream_, why));
  persistent_ = false;
  input_.close(true);
}

void OrderedCore::take(HeldFrame frame) {
  if (end_) return;
  const std::uint64_t index = frame.info().index;
  const std::uint64_t epoch = frame.connection().epoch();
  switch (reorderer_.add(epoch, index)) {
    case Reorderer::Fate::waits:
      queues_[epoch].in_slots.insert(index);
      waiting_.emplace(index, std::move(frame));
      return;
    case Reorderer::Fate::repeated:
      if (repeats_++ == 0)
        engine::log_warning(
            fmt::format("{}: the index {} has come twice; repeats are left out", stream_, index));
      if (reorderer_.restarted())
        refuse(
            fmt::format("indices such as {} keep coming again; each result needs its input's index, and "
                        "those must rise until the stream ends",
                        index));
      return;
    case Reorderer::Fate::late:
      if (late_++ > 0) return;
      first_late_ = index;
      engine::log_warning(describe_late());
  }
}

void OrderedCore::note(Delivered&& item) {
  if (!item.event) return take(HeldFrame(std::move(item)));
  Event& event = *item.event;
  const std::uint64_t epoch = event.epoch;
  if (event.kind == Event::Kind::missed) {
    if (event.missed.lost()) reorderer_.note_loss(event.missed);
  } else if (event.kind == Event::Kind::marker) {
    markers_.add(std::move(event), reorderer_.highest(epoch));
  } else if (event.kind == Event::Kind::finished || event.kind == Event::Kind::failed) {
    reorderer_.leave(epoch, event.unknown_from.has_value());
    markers_.leave(epoch);
    any_died_ = any_died_ || event.unknown_from;
    queues_[epoch].end = std::move(event);
  } else {
    if (event.kind == Event::Kind::joined) {
      if (item.connection->required())
        refuse(
            "a publisher requires it, but results that wait for their turn would hold the workers up; give "
            "it another name");
      reorderer_.join(epoch, item.connection->spare_slots());
      markers_.join(epoch);
      last_run_loss_.clear();
    }
    ready_.push_back(std::move(item));
  }
}

// Returns whether anything came.
bool OrderedCore::fetch() {
  Result<> got = input_.receive(kResultsAtOnce, true, {},
                                [&](Delivered&& item) { fetched_.push_back(std::move(item)); });
  for (Delivered& item : fetched_) note(std::move(item));
  fetched_.clear();
  if (got) return true;
  const bool over = got.outcome() != Outcome::timed_out;
  if (over) {
    end_ = std::move(got);
  } else {
    timeout_ = got.cause() == ErrorCause::holds_all_frames && !waiting_.empty() ? Result<>(Outcome::timed_out)
                                                                                : std::move(got);
  }
  return over;
}

void OrderedCore::give(std::uint64_t index) {
  HeldFrame frame = std::move(waiting_.extract(index).mapped());
  const std::uint64_t epoch = frame.connection().epoch();
  while (std::optional<Event> marker = markers_.before(epoch, index))
    ready_.emplace_back(nullptr, std::move(*marker));
  Queue& queue = queues_[epoch];
  queue.aside -= 1 - queue.in_slots.erase(index);
  ready_.push_back(std::move(frame).undo());
}

void OrderedCore::give_ends() {
  std::erase_if(queues_, [&](const auto& entry) {
    const Queue& queue = entry.second;
    if (!queue.end || !queue.in_slots.empty() || queue.aside > 0) return false;
    ready_.emplace_back(nullptr, *queue.end);
    return true;
  });
}

// Returns whether anything has become ready.
bool OrderedCore::advance(bool drained) {
  if (closed_) return false;
  if (end_) reorderer_.finish();
  if (const std::optional<Reorderer::Turn> turn = reorderer_.next(Clock::now(), drained)) {
    if (const auto* missed = std::get_if<Missed>(&*turn)) {
      Event event;
      event.kind = Event::Kind::missed;
      event.missed = *missed;
      event.stream_name = stream_;
      ready_.emplace_back(nullptr, std::move(event));
    } else {
      give(std::get<std::uint64_t>(*turn));
    }
  } else if (std::optional<Event> marker = markers_.due(reorderer_.lowest_waiting())) {
    ready_.emplace_back(nullptr, std::move(*marker));
  } else {
    give_ends();
  }
  return !ready_.empty();
}

// The newest stay longest, and their copies are the least likely to be in vain.
void OrderedCore::make_room() try {
  for (auto& [epoch, queue] : queues_) {
    while (!queue.in_slots.empty()) {
      const auto newest = std::prev(queue.in_slots.end());
      HeldFrame& frame = waiting_.at(*newest);
      if (!frame.connection().crowded() || !reorderer_.should_set_aside(epoch, queue.aside) ||
          !frame.set_aside())
        break;
      queue.in_slots.erase(newest);
      ++queue.aside;
    }
  }
} catch (const Error& error) {
  refuse(fmt::format("there is no room for results that wait for their turn: {}", error.what()));
}

std::string OrderedCore::describe_late() const {
  if (late_ == 0) return {};
  return fmt::format(
      "{}: {} results, from the index {} on, came after their turn had passed and were lost; try a longer "
      "patience",
      stream_, late_, first_late_);
}

// A worker that seemed to die may only have been cut off, and have gone on without this subscriber.
std::string OrderedCore::describe_loss() const {
  if (!any_died_ || reorderer_.unexplained() == 0) return describe_late();
  return joined_by_semicolon(
      describe_late(),
      fmt::format("{}: {} results never came, and may have been lost with a worker that went away", stream_,
                  reorderer_.unexplained()));
}

Result<> OrderedCore::conclude(const Result<>& end) {
  Result<> outcome = end;
  const std::string lost = describe_loss();
  const bool ended = end.outcome() == Outcome::ended;
  if (!lost.empty() && !closed_ && (ended || end.cause() == ErrorCause::frames_lost))
    outcome = Result<>(Outcome::failed, joined_by_semicolon(ended ? "" : end.message(), lost),
                       ErrorCause::frames_lost);
  if (!persistent_ || closed_) return outcome;
  last_run_loss_ = lost;
  any_died_ = false;
  earlier_late_ += std::exchange(late_, 0);
  earlier_unexplained_ += reorderer_.unexplained();
  reorderer_ = Reorderer(config_);
  markers_ = {};
  end_.reset();
  return outcome;
}

Result<> OrderedCore::receive_each(std::size_t most, bool events, Timeout timeout, const Accept& accept) {
  const Time limit = deadline_in(timeout);
  std::size_t count = 0;
  bool drained = false;
  std::size_t late_fetches = 0;
  for (std::unique_lock lock(mutex_);;) {
    for (; count < most && (!ready_.empty() || advance(drained)); ready_.pop_front()) {
      if (ready_.front().event && !events) continue;
      given_ += ready_.front().event ? 0U : 1U;
      accept(std::move(ready_.front()));
      ++count;
    }
    if (count > 0 || end_) {
      alarm_.set({});
      return count > 0 ? Result<>(std::monostate()) : conclude(end_.value_or(timeout_));
    }
    if (drained) make_room();
    if (end_) continue;
    const Time now = Clock::now();
    // A wait with no time left still takes what has come, unless that never stops.
    if (!drained && (now < limit || ++late_fetches <= limits::kSlots / kResultsAtOnce)) {
      drained = !fetch();
      continue;
    }
    const std::optional<Duration> pause = drained ? reorderer_.pause() : Duration();
    alarm_.set(pause ? now + *pause : kNever);
    if (now >= limit) {
      const std::optional<std::uint64_t> lowest = reorderer_.lowest_waiting();
      return lowest ? Result<>(Outcome::timed_out,
                               fmt::format("the result {} waits for an earlier one", *lowest))
                    : timeout_;
    }
    lock.unlock();
    pollfd watched{poller_.fd(), POLLIN, 0};
    if (!busy_poll_) engine::poll_until({&watched, 1}, limit);
    lock.lock();
    drained = false;
  }
}

SubscriberStats OrderedCore::stats() {
  const std::lock_guard lock(mutex_);
  SubscriberStats stats = input_.stats();
  const std::uint64_t late = earlier_late_ + late_;
  const std::uint64_t unexplained = earlier_unexplained_ + reorderer_.unexplained();
  stats.delivered = given_;
  stats.skipped += repeats_;
  stats.lost += late + unexplained;
  stats.published = stats.delivered + stats.skipped + stats.lost;
  return stats;
}

std::string OrderedCore::loss() {
  const std::lock_guard lock(mutex_);
  return joined_by_semicolon(input_.loss(), last_run_loss_.empty() ? describe_loss() : last_run_loss_);
}

}  // namespace framecast::pipeline
