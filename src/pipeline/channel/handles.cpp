#include "engine/log.hpp"
#include "pipeline/channel/core.hpp"

namespace framecast {
namespace {

constexpr Timeout kLastWait = std::chrono::seconds(10);
constexpr const char* kMovedEnd = "channel or message was moved from";

}  // namespace

Channel::Message::Message(std::unique_ptr<pipeline::Received> received) : received_(std::move(received)) {}

Channel::Message::Message(Message&& other) noexcept = default;

Channel::Message& Channel::Message::operator=(Message&& other) noexcept {
  Message taken(std::move(other));
  std::swap(received_, taken.received_);
  return *this;
}

Channel::Message::~Message() {
  engine::abandon_if_inherited(received_);
  try {
    if (received_)
      received_->device->record(*received_->device->fences(1), 0,
                                received_->stream);  // A fence waits as it goes.
  } catch (const std::exception& error) {
    engine::log_warning(error.what());
  }
}

const void* Channel::Message::data() const {
  return pipeline::live(received_, kMovedEnd).parcel.bytes().data();
}

std::size_t Channel::Message::size() const {
  return pipeline::live(received_, kMovedEnd).parcel.bytes().size();
}

void Channel::Message::read(std::span<std::byte> bytes) const {
  pipeline::check_fits("a message", size(), bytes.size());
  received_->device->copy({bytes.data(), as<std::byte>(), size()}, received_->stream);
}

void Channel::Message::release(CudaStream stream) {
  pipeline::live(received_, kMovedEnd).device->check_stream(stream);
  received_->stream = stream;
  const Message released(std::move(*this));
}

Channel Client::channel(const std::string& name, const std::string& peer,
                        const ChannelOptions& options) const {
  return Channel(std::make_unique<pipeline::ChannelCore>(pipeline::Runtime::of(*this), name, peer, options));
}

Channel::Channel(std::unique_ptr<pipeline::ChannelCore> core) : core_(std::move(core)) {}

Channel::Channel(Channel&& other) noexcept = default;

Channel& Channel::operator=(Channel&& other) noexcept {
  Channel taken(std::move(other));
  std::swap(core_, taken.core_);
  return *this;
}

Channel::~Channel() {
  engine::abandon_if_inherited(core_);
  if (!core_) return;
  const bool asked = core_->was_told_to_end();  // The program has then had the outcome.
  const Result<> end = core_->finish(kLastWait);
  if (!end && end.outcome() != Outcome::ended && !asked)
    pipeline::warn_at_close(end.message().empty() ? "a channel closed before its peer had every message"
                                                  : end.message());
}

Result<> Channel::send(const void* data, std::size_t bytes, Timeout timeout, CudaStream stream) {
  return pipeline::live(core_, kMovedEnd).send({static_cast<const std::byte*>(data), bytes}, timeout, stream);
}

Result<Channel::Message> Channel::receive(Timeout timeout, CudaStream stream) {
  Result<std::unique_ptr<pipeline::Received>> got = pipeline::live(core_, kMovedEnd).receive(timeout, stream);
  return got ? Result(Message(std::move(*got))) : got.retyped<Message>();
}

Result<Path> Channel::path(Timeout timeout) const {
  return pipeline::live(core_, kMovedEnd).path(timeout);
}

Result<> Channel::finish(Timeout timeout) {
  return pipeline::live(core_, kMovedEnd).finish(timeout);
}

void Channel::abort() {
  pipeline::live(core_, kMovedEnd).close();
}

}  // namespace framecast
