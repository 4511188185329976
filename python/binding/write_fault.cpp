// PyTorch ignores DLPack's read-only flag, so an in-place operation on a frame's view is a segmentation
// fault.
#include <fcntl.h>

#include <array>
#include <charconv>
#include <csignal>
#include <mutex>

#include "ends.hpp"

namespace framecast::python {
namespace {

struct sigaction earlier_handler = {};

// A line of /proc/self/maps.
bool is_frame_at(std::string_view line, std::uintptr_t address) {
  std::uintptr_t first = 0;
  std::uintptr_t end = 0;
  const char* dash = std::from_chars(line.begin(), line.end(), first, 16).ptr;
  if (dash != line.end()) std::from_chars(dash + 1, line.end(), end, 16);
  return first <= address && address < end && line.find(" r--s ") != std::string_view::npos &&
         line.find("/memfd:framecast") != std::string_view::npos;
}

// It runs in a signal handler, so it cannot allocate.
bool is_in_a_frame(std::uintptr_t address) {
  const int maps = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
  std::array<char, 160> line{};
  std::size_t length = 0;
  bool found = false;
  for (char letter = 0; !found && read(maps, &letter, 1) == 1;) {
    if (letter == '\n') {
      found = is_frame_at({line.data(), std::exchange(length, 0)}, address);
    } else if (length < line.size()) {
      line[length++] = letter;
    }
  }
  close(maps);
  return found;
}

// The fault then comes again, to the earlier handler.
void on_fault(int signal, siginfo_t* fault, void* /*context*/) {
  constexpr std::string_view kCause =
      "framecast: the program wrote to a frame, which is read-only, as by an in-place operation on a tensor "
      "that "
      "views it; clone() the tensor first, or subscribe with writable=True\n";
  if (fault->si_code == SEGV_ACCERR && is_in_a_frame(reinterpret_cast<std::uintptr_t>(fault->si_addr)))
    std::ignore = write(STDERR_FILENO, kCause.data(), kCause.size());
  sigaction(signal, &earlier_handler, nullptr);
  if (fault->si_code <= 0) std::ignore = raise(signal);  // It was sent, and would not come again by itself.
}

}  // namespace

void explain_writes_to_frames() {
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action = {};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, &earlier_handler);
  });
}

}  // namespace framecast::python
