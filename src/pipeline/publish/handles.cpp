#include "framecast/publisher.hpp"

#include "engine/fail.hpp"
#include "pipeline/publish/core.hpp"

namespace framecast {
namespace {

using pipeline::live;

constexpr const char* kSpentSlot = "slot was already published or moved from";
constexpr const char* kMoved = "publisher was moved from";

}  // namespace

Slot::Slot(std::shared_ptr<pipeline::PublisherCore> core, std::uint32_t id, CudaStream stream)
    : core_(std::move(core)), id_(id), stream_(stream) {}

Slot& Slot::operator=(Slot&& other) noexcept {
  Slot taken(std::move(other));
  std::swap(core_, taken.core_);
  std::swap(id_, taken.id_);
  std::swap(stream_, taken.stream_);
  return *this;
}

Slot::~Slot() {
  engine::abandon_if_inherited(core_);
  if (core_) core_->give_back(id_, stream_);
}

void* Slot::data() const {
  return core_ ? live(core_, kSpentSlot).payload(id_) : nullptr;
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
  if (bytes.size() > capacity()) {
    engine::fail(ErrorCode::invalid_argument, "a frame of {} B is too large for a slot of {} B", bytes.size(),
                 capacity());
  }
  engine::Device& source = core.runtime().device(from);
  source.check_stream(stream);
  const engine::Move move{core.payload(id_), bytes.data(), bytes.size()};
  if (source.cpu_accessible() && &source != &core.device()) {
    source.copy({}, stream);
    core.device().copy(move, stream_);
  } else {
    source.copy(move, stream);
  }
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
  std::ignore = core_->finish({core_->unwinding() ? "an exception ended the publisher" : ""}, kForever);
  core_->close();
}

Result<Slot> Publisher::acquire(Timeout timeout, CudaStream stream) {
  std::optional<Slot> slot;
  const Result<> got = live(core_, kMoved).acquire(1, timeout, stream, [&](std::uint32_t id) {
    slot = Slot(core_, id, stream);
  });
  return slot ? Result(std::move(*slot)) : got.retyped<Slot>();
}

Result<> Publisher::acquire(std::vector<Slot>& slots, std::size_t most, Timeout timeout, CudaStream stream) {
  if (most == 0) engine::fail(ErrorCode::invalid_argument, "a batch needs room for at least one slot");
  slots.reserve(slots.size() + std::min<std::size_t>(most, live(core_, kMoved).slots()));
  return core_->acquire(most, timeout, stream,
                        [&](std::uint32_t id) { slots.push_back(Slot(core_, id, stream)); });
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
  const std::uint64_t sequence =
      core_->publish(slots.size(), [&](std::size_t place) { return slots[place].id_; }, stream, options);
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
  live(core_, kMoved).declare_dropped(count, source);
}

void Publisher::pass_on(const Event& event) {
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
