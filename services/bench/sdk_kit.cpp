#include "bench/sdk_kit.hpp"

#include <fmt/format.h>

#include "pipeline/runtime.hpp"

namespace framecast::bench {
namespace {

constexpr unsigned kKeyBits = 16;  // A frame's index is its number, and then its key.

std::string name_of(const Trial& trial, std::string_view end = "frames") {
  return fmt::format("bench/{:016x}/{}", trial.id, end);
}

class StreamSource final : public Source {
 public:
  StreamSource(const Client& client, const Trial& trial, Payloads& payloads)
      : trial_(trial), stream_(payloads.stream()), parcels_(trial.batch), options_(trial.batch) {
    for (std::size_t source = 0; source < trial.publishers; ++source) {
      Publisher& publisher =
          publishers_.emplace_back(client.publisher(name_of(trial), {.frame_bytes = trial.largest(),
                                                                     .memory = payloads.memory(),
                                                                     .slots = trial.slots,
                                                                     .transport = trial.transport,
                                                                     .source = source,
                                                                     .stall_limit = kPatience,
                                                                     .busy_poll = trial.busy_poll,
                                                                     .threads = trial.threads}));
      std::ignore = *publisher.acquire(slots_, trial.slots, kPatience, stream_);
      for (const Slot& slot : slots_)
        payloads.write({slot.as<std::byte>(), trial.largest(), 0, key_of(slot)});
      payloads.failures();
      slots_.clear();
    }
  }

  void meet() override {
    for (Publisher& publisher : publishers_) std::ignore = *publisher.wait_for(trial_.subscribers, kPatience);
  }

  std::span<Parcel> acquire(std::size_t most) override {
    if (++turn_ == publishers_.size()) turn_ = 0;
    slots_.clear();
    std::ignore = *publishers_[turn_].acquire(slots_, most, kPatience, stream_);
    for (std::size_t i = 0; i < slots_.size(); ++i)
      parcels_[i] = {.data = slots_[i].as<std::byte>(), .key = key_of(slots_[i])};
    return std::span(parcels_).first(slots_.size());
  }

  void send(std::span<const Parcel> parcels) override {
    for (std::size_t i = 0; i < parcels.size(); ++i) {
      options_[i].bytes = parcels[i].bytes;
      options_[i].index = parcels[i].number << kKeyBits | parcels[i].key;
    }
    publishers_[turn_].publish(slots_, stream_, std::span(options_).first(parcels.size()));
  }

 private:
  static std::uint32_t key_of(const Slot& slot) { return slot.index() % Parcel::kKeys; }

  const Trial& trial_;
  CudaStream stream_;
  std::vector<Publisher> publishers_;
  std::vector<Slot> slots_;
  std::vector<Parcel> parcels_;
  std::vector<FrameOptions> options_;
  std::size_t turn_ = 0;
};

class StreamSink final : public Sink {
 public:
  StreamSink(const Client& client, const Trial& trial, Payloads& payloads)
      : stream_(payloads.stream()),
        subscriber_(client.subscriber(name_of(trial), {.memory = payloads.memory(),
                                                       .slots = trial.slots,
                                                       .transport = trial.transport,
                                                       .silence_limit = kPatience,
                                                       .publishers = trial.publishers,
                                                       .busy_poll = trial.busy_poll,
                                                       .restart_limit = {},
                                                       .threads = trial.threads,
                                                       .forward = trial.forward})),
        parcels_(trial.batch) {}

  [[nodiscard]] std::string route() const override {
    const std::optional<Path> path = subscriber_.path();
    return path ? pipeline::describe_way(*path) + (path->staged ? ", staged" : "") +
                      (path->sealed ? ", sealed" : "") +
                      (path->stripes > 1 ? fmt::format(", in {} stripes", path->stripes) : "")
                : "";
  }

