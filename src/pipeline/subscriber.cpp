#include "framecast/subscriber.hpp"

#include "engine/fail.hpp"
#include "pipeline/subscriber_core.hpp"

namespace framecast {
namespace {

using pipeline::live;

constexpr const char* kMoved = "subscriber was moved from";

pipeline::Feed& feed_of(const std::shared_ptr<pipeline::SubscriberCore>& core) {
  return live(core, "frame was already released or moved from").feed();
}

}  // namespace

Frame::Frame(std::shared_ptr<pipeline::SubscriberCore> core, std::uint32_t id, CudaStream stream)
    : core_(std::move(core)), id_(id), stream_(stream) {}

Frame& Frame::operator=(Frame&& other) noexcept {
  Frame taken(std::move(other));
  std::swap(core_, taken.core_);
  std::swap(id_, taken.id_);
  std::swap(stream_, taken.stream_);
  return *this;
}

Frame::~Frame() {
  if (core_) core_->feed().release(id_, stream_);
}

const void* Frame::data() const {
  return feed_of(core_).held(id_).payload;
}

std::size_t Frame::size() const {
  return feed_of(core_).held(id_).record->info.bytes;
}

std::uint64_t Frame::source() const {
  return feed_of(core_).source();
}

std::uint64_t Frame::epoch() const {
  return feed_of(core_).plan().epoch;
}

std::uint64_t Frame::sequence() const {
  return feed_of(core_).held(id_).record->sequence;
}

std::uint64_t Frame::index() const {
  return feed_of(core_).held(id_).record->info.index;
}

std::chrono::nanoseconds Frame::capture_time() const {
  return std::chrono::nanoseconds(feed_of(core_).held(id_).record->info.capture_ns);
}

std::span<const std::byte> Frame::control() const {
  return feed_of(core_).held(id_).record->info.control;
}

void Frame::read(std::span<std::byte> bytes) const {
  if (bytes.size() < size()) {
    engine::fail(ErrorCode::invalid_argument, "a frame of {} B does not fit in {} B", size(), bytes.size());
  }
  core_->device().copy({bytes.data(), as<std::byte>(), size()}, stream_);
}

void Frame::release(CudaStream stream) {
  pipeline::Feed& feed = feed_of(core_);
  core_->device().check_stream(stream);
  feed.release(id_, stream);
  core_.reset();
}

Subscriber::Subscriber(std::shared_ptr<pipeline::SubscriberCore> core) : core_(std::move(core)) {}

Subscriber& Subscriber::operator=(Subscriber&& other) noexcept {
  Subscriber taken(std::move(other));
  std::swap(core_, taken.core_);
  return *this;
}

Subscriber::~Subscriber() {
  if (core_) core_->close();
}

Result<Frame> Subscriber::next(Timeout timeout, CudaStream stream) {
  live(core_, kMoved).device().check_stream(stream);
  const Time started = Clock::now();
  const Result<pipeline::Feed*> feed = core_->await_feed(timeout);
  if (!feed) return Result<Frame>(feed.outcome(), feed.message());
  const Result<mcast::SlotId> slot =
      (*feed)->next(std::max(timeout, Timeout::zero()) - (Clock::now() - started));
  return slot ? Result(Frame(core_, *slot, stream)) : Result<Frame>(slot.outcome(), slot.message());
}

Result<Description> Subscriber::description(Timeout timeout) {
  const Result<pipeline::Feed*> feed = live(core_, kMoved).await_feed(timeout);
  return feed ? Result((*feed)->plan().description) : Result<Description>(feed.outcome(), feed.message());
}

std::optional<Path> Subscriber::path() const {
  return live(core_, kMoved).path();
}

SubscriberStats Subscriber::stats() const {
  const Result<pipeline::Feed*> feed = live(core_, kMoved).await_feed({});
  return feed ? (*feed)->stats() : SubscriberStats();
}

void Subscriber::close() {
  live(core_, kMoved).close();
}

}  // namespace framecast
