#include "pipeline/handles.hpp"
#include "engine/fail.hpp"
#include "pipeline/subscribe/subscriber_core.hpp"

namespace framecast {
namespace {

using pipeline::Delivered;
using pipeline::Handles;
using pipeline::live;

constexpr const char* kMovedSubscriber = "subscriber was moved from";
constexpr const char* kSpent = "frame was already released or moved from";

}  // namespace

Frame::Frame(std::shared_ptr<pipeline::Connection> connection, std::uint32_t id, CudaStream stream)
    : connection_(std::move(connection)), id_(id), data_(connection_->held(id).payload), stream_(stream) {}

Frame& Frame::operator=(Frame&& other) noexcept {
  Frame taken(std::move(other));
  std::swap(connection_, taken.connection_);
  std::swap(id_, taken.id_);
  std::swap(data_, taken.data_);
  std::swap(stream_, taken.stream_);
  return *this;
}

Frame::~Frame() {
  engine::abandon_if_inherited(connection_);
  if (connection_ && std::uncaught_exceptions() > 0) connection_->reject(id_);
  if (connection_) connection_->release(1, [this](std::size_t) { return id_; }, stream_, false);
}

const void* Frame::data() const {
  live(connection_, kSpent);
  return data_;
}

void* Frame::writable_data() const {
  if (!live(connection_, kSpent).writable())
    engine::fail(ErrorCode::invalid_argument, "this frame is read-only; copy it, or subscribe as writable");
  return const_cast<void*>(data_);
}

void Frame::wait_on(CudaStream stream) const {
  const pipeline::Connection& connection = live(connection_, kSpent);
  if (stream == stream_) return;
  connection.device().check_stream(stream);
  engine::StreamOrder(connection.device(), stream).wait(connection.held(id_).wait);
}

Result<> Frame::wait(Timeout timeout) const {
  return live(connection_, kSpent).await_confirmation(id_, timeout);
}

std::size_t Frame::size() const {
  return live(connection_, kSpent).held(id_).info->bytes;
}

std::uint64_t Frame::source() const {
  return live(connection_, kSpent).held(id_).info->source;
}

const std::string& Frame::stream_name() const {
  return live(connection_, kSpent).stream();
}

std::uint64_t Frame::epoch() const {
  return live(connection_, kSpent).epoch();
}

std::uint64_t Frame::sequence() const {
  return live(connection_, kSpent).held(id_).info->sequence;
}

std::uint64_t Frame::index() const {
  return live(connection_, kSpent).held(id_).info->index;
}

std::chrono::nanoseconds Frame::capture_time() const {
  return std::chrono::nanoseconds(live(connection_, kSpent).held(id_).info->capture_ns);
}

std::span<const std::byte> Frame::control() const {
  return live(connection_, kSpent).held(id_).info->control;
}

unsigned Frame::attempt() const {
  return live(connection_, kSpent).attempt(id_);
}

bool Frame::required() const {
  return live(connection_, kSpent).required();
}

const Description& Frame::description() const {
  return live(connection_, kSpent).description();
}

bool Frame::copied() const {
  return live(connection_, kSpent).held(id_).copied;
}

void Frame::read(std::span<std::byte> bytes) const {
  pipeline::check_fits("a frame", size(), bytes.size());
  wait(kForever).check();
  connection_->device().copy({bytes.data(), as<std::byte>(), size()}, stream_);
}

void Frame::release(CudaStream stream) {
  live(connection_, kSpent).device().check_stream(stream);
  stream_ = stream;
  const Frame released(std::move(*this));
}

void Frame::release_tentatively(CudaStream stream) {
  live(connection_, kSpent).doubt(id_);
  release(stream);
}

void Frame::judge(bool done, CudaStream stream) {
  live(connection_, kSpent).device().check_stream(stream);
  if (!done) connection_->reject(id_);
  connection_->judge(id_, stream, done);
}

void Frame::done() {
  done({this, 1}, stream_);
}

void Frame::done(std::span<Frame> frames, CudaStream stream) {
  const pipeline::Connection* checked = nullptr;
  for (const Frame& frame : frames) {
    const pipeline::Connection& connection = live(frame.connection_, kSpent);
    if (std::exchange(checked, &connection) != &connection) connection.device().check_stream(stream);
  }
  while (!frames.empty()) {
    const std::shared_ptr<pipeline::Connection> connection = std::move(frames.front().connection_);
    std::size_t run = 1;
    for (; run < frames.size() && frames[run].connection_ == connection; ++run)
      frames[run].connection_.reset();
    connection->release(run, [&](std::size_t place) { return frames[place].id_; }, stream, true);
    frames = frames.subspan(run);
  }
}

void Handles::done(Frame& frame, engine::StreamOrder& order) {
  live(frame.connection_, kSpent).prepare_release(frame.id_, order);
  order.flush();
  std::exchange(frame.connection_, nullptr)->commit_release(frame.id_);
}

Subscriber::Subscriber(std::shared_ptr<pipeline::SubscriberCore> core) : core_(std::move(core)) {}

Subscriber& Subscriber::operator=(Subscriber&& other) noexcept {
  Subscriber taken(std::move(other));
  std::swap(core_, taken.core_);
  return *this;
}

Subscriber::~Subscriber() {
  engine::abandon_if_inherited(core_);
  if (core_) core_->close(std::uncaught_exceptions() > 0);
}

Result<Frame> Subscriber::next(Timeout timeout, CudaStream stream) {
  live(core_, kMovedSubscriber).device().check_stream(stream);
  Delivered got;
  const Result<> result = core_->receive(1, false, timeout, [&](Delivered&& item) { got = std::move(item); });
  if (!result) return result.retyped<Frame>();
  Frame frame(std::move(got.connection), got.id, stream);
  engine::StreamOrder(core_->device(), stream).wait(frame.connection_->held(got.id).wait);
  return Result(std::move(frame));
}

Result<> Subscriber::next(std::vector<Frame>& frames, std::size_t most, Timeout timeout, CudaStream stream) {
  if (most == 0) engine::fail(ErrorCode::invalid_argument, "a batch needs room for at least one frame");
  live(core_, kMovedSubscriber).device().check_stream(stream);
  most = std::min(most, limits::kSlots);
  frames.reserve(frames.size() + most);
  const std::size_t before = frames.size();
  Result<> got = core_->receive(most, false, timeout, [&](Delivered&& item) {
    frames.push_back(Frame(std::move(item.connection), item.id, stream));
  });
  engine::StreamOrder order(core_->device(), stream);
  for (const Frame& frame : std::span(frames).subspan(before))
    order.wait(frame.connection_->held(frame.id_).wait);
  return got;
}

const std::shared_ptr<pipeline::SubscriberCore>& Handles::core_of(const Subscriber& subscriber) {
  live(subscriber.core_, kMovedSubscriber);
  return subscriber.core_;
}

Result<Item> Handles::receive(Subscriber& subscriber, Timeout timeout, engine::StreamOrder& order) {
  SubscriberCore& core = *core_of(subscriber);
  core.device().check_stream(order.stream());
  Delivered got;
  const Result<> result = core.receive(1, true, timeout, [&](Delivered&& item) { got = std::move(item); });
  if (!result) return result.retyped<Item>();
  if (got.event) return Result<Item>(std::move(*got.event));
  Frame frame(std::move(got.connection), got.id, order.stream());
  order.wait(frame.connection_->held(got.id).wait);
  return Result<Item>(std::move(frame));
}

Result<Item> Subscriber::receive(Timeout timeout, CudaStream stream) {
  engine::StreamOrder order(live(core_, kMovedSubscriber).device(), stream);
  return Handles::receive(*this, timeout, order);
}

int Subscriber::fd() const {
  return live(core_, kMovedSubscriber).fd();
}

Result<Description> Subscriber::description(Timeout timeout) const {
  return live(core_, kMovedSubscriber).description(timeout);
}

std::optional<Path> Subscriber::path() const {
  return live(core_, kMovedSubscriber).path();
}

SubscriberStats Subscriber::stats() const {
  return live(core_, kMovedSubscriber).stats();
}

std::vector<Account> Subscriber::accounts() const {
  return live(core_, kMovedSubscriber).accounts();
}

std::string Subscriber::loss() const {
  return live(core_, kMovedSubscriber).loss();
}
Delivery Subscriber::delivery() const {
  return live(core_, kMovedSubscriber).delivery();
}

Memory Subscriber::memory() const {
  return live(core_, kMovedSubscriber).memory();
}

void Subscriber::abort() {
  live(core_, kMovedSubscriber).close(true);
}

void Subscriber::close() {
  live(core_, kMovedSubscriber).close(false);
}

}  // namespace framecast
