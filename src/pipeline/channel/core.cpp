#include "pipeline/channel/core.hpp"

#include "control/rules.hpp"
#include "engine/log.hpp"
#include "framecast/core/limits.hpp"
#include "pipeline/channel/reconnector.hpp"

namespace framecast::pipeline {
namespace {

using engine::fail;
using Kind = Label::Kind;

constexpr int kMessagesPerPoll = 64;
constexpr Duration kHeartbeat = std::chrono::milliseconds(500);
constexpr Duration kNextCallLimit = std::chrono::seconds(5);

}  // namespace

ChannelCore::ChannelCore(std::shared_ptr<Runtime> runtime, const std::string& name, const std::string& peer,
                         const ChannelOptions& options)
    : runtime_(std::move(runtime)),
      peer_(peer),
      silence_limit_(options.silence_limit),
      device_(runtime_->device(options.memory)),
      meeting_(std::make_unique<Meeting>(*runtime_, *pool_, name, peer, options)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

template <class T>
Result<T> ChannelCore::no_value(bool timed_out) const {
  if (timed_out)
    return Result<T>(Outcome::timed_out, path_ ? "" : fmt::format("the peer {} has not come", peer_));
  return failure_.empty() || closed_ ? Result<T>(Outcome::ended) : Result<T>(Outcome::failed, failure_);
}

Result<> ChannelCore::send(ConstBytes message, Timeout timeout, CudaStream stream) {
  control::check_limit("the message's size in bytes", message.size(), limits::kMessageBytes);
  if (message.data() == nullptr && !message.empty())
    fail(ErrorCode::invalid_argument, "the message has no address");
  device_.check_stream(stream);
  const std::uint64_t cost = cost_of(message.size());
  std::unique_lock lock(mutex_);
  const bool woken = wait(changed_, lock, timeout, [&] {
    return over() || finishing_ ||
           (path_ && queued_cost_ + cost - theirs_.taken_cost <= limits::kMessageBytes);
  });
  if (!woken || over() || finishing_) return no_value<std::monostate>(!woken);
  queued_cost_ += cost;
  ++queued_;
  const bool on_device = message.size() > max_sent_bytes_;
  lock.unlock();
  try {
    Parcel parcel = Parcel::make(message.size(), on_device ? pool_.get() : nullptr);
    if (!message.empty()) device_.copy({parcel.bytes().data(), message.data(), message.size()}, stream);
    lock.lock();
    outbox_.push_back(std::move(parcel));
  } catch (...) {
    if (!lock) lock.lock();
    queued_cost_ -= cost;
    --queued_;
    notifier_.notify();
    throw;
  }
  notifier_.notify();
  return Result<>(std::monostate());
}

Result<std::unique_ptr<Received>> ChannelCore::receive(Timeout timeout, CudaStream stream) {
  device_.check_stream(stream);
  std::unique_lock lock(mutex_);
  const bool woken = wait(changed_, lock, timeout, [&] { return !inbox_.empty() || over(); });
  if (inbox_.empty()) return no_value<std::unique_ptr<Received>>(!woken);
  Parcel& parcel = inbox_.front();
  const Bytes bytes = parcel.bytes();
  if (device_.has_streams() && !parcel.block && !bytes.empty()) {
    Parcel moved = Parcel::make(bytes.size(), pool_.get());
    device_.copy({moved.bytes().data(), bytes.data(), bytes.size()}, stream);
    parcel = std::move(moved);
  }
  ours_.taken_cost += cost_of(bytes.size());
  auto received = std::make_unique<Received>(Received{runtime_, &device_, stream, std::move(parcel)});
  inbox_.pop_front();
  notifier_.notify();
  return Result(std::move(received));
}

Result<Path> ChannelCore::path(Timeout timeout) {
  std::unique_lock lock(mutex_);
  const bool woken = wait(changed_, lock, timeout, [&] { return path_ || over(); });
  return path_ ? Result(*path_) : no_value<Path>(!woken);
}

Result<> ChannelCore::finish(Timeout timeout) {
  std::unique_lock lock(mutex_);
  finishing_ = true;
  changed_.notify_all();
  notifier_.notify();
  if (!wait(changed_, lock, timeout, [&] { return stopped_ || !path_; }))
    return no_value<std::monostate>(true);
  const bool delivered = theirs_.messages >= queued_;
  const std::string why =
      failure_.empty() ? fmt::format("{} finished before it had every message", peer_) : failure_;
  const bool was_closed = closed_;
  lock.unlock();
  close();
  if (delivered) return Result<>(std::monostate());
  return was_closed ? Result<>(Outcome::ended) : Result<>(Outcome::failed, why);
}

bool ChannelCore::was_told_to_end() {
  const std::lock_guard lock(mutex_);
  return finishing_;
}

void ChannelCore::close() {
  std::call_once(closing_, [this] {
    {
      const std::lock_guard lock(mutex_);
      closed_ = true;
    }
    thread_ = {};
    pool_->trim();
  });
}

void ChannelCore::run(const std::stop_token& stop) {
  std::string failure;
  try {
    const std::stop_callback wake(stop, [this] { notifier_.notify(); });
    pipe_ = meeting_->hold(stop, notifier_);
    if (pipe_) converse(stop);
  } catch (const std::exception& error) {
    failure = fmt::format("the channel to {} failed: {}", peer_, error.what());
  }
  pipe_.reset();
  replaced_.clear();
  meeting_.reset();
  const std::lock_guard lock(mutex_);
  failure_ = failure;
  stopped_ = true;
  changed_.notify_all();
}

void ChannelCore::take_up_pipe() {
  const std::lock_guard lock(mutex_);
  const bool on_device = pipe_->direct() && device_.has_streams();
  if (!path_) {
    path_ = pipe_->path();
    path_->why += meeting_->passed_over();
    if (on_device) max_sent_bytes_ = pipe_->max_sent_bytes();
    changed_.notify_all();
  }
  const Intake& earlier = replaced_.empty() ? intake_ : replaced_.back().first;
  intake_ = earlier.successor(pipe_->max_sent_bytes(), on_device ? pool_.get() : nullptr);
}

void ChannelCore::change_pipe(std::unique_ptr<Pipe> pipe) {
  engine::log_warning(fmt::format("the channel to {} has connected again after an outage", peer_));
  replaced_.emplace_back(std::move(intake_), std::exchange(pipe_, std::move(pipe)));
  take_up_pipe();
  resuming_ = true;
  begun_ = false;
  sent_bytes_ = 0;
  heartbeat_due_ = {};
}

int ChannelCore::read_messages() {
  int count = 0;
  for (; count < kMessagesPerPoll; ++count) {
    const std::optional<ConstBytes> message = pipe_->receive();
    if (!message) break;
    replaced_.clear();
    on_message(*message);
  }
  return count;
}

void ChannelCore::converse(const std::stop_token& stop) {
  const std::optional<unsigned> node = meeting_->node();
  if (node) engine::Topology::of_host().run_on(*node);
  const engine::NodeScope near(node);
  take_up_pipe();
  Reconnector reconnector(*meeting_, *pipe_);
  Time step_at{};
  Time hung_up_at = kNever;
  for (Time heard_at = Clock::now();;) {
    notifier_.clear();
    if (stop.stop_requested()) return;
    const int count = read_messages();
    const Time now = Clock::now();
    if (count > 0) heard_at = now;
    // A second outage can keep the peer from taking up a new pipe, which it then closes for the next call.
    hung_up_at = pipe_->hung_up() ? std::min(hung_up_at, now) : kNever;
    const bool hung_up = pipe_->hung_up() && (replaced_.empty() || now - hung_up_at > kNextCallLimit);
    if ((count == 0 || now >= step_at) && !hung_up) {
      step_at = now + kHeartbeat / 2;
      if (std::unique_ptr<Pipe> pipe = reconnector.step(pipe_->stuck(now - heard_at), now)) {
        change_pipe(std::move(pipe));
        heard_at = now;
        hung_up_at = kNever;
        continue;
      }
    }
    deliver(intake_.fetch(*pipe_));
    transmit();
    std::unique_lock lock(mutex_);
    if (end_sent_ && theirs_.messages == sent_) return;
    if (count == kMessagesPerPoll) continue;
    const Time limit = deadline_after(heard_at, silence_limit_);
    if (peer_ended_ && (hung_up || now >= limit)) return;
    if (hung_up) fail(ErrorCode::unreachable, "it went away ({})", pipe_->fault());
    if (now >= limit)
      fail(ErrorCode::unreachable, "it has been silent for {:g} s", to_seconds(silence_limit_));
    lock.unlock();
    // A socket that has failed stays readable.
    const bool failed = !pipe_->fault().empty();
    std::array watched{pollfd{notifier_.fd(), POLLIN, 0}, pollfd{failed ? -1 : pipe_->fd(), POLLIN, 0},
                       pollfd{reconnector.fd(), POLLIN, 0}};
    engine::poll_until(watched, std::min(limit, Clock::now() + (failed ? kHeartbeat / 10 : kHeartbeat)));
    if (watched.back().revents != 0) step_at = {};
  }
}

void ChannelCore::on_message(ConstBytes message) {
  const std::optional<Label> label = label_of(message);
  if (!label) fail(ErrorCode::system, "it sent a malformed message");
  if (label->kind == Kind::status || label->kind == Kind::end) return on_progress(*label);
  std::unique_lock lock(mutex_);
  const std::uint64_t taken_cost = ours_.taken_cost;
  lock.unlock();
  deliver(intake_.accept(*label, message.subspan(sizeof(Label)), taken_cost));
}

void ChannelCore::on_progress(const Label& label) {
  const std::uint64_t had = std::clamp(label.first, theirs_.messages, resuming_ ? max_sent_ : sent_);
  for (std::uint64_t count = had - theirs_.messages; count > 0 && !unconfirmed_.empty(); --count) {
    if (is_offered(unconfirmed_.front())) pipe_->expose(nullptr);
    unconfirmed_.pop_front();
  }
  if (std::exchange(resuming_, false)) {
    end_sent_ = end_sent_ && had == max_sent_;
    sent_ = had;
  }
  const std::lock_guard lock(mutex_);
  theirs_ = {had, std::min(label.second, queued_cost_)};
  if (label.kind == Kind::end && !std::exchange(peer_ended_, true)) ++ours_.messages;
  changed_.notify_all();
}

void ChannelCore::deliver(std::optional<Parcel> parcel) {
  if (!parcel) return;
  const std::lock_guard lock(mutex_);
  inbox_.push_back(std::move(*parcel));
  ++ours_.messages;
  changed_.notify_all();
}

void ChannelCore::transmit() {
  std::unique_lock lock(mutex_);
  const Time now = Clock::now();
  if ((ours_ != told_ || now >= heartbeat_due_) &&
      pipe_->send({.kind = Kind::status, .first = ours_.messages, .second = ours_.taken_cost})) {
    told_ = ours_;
    heartbeat_due_ = now + kHeartbeat;
  }
  if (resuming_) return;
  std::ranges::move(outbox_, std::back_inserter(unconfirmed_));
  outbox_.clear();
  lock.unlock();
  // Only this thread changes `theirs_`. A pipe exposes one parcel at a time, so all else waits behind an
  // offer.
  for (std::size_t next = sent_ - theirs_.messages; next < unconfirmed_.size(); ++next) {
    if (next > 0 && is_offered(unconfirmed_[next - 1])) return;
    if (!transmit_parcel(unconfirmed_[next])) return;
    max_sent_ = std::max(max_sent_, ++sent_);
    begun_ = false;
    sent_bytes_ = 0;
  }
  lock.lock();
  const bool offering = !unconfirmed_.empty() && is_offered(unconfirmed_.back());
  if (finishing_ && !end_sent_ && sent_ == queued_ && !offering) {
    end_sent_ = pipe_->send({.kind = Kind::end, .first = ours_.messages, .second = ours_.taken_cost});
    if (end_sent_) max_sent_ = ++sent_;
  }
}

// Returns whether all of it, or its offer, has gone.
bool ChannelCore::transmit_parcel(Parcel& parcel) {
  const Bytes bytes = parcel.bytes();
  if (is_offered(parcel)) {
    return pipe_->fault().empty() && pipe_->send({.kind = Kind::offer,
                                                  .key = pipe_->expose(&parcel),
                                                  .first = bytes.size(),
                                                  .second = reinterpret_cast<std::uintptr_t>(bytes.data())});
  }
  while (!begun_ || sent_bytes_ < bytes.size()) {
    const ConstBytes chunk =
        bytes.subspan(sent_bytes_, std::min(pipe_->chunk_bytes(), bytes.size() - sent_bytes_));
    if (!pipe_->send({.kind = begun_ ? Kind::more : Kind::begin, .first = bytes.size()}, chunk)) return false;
    begun_ = true;
    sent_bytes_ += chunk.size();
  }
  return true;
}

}  // namespace framecast::pipeline
