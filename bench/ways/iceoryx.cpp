// iceoryx, with loaned chunks and polling, as its own iceperf has it. Neither end discards. It needs
// iox-roudi.
#include <unistd.h>

#include <cstring>

extern "C" {
#include <iceoryx_binding_c/log.h>
#include <iceoryx_binding_c/publisher.h>
#include <iceoryx_binding_c/runtime.h>
#include <iceoryx_binding_c/subscriber.h>
}

#include "ways.hpp"

namespace framecast::bench {
namespace {

/// Goes before the payload.
struct Label {
  std::uint64_t number;
  std::uint64_t key;
};
constexpr std::size_t kLabelBytes = sizeof(Label);

std::string register_with_roudi(const Trial& trial) {
  iox_set_loglevel(Iceoryx_LogLevel_Error);
  iox_runtime_init(fmt::format("framecast-bench-{}", getpid()).c_str());
  return std::to_string(trial.id);
}

class IceoryxSource final : public Source {
 public:
  explicit IceoryxSource(const Ends& ends) : trial_(ends.trial) {
    iox_pub_options_t options{};
    iox_pub_options_init(&options);
    options.subscriberTooSlowPolicy = ConsumerTooSlowPolicy_WAIT_FOR_CONSUMER;
    publisher_ = iox_pub_init(&storage_, "bench", register_with_roudi(trial_).c_str(), "frames", &options);
  }
  ~IceoryxSource() override { iox_pub_deinit(publisher_); }

  // A chunk holds whatever it last did, and is written only when the trial asks.
  std::span<Parcel> acquire(std::size_t /*most*/) override {
    const auto bytes = static_cast<std::uint32_t>(kLabelBytes + trial_.size_of(count_++));
    if (iox_pub_loan_chunk(publisher_, &chunk_, bytes) != AllocationResult_SUCCESS)
      engine::fail(ErrorCode::exhausted, "iceoryx has no chunk of {} B", bytes);
    parcel_ = {.data = static_cast<std::byte*>(chunk_) + kLabelBytes};
    return {&parcel_, 1};
  }

  void send(std::span<const Parcel> parcels) override {
    new (chunk_) Label{parcels[0].number, parcels[0].key};
    iox_pub_publish_chunk(publisher_, chunk_);
  }

 private:
  const Trial& trial_;
  iox_pub_storage_t storage_{};
  iox_pub_t publisher_;
  void* chunk_ = nullptr;
  Parcel parcel_;
  std::uint64_t count_ = 0;
};

class IceoryxSink final : public Sink {
 public:
  explicit IceoryxSink(const Ends& ends) : trial_(ends.trial) {
    iox_sub_options_t options{};
    iox_sub_options_init(&options);
    options.queueCapacity = std::min<std::size_t>(trial_.slots, 256);
    options.queueFullPolicy = QueueFullPolicy_BLOCK_PRODUCER;
    subscriber_ = iox_sub_init(&storage_, "bench", register_with_roudi(trial_).c_str(), "frames", &options);
    spin_until([&] { return iox_sub_get_subscription_state(subscriber_) == SubscribeState_SUBSCRIBED; });
  }
  ~IceoryxSink() override { iox_sub_deinit(subscriber_); }

  std::span<const Parcel> receive(std::size_t /*most*/) override {
    spin_until<128>([&] { return iox_sub_take_chunk(subscriber_, &chunk_) == ChunkReceiveResult_SUCCESS; });
    const auto* label = static_cast<const Label*>(chunk_);
    parcel_ = {const_cast<std::byte*>(static_cast<const std::byte*>(chunk_)) + kLabelBytes,
               trial_.size_of(label->number), label->number, static_cast<std::uint32_t>(label->key)};
    return {&parcel_, 1};
  }

  void release() override { iox_sub_release_chunk(subscriber_, chunk_); }

 private:
  const Trial& trial_;
  iox_sub_storage_t storage_{};
  iox_sub_t subscriber_;
  const void* chunk_ = nullptr;
  Parcel parcel_;
};

}  // namespace

Way iceoryx_way() {
  return way_of<IceoryxSource, IceoryxSink>();
}

}  // namespace framecast::bench
