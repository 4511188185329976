#include "engine/cuda/queues.hpp"

#include "engine/cuda/allocate.hpp"

namespace framecast::engine::cuda {
namespace {

// Across the bus the copy engine is the better tool, as it runs beside other processes' kernels. It costs
// a call a run, though, so more runs than this go to the placement kernel.
constexpr std::size_t kMaxEngineCopies = 16;
constexpr const char* kCopying = "copy between the host and the GPU";
constexpr std::size_t kTablePieces = 4096;
constexpr std::size_t kLeastPlainCopy = 32U << 10U;
constexpr std::size_t kFewestRows = 3;

void copy_rows(const Move& first, std::size_t to_pitch, std::size_t from_pitch, std::size_t count,
               CUstream stream) {
  CUDA_MEMCPY2D rows{};
  rows.srcMemoryType = rows.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  rows.srcDevice = address_of(first.from);
  rows.dstDevice = address_of(first.to);
  rows.WidthInBytes = first.bytes;
  rows.srcPitch = from_pitch;
  rows.dstPitch = to_pitch;
  rows.Height = count;
  check(driver().cuMemcpy2DAsync(&rows, stream), kCopying);
}

// One copy cannot span allocations.
bool in_one_allocation(CUdeviceptr first, CUdeviceptr last) {
  std::array names{CU_POINTER_ATTRIBUTE_BUFFER_ID};
  std::array<unsigned long long, 2> ids{};
  for (std::size_t end = 0; end < ids.size(); ++end) {
    void* id = &ids.at(end);
    check(driver().cuPointerGetAttributes(1, names.data(), &id, end == 0 ? first : last), kCopying);
  }
  return ids[0] != 0 && ids[0] == ids[1];
}

// Copies the first move, and those after it that are evenly spaced, as one source's cells in a gather's block
// are. Returns how many.
std::size_t copy_leading_rows(std::span<const Move> moves, CUstream stream) {
  const Move& first = moves.front();
  const auto to = [&](std::size_t row) { return address_of(moves[row].to) - address_of(first.to); };
  const auto from = [&](std::size_t row) { return address_of(moves[row].from) - address_of(first.from); };
  std::size_t count = 1;
  while (count < moves.size() && moves[count].bytes == first.bytes && to(count) == count * to(1) &&
         from(count) == count * from(1))
    ++count;
  const Move& last = moves[count - 1];
  if (count < kFewestRows || std::min(to(1), from(1)) < first.bytes || std::max(to(1), from(1)) > INT32_MAX ||
      !in_one_allocation(address_of(first.to), address_of(last.to + last.bytes - 1)) ||
      !in_one_allocation(address_of(first.from), address_of(last.from + last.bytes - 1))) {
    copy_by_engine(first, stream);
    return 1;
  }
  copy_rows(first, to(1), from(1), count, stream);
  return count;
}

}  // namespace

void copy_by_engine(const Move& move, CUstream stream) {
  if (move.bytes >= kLeastPlainCopy || move.bytes < 2) {
    check(driver().cuMemcpyAsync(address_of(move.to), address_of(move.from), move.bytes, stream), kCopying);
    return;
  }
  const std::size_t half = move.bytes / 2;
  for (std::size_t offset = 0; offset <= move.bytes % 2; ++offset)
    copy_rows({move.to + offset, move.from + offset, half}, half, half, 2, stream);
}

EventFences::EventFences(const Context& context, std::size_t count) : context_(context) {
  const Context::Scope scope(context_);
  events_.reserve(count);
  while (events_.size() < count) {
    CUevent event = nullptr;
    check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "create a CUDA event");
    events_.emplace_back(event, [](CUevent done) {
      driver().cuEventSynchronize(done);
      driver().cuEventDestroy(done);
    });
  }
}

EventFences::~EventFences() {
  const Context::Scope scope(context_);
  events_.clear();
}

void EventFences::record(std::size_t fence, CudaStream stream) {
  const Context::Scope scope(context_);
  check(driver().cuEventRecord(events_[fence].get(), stream), "order a frame on the CUDA stream");
}

bool EventFences::passed(std::size_t fence) {
  const Context::Scope scope(context_);
  const CUresult result = driver().cuEventQuery(events_[fence].get());
  if (result == CUDA_ERROR_NOT_READY) return false;
  check(result, "finish work on the GPU");
  return true;
}

void EventFences::hold_back(CudaStream stream, std::size_t fence) {
  const Context::Scope scope(context_);
  check(driver().cuStreamWaitEvent(stream, events_[fence].get(), 0), "order one CUDA stream after another");
}

Confluence::Confluence(const Context& context) : context_(context), fence_(context, 1), stream_(context) {}

// A wait is for the event as it was last recorded, so one event serves all.
CudaStream Confluence::join(std::span<const CudaStream> streams) {
  const std::lock_guard lock(mutex_);
  for (CudaStream stream : streams) {
    fence_.record(0, stream);
    fence_.hold_back(stream_, 0);
  }
  return stream_;
}

StreamCopyQueue::StreamCopyQueue(const Context& context, const Placer& placer, Device::Route route)
    : context_(context),
      placer_(placer),
      route_(route),
      tables_(allocate_pinned(context, kDepth * kTablePieces * sizeof(Piece))),
      batch_ends_(context, kDepth),
      stream_(context) {}

StreamCopyQueue::~StreamCopyQueue() {
  const Context::Scope scope(context_);
  driver().cuStreamSynchronize(stream_);
}

void StreamCopyQueue::submit(std::span<const Move> batch) {
  const Context::Scope scope(context_);
  if (route_ == Device::Route::across_bus && batch.size() <= kMaxEngineCopies) {
    while (!batch.empty()) batch = batch.subspan(copy_leading_rows(batch, stream_));
  } else {
    Piece* table = reinterpret_cast<Piece*>(tables_.data()) + submitted_ % kDepth * kTablePieces;
    placer_.launch(batch, {table, kTablePieces}, stream_);
  }
  batch_ends_.record(submitted_++ % kDepth, stream_);
}

std::uint64_t StreamCopyQueue::finished() {
  while (finished_ < submitted_ && batch_ends_.passed(finished_ % kDepth)) ++finished_;
  return finished_;
}

}  // namespace framecast::engine::cuda
