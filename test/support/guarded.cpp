#include "support/guarded.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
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

struct Streams {
  std::mutex mutex;
  std::map<std::uint64_t, StandInStream*> all;
  std::uint64_t last_id = 1;
};

Streams& streams() {
  static Streams instance;
  return instance;
}

void copy_through(const engine::Move& move) {
  std::copy_n(unguard(move.from), move.bytes, unguard(move.to));
}

// With no stream, the caller itself waits.
void hold_back(const engine::Signal& signal, CudaStream stream) {
  const auto wait = [signal] {
    while (!signal.raised()) std::this_thread::sleep_for(std::chrono::microseconds(20));
  };
  stream != nullptr ? StandInStream::from(stream)->enqueue(wait) : wait();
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
  explicit StreamFences(std::size_t count) : words_(count), wanted_(count) {}
  ~StreamFences() override {
    for (std::size_t fence = 0; fence < words_.size(); ++fence) {
      while (!passed(fence)) std::this_thread::yield();
    }
  }

  engine::Signal prepare(std::size_t fence, CudaStream stream) override {
    if (!passed(fence)) hold_back({&words_[fence], wanted_[fence]}, stream);
    return {&words_[fence], wanted_[fence] + 1};
  }
  void commit(std::size_t fence) override { ++wanted_[fence]; }
  bool passed(std::size_t fence) override { return words_[fence] == wanted_[fence]; }

 private:
  std::vector<engine::Signal::Word> words_;
  std::vector<std::uint32_t> wanted_;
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
  void raise(std::span<const engine::Signal> signals, CudaStream stream) override {
    for (const engine::Signal& signal : signals) {
      const auto write = [word = signal.word, value = signal.value] {
        *reinterpret_cast<engine::Signal::Word*>(unguard(word)) = value;
      };
      stream != nullptr ? StandInStream::from(stream)->enqueue(write) : write();
    }
  }
  void wait_for(const engine::Signal& signal, CudaStream stream) override { hold_back(signal, stream); }
  // As with CUDA, to unpin is to wait for every stream.
  std::optional<engine::Buffer> pin_for_signals(Bytes range) override {
    return engine::Buffer(range, [](std::byte*) { StandInStream::synchronize_all(); });
  }
  [[nodiscard]] std::uint64_t stream_id(CudaStream stream) const override {
    return stream != nullptr ? StandInStream::from(stream)->id() : 1;
  }
  std::unique_ptr<engine::Gates> gates(std::size_t input_bytes, std::size_t output_bytes) override {
    return make_guarded_gates(*this, input_bytes, output_bytes);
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
      }) {
  const std::lock_guard lock(streams().mutex);
  streams().all.emplace(id_ = ++streams().last_id, this);
}

StandInStream::~StandInStream() {
  synchronize();
  const std::lock_guard lock(streams().mutex);
  streams().all.erase(id_);
}

void StandInStream::synchronize_all() {
  std::vector<std::future<void>> ends;
  {
    const std::lock_guard lock(streams().mutex);
    for (const auto& [id, stream] : streams().all) {
      auto end = std::make_shared<std::promise<void>>();
      ends.push_back(end->get_future());
      stream->enqueue([end] { end->set_value(); });
    }
  }
  for (const std::future<void>& end : ends) end.wait();
}

std::vector<std::function<void()>> StandInStream::capture(const std::function<void()>& queue) {
  std::vector<std::function<void()>> work;
  captured = &work;
  queue();
  captured = nullptr;
  return work;
}

void StandInStream::enqueue(std::function<void()> work) {
  if (captured != nullptr) return captured->push_back(std::move(work));
  const std::lock_guard lock(mutex_);
  queue_.push_back(std::move(work));
  changed_.notify_all();
}

void StandInStream::synchronize() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return queue_.empty(); });
}

}  // namespace framecast::test
