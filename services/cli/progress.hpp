#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <thread>

#include "engine/basics.hpp"

namespace framecast::cli {

/// While it lives, keeps one line of standard error up to date, if that is a terminal and the process is not
/// in its background. Work that takes under half a second shows nothing.
class Progress : Immovable {
 public:
  struct Count {
    std::uint64_t frames;
    std::uint64_t bytes;
  };

  /// `label` must be fit for a terminal. `count`, which another thread calls, takes the place of `add`.
  explicit Progress(std::string label, std::function<Count()> count = {});

  void add(std::size_t bytes) {
    frames_.fetch_add(1, std::memory_order_relaxed);
    bytes_.fetch_add(bytes, std::memory_order_relaxed);
  }
  void set_share(std::uint64_t done, std::uint64_t all) {
    share_.store(static_cast<double>(done) / static_cast<double>(std::max<std::uint64_t>(all, 1)),
                 std::memory_order_relaxed);
  }

 private:
  void run(const std::stop_token& stop);

  std::string label_;
  std::function<Count()> count_;
  std::atomic<std::uint64_t> frames_ = 0;
  std::atomic<std::uint64_t> bytes_ = 0;
  std::atomic<double> share_ = -1;
  std::jthread thread_;
};

}  // namespace framecast::cli
