#pragma once

#include <atomic>
#include <cstdint>

namespace framecast::engine {

/// A value that a word is yet to reach. Words lie in pinned memory, so streams of any process can raise them
/// and wait for them, and the CPU can read them, or raise them in a dead process's place. They wrap.
struct Signal {
  using Word = std::atomic<std::uint32_t>;

  Word* word = nullptr;  ///< With none, there is nothing to wait for.
  std::uint32_t value = 0;

  [[nodiscard]] bool raised() const {
    return word == nullptr || static_cast<std::int32_t>(word->load(std::memory_order_acquire) - value) >= 0;
  }
  /// From the CPU.
  void raise() const {
    if (!raised()) word->store(value, std::memory_order_release);
  }
};

/// What a stream must wait for before it touches a frame.
struct Wait {
  Signal signal{};
  /// A word in GPU memory that is raised just before the signal. Only a kernel can read it, and sees it
  /// sooner.
  Signal echo{};
  /// Whether a kernel may spin on it. Otherwise that would take time slices from the process that raises it.
  bool may_spin = false;
  /// The stream that raises it, if that is of this process. That stream itself need not wait.
  std::uint64_t raised_by = 0;
};

}  // namespace framecast::engine