  std::span<const Parcel> receive(std::size_t most) override {
    std::ignore = *subscriber_.next(frames_, most, kPatience, stream_);
    for (std::size_t i = 0; i < frames_.size(); ++i) {
      const std::uint64_t index = frames_[i].index();
      parcels_[i] = {const_cast<std::byte*>(frames_[i].as<std::byte>()), frames_[i].size(), index >> kKeyBits,
                     static_cast<std::uint32_t>(index % (1U << kKeyBits))};
    }
    return std::span(parcels_).first(frames_.size());
  }

  void release() override {
    Frame::done(frames_, stream_);
    frames_.clear();
  }

 private:
  CudaStream stream_;
  Subscriber subscriber_;
  std::vector<Frame> frames_;
  std::vector<Parcel> parcels_;
};

Channel open_channel(const Client& client, const Trial& trial, Memory memory, const char* name,
                     const char* peer) {
  const Transport transport = trial.transport == Transport::rdma || trial.transport == Transport::tcp
                                  ? trial.transport
                                  : Transport::automatic;
  return client.channel(name_of(trial, name), name_of(trial, peer),
                        {.memory = memory, .transport = transport});
}

Parcel parcel_of(const Channel::Message& message, const Trial& trial, std::uint64_t number) {
  return {const_cast<std::byte*>(message.as<std::byte>()), message.size(), number,
          Pool::key_of(trial, number)};
}

class Pinger final : public Source {
 public:
  Pinger(const Client& client, const Trial& trial, Payloads& payloads)
      : trial_(trial),
        payloads_(payloads),
        channel_(open_channel(client, trial, payloads.memory(), "ping", "pong")),
        memory_(pipeline::Runtime::of(client)->device(payloads.memory()).allocate(Pool::bytes_for(trial))),
        pool_(trial, payloads, memory_.data()) {}

  std::span<Parcel> acquire(std::size_t /*most*/) override { return pool_.take(1); }

  void send(std::span<const Parcel> parcels) override {
    std::ignore = *channel_.send(parcels[0].data, parcels[0].bytes, kPatience, payloads_.stream());
    echo_ = *channel_.receive(kPatience);
  }

  void flush() override {
    if (echo_) payloads_.check(parcel_of(*echo_, trial_, pool_.taken() - 1));
  }

 private:
  const Trial& trial_;
  Payloads& payloads_;
  Channel channel_;
  engine::Buffer memory_;
  Pool pool_;
  std::optional<Channel::Message> echo_;
};

class Ponger final : public Sink {
 public:
  Ponger(const Client& client, const Trial& trial, Payloads& payloads)
      : trial_(trial),
        channel_(open_channel(client, trial, payloads.memory(), "pong", "ping")),
        route_(pipeline::describe_way(*channel_.path(kPatience))) {}

  [[nodiscard]] std::string route() const override { return route_; }

  // The echo goes first, so that a check is not on the clock.
  std::span<const Parcel> receive(std::size_t /*most*/) override {
    const Channel::Message& message = message_.emplace(*channel_.receive(kPatience));
    std::ignore = *channel_.send(message.data(), message.size(), kPatience);
    parcel_ = parcel_of(message, trial_, count_++);
    return {&parcel_, 1};
  }

 private:
  const Trial& trial_;
  Channel channel_;
  std::string route_;
  std::optional<Channel::Message> message_;
  Parcel parcel_;
  std::uint64_t count_ = 0;
};

}  // namespace

std::unique_ptr<Source> SdkKit::source(const Trial& trial, Payloads& payloads) {
  if (trial.test == Test::pingpong) return std::make_unique<Pinger>(client(), trial, payloads);
  return std::make_unique<StreamSource>(client(), trial, payloads);
}

std::unique_ptr<Sink> SdkKit::sink(const Trial& trial, Payloads& payloads, std::size_t /*place*/) {
  if (trial.test == Test::pingpong) return std::make_unique<Ponger>(client(), trial, payloads);
  return std::make_unique<StreamSink>(client(), trial, payloads);
}

}  // namespace framecast::bench
