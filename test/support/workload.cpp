#include "support/workload.hpp"

#include <algorithm>

#include "engine/fail.hpp"
#include "files/array_source.hpp"

namespace framecast::test {
namespace {

constexpr std::size_t kControlBytes = 12;
constexpr std::size_t kShiftBytes = 61;
constexpr std::uint64_t kSource = 0xC0FFEE;

ConstBytes control_of(std::size_t number) {
  static const std::vector<std::byte> pool = random_bytes(256 + kControlBytes, 2);
  return ConstBytes(pool).subspan(number % 256, number % (kControlBytes + 1));
}

std::uint64_t index_of(std::size_t number) {
  return 0xFEDCBA9876543210U + 3 * number;
}

std::chrono::nanoseconds time_of(std::size_t number) {
  return std::chrono::nanoseconds(1000 * static_cast<std::int64_t>(number) - 5000);
}

}  // namespace

Workload Workload::random(const std::vector<std::size_t>& sizes, std::size_t count) {
  Workload workload;
  for (std::size_t i = 0; i < count; ++i)
    workload.frames.push_back({i * kShiftBytes, sizes[i % sizes.size()]});
  workload.reference = random_bytes(workload.largest() + count * kShiftBytes);
  return workload;
}

Workload Workload::from_npy(const std::string& path) {
  Workload workload;
  files::ArraySource source{files::InputFile(path)};
  std::vector<std::byte> frame(source.description().frame_bytes);
  while (source.read(frame)) {
    workload.frames.push_back({workload.reference.size(), frame.size()});
    workload.reference.insert(workload.reference.end(), frame.begin(), frame.end());
  }
  return workload;
}

std::size_t Workload::largest() const {
  return std::ranges::max(frames, {}, &Slice::bytes).bytes;
}

std::uint64_t Workload::total_bytes() const {
  std::uint64_t total = 0;
  for (const Slice& frame : frames) total += frame.bytes;
  return total;
}

PublisherOptions Workload::options(const std::string& memory, Transport transport) const {
  return {.shape = {largest()},
          .control_bytes = kControlBytes,
          .memory = memory_of(memory),
          .slots = 4,
          .transport = transport,
          .source = kSource,
          .stall_limit = kPatience};
}

FrameOptions Workload::frame_options(std::size_t number) const {
  return {frames[number].bytes, index_of(number), time_of(number), control_of(number)};
}

void Workload::publish(Publisher& publisher, Worker& worker, std::size_t number) const {
  Slot slot = *publisher.acquire(kPatience, worker.stream());
  worker.write(slot.data(), frames[number].offset, frames[number].bytes);
  publisher.publish(std::move(slot), worker.stream(), frame_options(number));
}

void Workload::publish_all(Publisher& publisher, Worker& worker) const {
  for (std::size_t number = 0; number < frames.size(); ++number) publish(publisher, worker, number);
  std::ignore = *publisher.finish(kPatience);
}

void Workload::check(const Frame& frame, Worker& worker, std::size_t number) const {
  const bool right = number < frames.size() && frame.sequence() == number &&
                     frame.size() == frames[number].bytes && frame.index() == index_of(number) &&
                     frame.capture_time() == time_of(number) && frame.source() == kSource &&
                     std::ranges::equal(frame.control(), control_of(number)) &&
                     reinterpret_cast<std::uintptr_t>(frame.data()) % 16 == 0;
  if (!right) engine::fail(ErrorCode::system, "frame {} came with the wrong control", number);
  worker.check(frame.data(), frames[number].offset, frame.size());
}

void Workload::receive_all(Subscriber& subscriber, Worker& worker, std::size_t first) const {
  for (std::size_t number = first; number < frames.size(); ++number) {
    check(*subscriber.next(kPatience, worker.stream()), worker, number);
  }
  const Result<Frame> last = subscriber.next(kPatience, worker.stream());
  if (last.outcome() != Outcome::ended)
    engine::fail(ErrorCode::system, "the stream did not end: {}", last.message());
  if (worker.failures() != 0) engine::fail(ErrorCode::system, "a payload was wrong");
}

}  // namespace framecast::test
