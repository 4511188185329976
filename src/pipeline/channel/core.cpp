#include "pipeline/channel/core.hpp"

#include "control/rules.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::pipeline {
namespace {

using engine::fail;
using Kind = Label::Kind;

constexpr int kMessagesPerTurn = 64;
constexpr Duration kHeartbeat = std::chrono::milliseconds(500);

}  // namespace

ChannelCore::ChannelCore(std::shared_ptr<Runtime> runtime, const std::string& name, const std::string& peer,
                         const ChannelOptions& options)
    : runtime_(std::move(runtime)),
      peer_(peer),
      silence_limit_(options.silence_limit),
      device_(runtime_->device(options.memory)),
      meeting_(std::make_unique<Meeting>(*runtime_, name, peer, options)),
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
  const bool on_device = message.size() > most_sent_bytes_;
  lock.unlock();
  try {
    Parcel parcel = Parcel::make(message.size(), on_device ? &device_ : nullptr);
    if (!message.empty()) device_.copy({parcel.bytes().data(), message.data(), message.size()}, stream);
    lock.lock();
    outbox_.push_back(std::move(parcel));
  } catch (...) {
    if (!lock) lock.lock();
    queued_cost_ -= cost;
    --queued_;
    bell_.ring();
    throw;
  }
  bell_.ring();
  return Result<>(std::monostate());
}

Result<std::unique_ptr<Received>> ChannelCore::receive(Timeout timeout, CudaStream stream) {
  device_.check_stream(stream);
  std::unique_lock lock(mutex_);
  const bool woken = wait(changed_, lock, timeout, [&] { return !inbox_.empty() || over(); });
  if (inbox_.empty()) return no_value<std::unique_ptr<Received>>(!woken);
  Parcel& parcel = inbox_.front();
  const Bytes bytes = parcel.bytes();
  if (device_.has_streams() && parcel.device.data() == nullptr && !bytes.empty()) {
    Parcel moved = Parcel::make(bytes.size(), &device_);
    device_.copy({moved.bytes().data(), bytes.data(), bytes.size()}, stream);
    parcel = std::move(moved);
  }
  ours_.taken_cost += cost_of(bytes.size());
  auto received = std::make_unique<Received>(Received{runtime_, &device_, stream, std::move(parcel)});
  inbox_.pop_front();
  bell_.ring();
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
  bell_.ring();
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

void ChannelCore::close() {
  std::call_once(closing_, [this] {
    {
      const std::lock_guard lock(mutex_);
      closed_ = true;
    }
    thread_ = {};
  });
}

void ChannelCore::run(const std::stop_token& stop) {
  std::string failure;
  try {
    const std::stop_callback wake(stop, [this] { bell_.ring(); });
    pipe_ = meeting_->hold(stop, bell_);
    if (pipe_) converse(stop);
  } catch (const std::exception& error) {
    failure = fmt::format("the channel to {} failed: {}", peer_, error.what());
  }
  pipe_.reset();
  meeting_.reset();
  const std::lock_guard lock(mutex_);
  failure_ = failure;
  stopped_ = true;
  changed_.notify_all();
}

void ChannelCore::converse(const std::stop_token& stop) {
  pipe_->settle();
  const std::optional<unsigned> node = meeting_->node(pipe_->path().transport);
  if (node) engine::Topology::of_host().run_on(*node);
  const engine::NodeScope near(node);
  {
    const std::lock_guard lock(mutex_);
    path_ = pipe_->path();
    path_->why += meeting_->passed_over();
    const bool on_device = pipe_->direct() && device_.has_streams();
    if (on_device) most_sent_bytes_ = pipe_->most_sent_bytes();
    intake_ = {pipe_->most_sent_bytes(), on_device ? &device_ : nullptr};
    changed_.notify_all();
  }
  meeting_.reset();
  for (Time heard_at = Clock::now();;) {
    bell_.silence();
    if (stop.stop_requested()) return;
    int count = 0;
    for (; count < kMessagesPerTurn; ++count) {
      const std::optional<ConstBytes> message = pipe_->receive();
      if (!message) break;
      on_message(*message);
    }
    if (count > 0) heard_at = Clock::now();
    const Time limit = deadline_after(heard_at, silence_limit_);
    if (Clock::now() >= limit)
      fail(ErrorCode::unreachable, "it has been silent for {:g} s", to_seconds(silence_limit_));
    deliver(intake_.fetch(*pipe_));
    transmit();
    std::unique_lock lock(mutex_);
    if (end_sent_ && theirs_.messages == sent_) return;
    if (count == kMessagesPerTurn) continue;
    if (!pipe_->fault().empty()) {
      if (peer_ended_) return;
      fail(ErrorCode::unreachable, "it went away ({})", pipe_->fault());
    }
    lock.unlock();
    std::array watched{pollfd{bell_.fd(), POLLIN, 0}, pollfd{pipe_->fd(), POLLIN, 0}};
    engine::poll_until(watched, std::min(limit, Clock::now() + kHeartbeat));
  }
}

void ChannelCore::on_message(ConstBytes message) {
  const std::optional<Label> label = label_of(message);
  if (!label) fail(ErrorCode::system, "it sent a malformed message");
  std::unique_lock lock(mutex_);
  if (label->kind == Kind::status || label->kind == Kind::end) {
    theirs_ = {std::min(label->first, sent_), std::min(label->second, queued_cost_)};
    if (label->kind == Kind::end && !std::exchange(peer_ended_, true)) ++ours_.messages;
    changed_.notify_all();
    return;
  }
  const std::uint64_t taken_cost = ours_.taken_cost;
  lock.unlock();
  deliver(intake_.accept(*label, message.subspan(sizeof(Label)), taken_cost));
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
  while (outgoing_ || !outbox_.empty()) {
    if (!outgoing_) {
      outgoing_ = std::move(outbox_.front());
      outbox_.pop_front();
    }
    lock.unlock();
    if (!transmit_parcel(*outgoing_)) return;
    outgoing_.reset();
    begun_ = false;
    sent_bytes_ = 0;
    lock.lock();
  }
  if (finishing_ && !end_sent_ && sent_ == queued_) {
    end_sent_ = pipe_->send({.kind = Kind::end, .first = ours_.messages, .second = ours_.taken_cost});
    sent_ += end_sent_ ? 1 : 0;
  }
}

// Returns whether the parcel is no longer needed. Only this thread changes `theirs_`.
bool ChannelCore::transmit_parcel(Parcel& parcel) {
  const Bytes bytes = parcel.bytes();
  if (bytes.size() > pipe_->most_sent_bytes()) {
    if (!begun_) {
      begun_ = pipe_->send({.kind = Kind::offer,
                            .key = pipe_->expose(&parcel),
                            .first = bytes.size(),
                            .second = reinterpret_cast<std::uintptr_t>(bytes.data())});
      sent_ += begun_ ? 1 : 0;
    }
    if (!begun_ || theirs_.messages < sent_) return false;
    pipe_->expose(nullptr);
    return true;
  }
  while (!begun_ || sent_bytes_ < bytes.size()) {
    const ConstBytes chunk =
        bytes.subspan(sent_bytes_, std::min(pipe_->chunk_bytes(), bytes.size() - sent_bytes_));
    if (!pipe_->send({.kind = begun_ ? Kind::more : Kind::begin, .first = bytes.size()}, chunk)) return false;
    begun_ = true;
    sent_bytes_ += chunk.size();
  }
  ++sent_;
  return true;
}

}  // namespace framecast::pipeline
