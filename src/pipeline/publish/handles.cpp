#include "framecast/publisher.hpp"

#include "engine/fail.hpp"
#include "pipeline/handles.hpp"
#include "pipeline/publish/core.hpp"
#include "pipeline/subscribe/connection.hpp"

namespace framecast {
namespace {

using pipeline::Handles;
using pipeline::live;

constexpr const char* kSpentSlot = "slot was already published or moved from";
constexpr const char* kMoved = "publisher was moved from";

void check_fits(std::size_t bytes, std::size_t capacity) {
  if (bytes > capacity)
    engine::fail(ErrorCode::invalid_argument, "a frame of {} B is too large for a slot of {} B", bytes,
                 capacity);
}

}  // namespace

Slot::Slot(std::shared_ptr<pipeline::PublisherCore> core, std::uint32_t id, CudaStream stream)
    : core_(std::move(core)), id_(id), data_(core_->payload(id)), stream_(stream) {}

Slot& Slot::operator=(Slot&& other) noexcept {
  Slot taken(std::move(other));
  std::swap(core_, taken.core_);
  std::swap(id_, taken.id_);
  std::swap(data_, taken.data_);
  std::swap(stream_, taken.stream_);
  return *this;
}

Slot::~Slot() {
  engine::abandon_if_inherited(core_);
  if (core_) core_->give_back(id_, stream_);
}

void* Slot::data() const {
  if (core_) live(core_, kSpentSlot);
  return core_ ? data_ : nullptr;
}

std::size_t Slot::capacity() const {
  return core_ ? core_->description().frame_bytes : 0;
}

std::size_t Slot::index() const {
  live(core_, kSpentSlot);
  return id_;
}

void Slot::write(std::span<const std::byte> bytes) {
  write(bytes, live(core_, kSpentSlot).memory(), stream_);
}

void Slot::write(std::span<const std::byte> bytes, Memory from, CudaStream stream) {
  const pipeline::PublisherCore& core = live(core_, kSpentSlot);
  check_fits(bytes.size(), capacity());
  engine::Device& source = core.runtime().device(from);
  source.check_stream(stream);
  const engine::Move move{as<std::byte>(), bytes.data(), bytes.size()};
  if (source.cpu_accessible() && &source != &core.device()) {
    source.copy({}, stream);
    core.device().copy(move, stream_);
  } else {
    engine::StreamOrder order(source, stream);
    core_->await_readers(id_, order);
    source.copy(move, stream);
  }
}

void Slot::queue_write(std::span<const std::byte> bytes, CudaStream stream) {
  engine::Device& device = live(core_, kSpentSlot).device();
  check_fits(bytes.size(), capacity());
  wait_on(stream);
  device.queue_copy({as<std::byte>(), bytes.data(), bytes.size()}, stream);
}

void Slot::wait_on(CudaStream stream) {
  pipeline::PublisherCore& core = live(core_, kSpentSlot);
  if (stream == stream_) return;
  core.device().check_stream(stream);
  engine::StreamOrder order(core.device(), stream);
  core.await_readers(id_, order);
}

void Slot::release(CudaStream stream) {
  live(core_, kSpentSlot).device().check_stream(stream);
  stream_ = stream;
  const Slot released(std::move(*this));
}

Publisher::Publisher(std::shared_ptr<pipeline::PublisherCore> core) : core_(std::move(core)) {}

Publisher& Publisher::operator=(Publisher&& other) noexcept {
  Publisher taken(std::move(other));
  std::swap(core_, taken.core_);
  return *this;
}

Publisher::~Publisher() {
  engine::abandon_if_inherited(core_);
  if (!core_) return;
  const bool asked = core_->was_told_to_end();  // The program has then had the outcome.
  const Result<> end =
      core_->finish({core_->unwinding() ? "an exception ended the publisher" : ""}, kForever);
  if (end.outcome() == Outcome::failed && !asked) pipeline::warn_at_close(end.message());
  core_->close();
}

const std::shared_ptr<pipeline::PublisherCore>& Handles::core_of(const Publisher& publisher) {
  live(publisher.core_, kMoved);
  return publisher.core_;
}

Result<Slot> Handles::acquire(Publisher& publisher, Timeout timeout, engine::StreamOrder& order) {
  const std::shared_ptr<PublisherCore>& core = core_of(publisher);
  core->device().check_stream(order.stream());
  core->refuse_if_resident();
  std::optional<Slot> slot;
  const Result<> got =
      core->acquire(1, timeout, [&](std::uint32_t id) { slot = Slot(core, id, order.stream()); });
  if (!slot) return got.retyped<Slot>();
  core->await_readers(slot->id_, order);
  return Result(std::move(*slot));
}

Result<Slot> Publisher::acquire(Timeout timeout, CudaStream stream) {
  engine::StreamOrder order(live(core_, kMoved).device(), stream);
  return Handles::acquire(*this, timeout, order);
}

Result<> Publisher::acquire(std::vector<Slot>& slots, std::size_t most, Timeout timeout, CudaStream stream) {
  if (most == 0) engine::fail(ErrorCode::invalid_argument, "a batch needs room for at least one slot");
  slots.reserve(slots.size() + std::min<std::size_t>(most, live(core_, kMoved).slots()));
  core_->device().check_stream(stream);
  core_->refuse_if_resident();
  const std::size_t before = slots.size();
  Result<> got =
      core_->acquire(most, timeout, [&](std::uint32_t id) { slots.push_back(Slot(core_, id, stream)); });
  engine::StreamOrder order(core_->device(), stream);
  for (const Slot& slot : std::span(slots).subspan(before)) core_->await_readers(slot.id_, order);
  return got;
}

std::uint64_t Publisher::publish(std::span<Slot> slots, CudaStream stream,
                                 std::span<const FrameOptions> options) {
  if (slots.empty() || (!options.empty() && options.size() != slots.size())) {
    engine::fail(ErrorCode::invalid_argument, "a batch of {} slots, with options for {}, cannot be published",
                 slots.size(), options.size());
  }
  for (const Slot& slot : slots) {
    if (&live(slot.core_, kSpentSlot) != &live(core_, kMoved)) {
      engine::fail(ErrorCode::invalid_argument, "this slot belongs to another publisher");
    }
  }
  if (stream != slots.front().stream_) core_->device().check_stream(stream);
  core_->refuse_if_resident();
  if (pipeline::Origin::matters()) {
    const Time since = core_->last_published(Clock::now());
    for (const Slot& slot : slots) core_->origin(slot.id_).assign_all_since(since);
  }
  engine::StreamOrder order(core_->device(), stream);
  const std::uint64_t sequence =
      core_->publish(slots.size(), [&](std::size_t place) { return slots[place].id_; }, order, options);
  for (Slot& slot : slots) slot.core_.reset();
  return sequence;
}

std::uint64_t Publisher::publish(std::span<Slot> slots, std::span<const FrameOptions> options) {
  return publish(slots, slots.empty() ? nullptr : slots.front().stream_, options);
}

std::uint64_t Publisher::publish(Slot&& slot, CudaStream stream, const FrameOptions& options) {
  return publish({&slot, 1}, stream, {&options, 1});
}

std::uint64_t Publisher::publish(Slot&& slot, const FrameOptions& options) {
  CudaStream stream = slot.stream_;
  return publish(std::move(slot), stream, options);
}

std::uint64_t Publisher::publish(Slot&& slot, Frame&& input, CudaStream stream, const FrameOptions& options) {
  engine::StreamOrder order(live(core_, kMoved).device(), stream);
  return Handles::publish(*this, slot, &input, true, order, options);
}

std::uint64_t Publisher::publish(Slot&& slot, const Frame& input, CudaStream stream,
                                 const FrameOptions& options) {
  engine::StreamOrder order(live(core_, kMoved).device(), stream);
  return Handles::publish(*this, slot, &const_cast<Frame&>(input), false, order, options);
}

std::uint64_t Handles::publish(Publisher& publisher, Slot& slot, Frame* input, bool done,
                               engine::StreamOrder& order, const FrameOptions& options) {
  PublisherCore& core = *core_of(publisher);
  if (&live(slot.core_, kSpentSlot) != &core)
    engine::fail(ErrorCode::invalid_argument, "this slot belongs to another publisher");
  if (order.stream() != slot.stream_) core.device().check_stream(order.stream());
  core.refuse_if_resident();
  Connection* from = input != nullptr ? &live(input->connection_, "frame was already released") : nullptr;
  if (Origin::matters()) {
    core.last_published(Clock::now());
    from != nullptr ? from->assign_origin(input->id_, core.origin(slot.id_)) : core.origin(slot.id_).clear();
  }
  // A worker's verdict, or a required subscriber's release, must not come before its result is published.
  const bool together = done && from != nullptr && from->releases_plainly() && from->device().has_streams() &&
                        core.device().has_streams() && from->memory().device == core.memory().device;
  if (together) from->prepare_release(input->id_, order);
  const auto release = [&, before = order.flushes()] {
    if (together && order.flushes() != before)
      std::exchange(input->connection_, nullptr)->commit_release(input->id_);
  };
  std::uint64_t sequence = 0;
  try {
    sequence = core.publish(1, [&](std::size_t) { return slot.id_; }, order, {&options, 1});
  } catch (const Error&) {
    release();
    throw;
  }
  release();
  slot.core_.reset();
  if (done && !together && from != nullptr)
    Frame::done({input, 1}, from->device().has_streams() && core.device().has_streams() ? order.stream()
                                                                                        : input->stream_);
  return sequence;
}

Result<> Publisher::wait_for(std::size_t subscribers, Timeout timeout) {
  return live(core_, kMoved).wait_for_subscribers(subscribers, timeout);
}

Result<> Publisher::wait_for(const std::vector<std::string>& names, Timeout timeout) {
  return live(core_, kMoved).wait_for(names, timeout);
}

void Publisher::mark(const Marker& marker, std::optional<std::uint64_t> source) {
  live(core_, kMoved).mark(marker, source);
}

void Publisher::declare_dropped(std::uint64_t count, std::optional<std::uint64_t> source) {
  live(core_, kMoved).refuse_if_resident();
  core_->declare_dropped(count, source);
}

void Publisher::pass_on(const Event& event) {
  if (event.missed.count > 0 && event.missed.lost()) live(core_, kMoved).refuse_if_resident();
  live(core_, kMoved).pass_on(event);
}

Result<> Publisher::flush(Timeout timeout) {
  return live(core_, kMoved).flush(timeout);
}

Result<> Publisher::finish(Timeout timeout) {
  return live(core_, kMoved).finish({}, timeout);
}

Result<> Publisher::fail(const std::string& reason, Timeout timeout) {
  return live(core_, kMoved).finish({reason.empty() ? "no reason given" : reason}, timeout);
}

void Publisher::abort() {
  live(core_, kMoved).close();
}

const Description& Publisher::description() const {
  return live(core_, kMoved).description();
}

std::uint64_t Publisher::epoch() const {
  return live(core_, kMoved).epoch();
}

const std::vector<Path>& Publisher::paths() const {
  return live(core_, kMoved).paths();
}

std::vector<GroupAccount> Publisher::groups() const {
  return live(core_, kMoved).groups();
}

Memory Publisher::memory() const {
  return live(core_, kMoved).memory();
}

PublisherStats Publisher::stats() const {
  return live(core_, kMoved).stats();
}

}  // namespace framecast
