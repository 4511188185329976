#include "engine/host_device.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "engine/fail.hpp"
#include "engine/shared_memory.hpp"

namespace framecast::engine {
namespace {

class HostCopyQueue final : public CopyQueue {
 public:
  void submit(std::span<const Move> batch) override {
    for (const Move& move : batch) std::copy_n(move.from, move.bytes, move.to);
    ++finished_;
  }
  std::uint64_t finished() override { return finished_; }

 private:
  std::uint64_t finished_ = 0;
};

class NoFences final : public Fences {
 public:
  Signal prepare(std::size_t /*fence*/, CudaStream /*stream*/) override { return {}; }
  void commit(std::size_t /*fence*/) override {}
  bool passed(std::size_t /*fence*/) override { return true; }
};

}  // namespace

void check_fits_host(std::size_t bytes) {
  const auto installed = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (bytes > installed) {
    fail(ErrorCode::exhausted, "cannot allocate {} MiB: this host has {} MiB; use fewer slots", bytes >> 20U,
         installed >> 20U);
  }
}

Buffer allocate_host(std::size_t bytes) {
  check_fits_host(bytes);
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    fail(ErrorCode::exhausted, "cannot allocate {} MiB: {}; use fewer slots", bytes >> 20U, error_text());
  }
  madvise(data, bytes, MADV_HUGEPAGE);
  madvise(data, bytes, MADV_POPULATE_WRITE);
  return {{static_cast<std::byte*>(data), bytes}, [bytes](std::byte* start) { munmap(start, bytes); }};
}

SharedBuffer HostDevice::allocate_shared(std::size_t bytes) {
  return allocate_shared_host(bytes, Access::read);
}

Buffer HostDevice::map_shared(const Fd& file, std::size_t bytes) {
  return map_shared_host(file, bytes, Access::read);
}

std::unique_ptr<CopyQueue> HostDevice::copy_queue(Route /*route*/) {
  return std::make_unique<HostCopyQueue>();
}

std::unique_ptr<Fences> HostDevice::fences(std::size_t /*count*/) {
  return std::make_unique<NoFences>();
}

void HostDevice::copy(const Move& move, CudaStream /*stream*/) {
  std::copy_n(move.from, move.bytes, move.to);
}

// The kernel reports an address that it cannot read, where the CPU's own checksum or copy would crash.
void HostDevice::check_adopted(Bytes range) {
  std::array<int, 2> ends{};
  check(pipe2(ends.data(), O_CLOEXEC), "inspect the adopted window");
  const Fd out(ends[0]);
  const Fd in(ends[1]);
  if (write(in.get(), &range.front(), 1) != 1 || write(in.get(), &range.back(), 1) != 1) {
    fail(ErrorCode::invalid_argument,
         "the adopted window is not host memory; for a GPU's, use Memory::cuda()");
  }
}

void HostDevice::check_stream(CudaStream stream) const {
  if (stream != nullptr) {
    fail(ErrorCode::invalid_argument,
         "host memory cannot be ordered on a CUDA stream; use Memory::pinned() or Memory::cuda()");
  }
}

}  // namespace framecast::engine
