// The placement kernel beside a GPU-to-GPU copy of the same bytes.
//
// Both go through what the product does for each batch: launch, then record an event, with up to 32 batches
// in flight. The clock is the host's, so launches count. Sources cycle through a ring of the product's size,
// and destinations through 64 MiB of slots. Working out a batch's runs is part of receiving its packets, and
// is done beforehand.
#include <cuda_runtime_api.h>

#include <random>

#include "engine/copy_batcher.hpp"
#include "engine/fail.hpp"
#include "mcast/rdma/ring.hpp"
#include "median.hpp"
#include "support/worker.hpp"

namespace framecast::bench {
namespace {

using engine::CopyQueue;
using engine::Move;
using mcast::rdma::Ring;
using Batch = std::vector<Move>;

constexpr std::size_t kSlotBytes = 64U << 20U;
constexpr std::uint64_t kBatches = 2000;
constexpr int kRounds = 7;

/// The baseline: cudaMemcpyAsync, behind the same interface and with the same events.
class PlainCopies final : public CopyQueue {
 public:
  explicit PlainCopies(engine::Device& device) : device_(device), ends_(device.fences(kDepth)) {
    cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
  }
  ~PlainCopies() override { cudaStreamDestroy(stream_); }

  void submit(std::span<const Move> batch) override {
    if (cudaMemcpyAsync(batch[0].to, batch[0].from, batch[0].bytes, cudaMemcpyDeviceToDevice, stream_) !=
        cudaSuccess) {
      engine::fail(ErrorCode::system, "the copy failed");
    }
    device_.record(*ends_, submitted_++ % kDepth, stream_);
  }

  std::uint64_t finished() override {
    while (finished_ < submitted_ && ends_->passed(finished_ % kDepth)) ++finished_;
    return finished_;
  }

 private:
  engine::Device& device_;
  std::unique_ptr<engine::Fences> ends_;
  cudaStream_t stream_ = nullptr;
  std::uint64_t submitted_ = 0;
  std::uint64_t finished_ = 0;
};

/// Keeps what the product's CopyBatcher makes of the fragments.
class Recorder final : public CopyQueue {
 public:
  explicit Recorder(Batch& out) : out_(out) {}
  void submit(std::span<const Move> batch) override { out_.assign(batch.begin(), batch.end()); }
  std::uint64_t finished() override { return 0; }

 private:
  Batch& out_;
};

struct Arrival {
  const char* name;
  double loss;  ///< Each lost fragment leaves a hole in the frame.
  bool shuffled;
};

Batch plan(std::byte* to, const std::byte* from, std::size_t fragments, std::size_t fragment_bytes,
           Arrival arrival, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::size_t> places;
  for (std::size_t place = 0; places.size() < fragments; ++place) {
    if (!std::bernoulli_distribution(arrival.loss)(random)) places.push_back(place);
  }
  if (arrival.shuffled) std::ranges::shuffle(places, random);
  Batch batch;
  engine::CopyBatcher batcher(std::make_unique<Recorder>(batch), fragments);
  for (std::size_t i = 0; i < fragments; ++i)
    batcher.add({to + places[i] * fragment_bytes, from + i * fragment_bytes, fragment_bytes});
  batcher.flush();
  return batch;
}

double seconds_per_batch(CopyQueue& queue, const std::vector<Batch>& batches) {
  const std::uint64_t first = queue.finished();
  std::uint64_t finished = first;
  const Time start = Clock::now();
  for (std::uint64_t i = 0; i < kBatches; ++i) {
    while (first + i - finished == CopyQueue::kDepth) finished = queue.finished();
    queue.submit(batches[i % batches.size()]);
  }
  while (finished < first + kBatches) finished = queue.finished();
  return to_seconds(Clock::now() - start) / kBatches;
}

void verify(engine::Device& device, CopyQueue& queue, const Batch& batch) {
  const std::uint64_t before = queue.finished();
  queue.submit(batch);
  while (queue.finished() == before) {
  }
  for (const Move& move : batch) {
    std::vector<std::byte> wanted(move.bytes);
    std::vector<std::byte> got(move.bytes);
    device.copy({wanted.data(), move.from, move.bytes}, nullptr);
    device.copy({got.data(), move.to, move.bytes}, nullptr);
    if (got != wanted) engine::fail(ErrorCode::system, "the kernel misplaced bytes");
  }
}

void compare(engine::Device& device, std::size_t fragment_bytes, std::size_t fragments, Arrival arrival) {
  const std::size_t bytes = fragments * fragment_bytes;
  const std::vector<std::byte> payloads = test::random_bytes(Ring::kMaxGpuEntries * fragment_bytes);
  const engine::Buffer ring = device.allocate(payloads.size());
  const engine::Buffer slots = device.allocate(kSlotBytes + 2 * bytes);
  device.copy({ring.data(), payloads.data(), payloads.size()}, nullptr);
  std::vector<Batch> placements;
  std::vector<Batch> copies;
  for (std::size_t i = 0; i < kSlotBytes / bytes; ++i) {
    std::byte* to = slots.data() + i * bytes;
    const std::byte* from = ring.data() + i * bytes % payloads.size();
    placements.push_back(plan(to, from, fragments, fragment_bytes, arrival, i));
    copies.push_back({{to, from, bytes}});
  }

  const std::unique_ptr<CopyQueue> kernel = device.copy_queue(engine::Device::Route::within_device);
  PlainCopies plain(device);
  verify(device, *kernel, placements.back());
  std::vector<double> ours;
  std::vector<double> theirs;
  for (int round = 0; round < kRounds; ++round) {
    theirs.push_back(seconds_per_batch(plain, copies));
    ours.push_back(seconds_per_batch(*kernel, placements));
  }
  const auto rate = [&](const std::vector<double>& times) {
    return 1e-9 * static_cast<double>(bytes) / median(times);
  };
  fmt::print("{:8} {:6} {:9} {:5} {:11.0f} {:13.0f} {:5.0f}%\n", fragment_bytes, fragments, arrival.name,
             placements.back().size(), rate(theirs), rate(ours), 100 * rate(ours) / rate(theirs));
}

void run() {
  const std::shared_ptr<engine::Device> device = engine::open_device(Memory::cuda());
  fmt::print("fragment  batch arrival    runs copy (GB/s) kernel (GB/s)  ratio\n");
  for (const std::size_t mtu : {4096U, 1024U}) {
    // A batch ends at the ring's limit, or sooner with the end of a frame.
    for (const std::size_t fragments : {Ring::kMaxBatch, Ring::kMaxBatch / 4, Ring::kMaxBatch / 32}) {
      for (const Arrival arrival :
           {Arrival{"in order", 0, false}, Arrival{"1% loss", 0.01, false}, Arrival{"shuffled", 0, true}}) {
        compare(*device, mcast::Layout().fit(mtu, mcast::kRdmaAlignment).fragment_bytes, fragments, arrival);
      }
    }
  }
}

}  // namespace
}  // namespace framecast::bench

int main() try {
  framecast::bench::run();
  return 0;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}
