#include "cli/progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <condition_variable>

namespace framecast::cli {
namespace {

constexpr Duration kRedraw = std::chrono::milliseconds(500);

// With wrapping off and the cursor left at the start, a narrow terminal keeps to one line and a warning
// replaces it.
void draw(const std::string& text) {
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  if (foreground > 0 && foreground != getpgrp()) return;
  std::ignore = std::fputs(("\x1b[?7l" + text + "\x1b[K\x1b[?7h\r").c_str(), stderr);
}

}  // namespace

Progress::Progress(std::string label, std::function<Count()> count)
    : label_(std::move(label)), count_(std::move(count)) {
  if (isatty(STDERR_FILENO) != 0) thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void Progress::run(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  Count before{};
  bool drawn = false;
  for (Time since = Clock::now(); !never.wait_for(lock, stop, kRedraw, [&] { return stop.stop_requested(); });
       drawn = true) {
    const Count count = count_ ? count_() : Count{frames_, bytes_};
    const Time now = Clock::now();
    const double seconds = to_seconds(now - std::exchange(since, now));
    const double share = share_;
    draw(count.frames == 0 ? label_ + ": waiting"
                           : fmt::format("{}: {}{} frames, {:.1f} MB, {:.0f} frames/s, {:.3g} Gb/s", label_,
                                         share < 0 ? "" : fmt::format("{:.0f}%, ", 100 * share), count.frames,
                                         static_cast<double>(count.bytes) / 1e6,
                                         static_cast<double>(count.frames - before.frames) / seconds,
                                         8e-9 * static_cast<double>(count.bytes - before.bytes) / seconds));
    before = count;
  }
  if (drawn) draw("");
}

}  // namespace framecast::cli
