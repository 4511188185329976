#include <algorithm>
#include <cstring>

#include "cli/children.hpp"
#include "cli/commands.hpp"
#include "cli/host_view.hpp"
#include "cli/pacer.hpp"
#include "cli/report.hpp"
#include "control/control.hpp"
#include "engine/net/interface.hpp"
#include "files/frame_source.hpp"

namespace framecast::cli {
namespace {

constexpr const char* kStream = "demo/camera";
constexpr int kSubscribers = 3;
constexpr Timeout kPatience = std::chrono::seconds(60);

/// Three seconds of full-HD frames, showing a gradient that drifts.
class SyntheticCamera final : public files::FrameSource {
 public:
  [[nodiscard]] const Description& description() const override { return description_; }

  std::optional<Sample> read(Bytes frame) override {
    if (taken_ == kFrames) return std::nullopt;
    auto* pixel = reinterpret_cast<Pixel*>(frame.data());
    for (std::size_t row = 0; row < kRows; ++row) {
      for (std::size_t column = 0; column < kColumns; ++column) {
        *pixel++ = static_cast<Pixel>(31 * row + 17 * column + 257 * taken_);
      }
    }
    ++taken_;
    return Sample{frame.size()};
  }

 private:
  using Pixel = std::uint16_t;
  static constexpr std::size_t kRows = 1080;
  static constexpr std::size_t kColumns = 1920;
  static constexpr std::size_t kFrames = 180;

  Description description_{
      .shape = {kRows, kColumns}, .dtype = DType::u16, .frame_bytes = kRows * kColumns * sizeof(Pixel)};
  std::size_t taken_ = 0;
};

using Checksum = std::size_t;

Checksum checksum(ConstBytes bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

Memory memory_for(const DemoArguments& arguments) {
  if (arguments.memory) return *arguments.memory;
  return cuda_device_count() > 0 ? Memory::cuda() : Memory::host();
}

// Named in full, so that the environment cannot point the demo elsewhere.
Client connect() {
  return Client::connect({.control = control::kEmbedded, .interface = "lo", .timeout = kPatience});
}

void subscribe(int number, const DemoArguments& arguments) {
  const Memory memory = memory_for(arguments);
  Subscriber subscriber = connect().subscriber(kStream, {.memory = memory, .transport = arguments.transport});
  HostView view(memory);
  std::vector<double> latencies_ms;
  Time first;
  Time last;
  for (;;) {
    const Result<Frame> frame =
        subscriber.next(kPatience + std::chrono::duration_cast<Timeout>(
                                        std::chrono::duration<double>(1 / arguments.rate_hz)));
    if (frame.outcome() == Outcome::ended) break;
    const auto latency = std::chrono::system_clock::now().time_since_epoch() - frame->capture_time();
    last = Clock::now();
    if (latencies_ms.empty()) first = last;
    const Checksum sum = checksum(view.read(*frame));
    if (frame->sequence() != latencies_ms.size() ||
        !std::ranges::equal(frame->control(), std::as_bytes(std::span(&sum, 1)))) {
      engine::fail(ErrorCode::system, "subscriber {} got a wrong frame after {}", number,
                   latencies_ms.size());
    }
    latencies_ms.push_back(1e3 * to_seconds(latency));
  }
  if (latencies_ms.empty()) engine::fail(ErrorCode::invalid_argument, "subscriber {} got no frame", number);
  std::ranges::sort(latencies_ms);
  const SubscriberStats stats = subscriber.stats();
  fmt::print("subscriber {}: verified {} by {}; latency median {:.2f} ms, 99th percentile {:.2f} ms\n",
             number, describe_rate(stats.delivered, stats.bytes, to_seconds(last - first)),
             to_string(subscriber.path().value_or(Path()).transport), latencies_ms[latencies_ms.size() / 2],
             latencies_ms[latencies_ms.size() * 99 / 100]);
}

int broadcast(files::FrameSource& source, const DemoArguments& arguments) {
  engine::enter_private_network();
  std::optional<Publisher> publisher;
  Children subscribers;
  for (int number = 1; number <= kSubscribers; ++number)
    subscribers.start([&] { subscribe(number, arguments); });

  const Description& description = source.description();
  const Memory memory = memory_for(arguments);
  publisher = connect().publisher(kStream, {.shape = description.shape,
                                            .dtype = description.dtype,
                                            .frame_bytes = description.frame_bytes,
                                            .control_bytes = sizeof(Checksum),
                                            .memory = memory,
                                            .transport = arguments.transport});
  if (!publisher->wait_for(kSubscribers, kPatience)) {
    engine::fail(ErrorCode::unreachable, "the demo's subscribers did not join");
  }
  fmt::print("Broadcasting {} at {:g} Hz from {} memory to {} processes, in a private network\n",
             to_string(description), arguments.rate_hz, memory.kind == Memory::Kind::cuda ? "GPU" : "host",
             kSubscribers);
  std::ignore = std::fflush(stdout);

  HostView view(memory);
  for (Pacer pacer;;) {
    Slot slot = *publisher->acquire(kPatience);
    const Bytes room = view.open(slot);
    const std::optional<files::FrameSource::Sample> sample = source.read(room);
    if (!sample) break;
    const ConstBytes frame = room.first(sample->bytes.value_or(0));
    const Checksum sum = checksum(frame);
    view.commit(slot, frame.size());
    pacer.wait_for_rate(arguments.rate_hz);
    publisher->publish(std::move(slot),
                       {.bytes = frame.size(), .control = std::as_bytes(std::span(&sum, 1))});
  }
  const bool finished = static_cast<bool>(publisher->finish());
  if (!subscribers.wait() || !finished) engine::fail(ErrorCode::system, "the demo failed");
  const PublisherStats stats = publisher->stats();
  fmt::print("publisher: {} frames, {:.2f} MB of payload, {:.2f} MB sent for all {} subscribers\n",
             stats.published, static_cast<double>(stats.bytes) / 1e6,
             static_cast<double>(stats.sent_bytes) / 1e6, kSubscribers);
  return 0;
}

}  // namespace

int demo(const DemoArguments& arguments) {
  if (arguments.file.starts_with("udp://"))
    engine::fail(ErrorCode::invalid_argument,
                 "the demo's private network hears no sensor; use framecast pub");
  const std::unique_ptr<files::FrameSource> source =
      arguments.file.empty()
          ? std::make_unique<SyntheticCamera>()
          : files::open_source(arguments.file, {.frame_bytes = arguments.frame_bytes}).frames;
  return broadcast(*source, arguments);
}

}  // namespace framecast::cli
