#include "support/guarded.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>

#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "engine/host_device.hpp"

namespace framecast::test {
namespace {

struct Twins {
  std::mutex mutex;
  std::map<const std::byte*, Bytes, std::greater<>> by_start;
};

Twins& twins() {
  static Twins instance;
  return instance;
}

void copy_through(const engine::Move& move) {
  std::copy_n(unguard(move.from), move.bytes, unguard(move.to));
}

/// Makes each copy as late as it may, so that whoever reuses memory too early corrupts a frame.
class LateCopyQueue final : public engine::CopyQueue {
 public:
  void submit(std::span<const engine::Move> batch) override {
    if (waiting_.size() == kDepth) engine::fail(ErrorCode::system, "the copy queue overflowed");
    waiting_.emplace_back(batch.begin(), batch.end());
  }

  std::uint64_t finished() override {
    if (waiting_.empty() || ++polls_ % 3 != 0) return finished_;
    std::ranges::for_each(waiting_.front(), copy_through);
    waiting_.pop_front();
    return ++finished_;
  }

 private:
  std::deque<std::vector<engine::Move>> waiting_;
  std::uint64_t polls_ = 0;
  std::uint64_t finished_ = 0;
};

class StreamFences final : public engine::Fences {
 public:
  explicit StreamFences(std::size_t count) : unpassed_(count) {}
  ~StreamFences() override {
    for (const std::atomic<int>& fence : unpassed_) {
      while (fence != 0) std::this_thread::yield();
    }
  }

  void record(std::size_t fence, CudaStream stream) override {
    if (stream == nullptr) return;
    ++unpassed_[fence];
    StandInStream::from(stream)->enqueue([this, fence] { --unpassed_[fence]; });
  }

  bool passed(std::size_t fence) override { return unpassed_[fence] == 0; }

 private:
  std::vector<std::atomic<int>> unpassed_;
};

engine::Buffer map_guarded(const engine::Fd& file, std::size_t bytes, int twin_protection) {
  const auto map = [&](int protection) {
    return static_cast<std::byte*>(mmap(nullptr, bytes, protection, MAP_SHARED, file.get(), 0));
  };
  std::byte* guarded = map(PROT_NONE);
  const std::lock_guard lock(twins().mutex);
  twins().by_start[guarded] = {map(twin_protection), bytes};
  return {{guarded, bytes}, [bytes](std::byte* start) {
            const std::lock_guard inner(twins().mutex);
            munmap(twins().by_start.extract(start).mapped().data(), bytes);
            munmap(start, bytes);
          }};
}

class GuardedDevice final : public engine::Device {
 public:
  [[nodiscard]] bool cpu_accessible() const override { return false; }
  engine::Buffer allocate_staging(std::size_t bytes) override { return engine::allocate_host(bytes); }
  std::unique_ptr<engine::CopyQueue> copy_queue(Route /*route*/) override {
    return std::make_unique<LateCopyQueue>();
  }
  std::unique_ptr<engine::Fences> fences(std::size_t count) override {
    return std::make_unique<StreamFences>(count);
  }
  engine::Fd export_dmabuf(Bytes /*range*/) override {
    return engine::Fd(memfd_create("not-a-dma-buf", MFD_CLOEXEC));
  }

  [[nodiscard]] std::string home() const override { return "guarded"; }
  [[nodiscard]] std::string bus_address() const override {
    return engine::environment("FRAMECAST_TEST_GPU", "");
  }
  engine::Buffer allocate(std::size_t bytes) override { return allocate_shared(bytes).buffer; }
  engine::Buffer map_shared(const engine::Fd& file, std::size_t bytes) override {
    return map_guarded(file, bytes, PROT_READ);
  }

  engine::SharedBuffer allocate_shared(std::size_t bytes) override {
    engine::Fd file(memfd_create("guarded", MFD_CLOEXEC));
    engine::check(ftruncate(file.get(), static_cast<off_t>(bytes)), "size guarded memory");
    return {map_guarded(file, bytes, PROT_READ | PROT_WRITE), std::move(file)};
  }

  void copy(const engine::Move& move, CudaStream stream) override {
    if (stream != nullptr) StandInStream::from(stream)->synchronize();
    copy_through(move);
  }

  void check_adopted(Bytes range) override {
    if (!is_guarded(range.data()))
      engine::fail(ErrorCode::invalid_argument, "the adopted window is not guarded");
  }
};

}  // namespace

std::shared_ptr<engine::Device> open_guarded_device() {
  return std::make_shared<GuardedDevice>();
}

std::byte* unguard(const void* address) {
  auto* byte = static_cast<std::byte*>(const_cast<void*>(address));
  const std::lock_guard lock(twins().mutex);
  const auto found = twins().by_start.lower_bound(byte);
  if (found == twins().by_start.end()) return byte;
  const auto offset = static_cast<std::size_t>(byte - found->first);
  return offset < found->second.size() ? &found->second[offset] : byte;
}

bool is_guarded(const void* address) {
  return unguard(address) != address;
}

void while_unguarded(void* address, std::size_t bytes, const std::function<void()>& action) {
  const std::size_t lead =
      reinterpret_cast<std::uintptr_t>(address) % static_cast<std::size_t>(getpagesize());
  std::byte* page = static_cast<std::byte*>(address) - lead;
  engine::check(mprotect(page, lead + bytes, PROT_READ | PROT_WRITE), "open guarded memory");
  action();
  engine::check(mprotect(page, lead + bytes, PROT_NONE), "guard memory");
}

bool cpu_can_read(const void* address) {
  const engine::Fd file(memfd_create("probe", MFD_CLOEXEC));
  return syscall(SYS_write, file.get(), address, 1) == 1;
}

StandInStream::StandInStream()
    : worker_([this](const std::stop_token& stop) {
        std::unique_lock lock(mutex_);
        while (changed_.wait(lock, stop, [&] { return !queue_.empty(); })) {
          const std::function<void()> work = std::move(queue_.front());
          lock.unlock();
          work();
          lock.lock();
          queue_.pop_front();
          changed_.notify_all();
        }
      }) {}

void StandInStream::enqueue(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  queue_.push_back(std::move(work));
  changed_.notify_all();
}

void StandInStream::synchronize() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return queue_.empty(); });
}

}  // namespace framecast::test
