#include "engine/host.hpp"

#include <sched.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include <fcntl.h>
#include <atomic>
#include "engine/fail.hpp"
#include "engine/fd.hpp"

namespace framecast::engine {

std::string environment(const char* name, const char* fallback) {
  const char* value = secure_getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

std::string host_name() {
  utsname names{};
  check(uname(&names), "read the host name");
  return names.nodename;
}

std::string process_name() {
  return fmt::format("{:.64}:{}", program_invocation_short_name, getpid());
}

std::uint64_t process_identity() {
  static const std::uint64_t base = random_id();
  return base + static_cast<std::uint64_t>(getpid());
}

namespace {

std::atomic<unsigned> closed_streams = 0;

}  // namespace

void fill_standard_streams() {
  int fd = open("/dev/null", O_RDWR);
  for (; fd >= 0 && fd <= STDERR_FILENO; fd = open("/dev/null", O_RDWR)) closed_streams |= 1U << fd;
  close(fd);
}

bool was_closed(int standard_stream) {
  return (closed_streams & (1U << standard_stream)) != 0;
}

std::string network_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  if (boot.empty()) boot = std::to_string(random_id());  // With no /proc, it is taken to be alone.
  struct stat space = {};
  stat("/proc/self/ns/net", &space);
  return fmt::format("{}/{}", boot, space.st_ino);
}

void allow_many_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// By the process's id, as the calling thread may have been pinned to one of them.
std::size_t usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(getpid(), sizeof allowed, &allowed) != 0) return CPU_SETSIZE;  // The host has more.
  return static_cast<std::size_t>(CPU_COUNT(&allowed));
}

void run_on_usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}

Descriptors count_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const Fd lowest_free(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0));
  if (lowest_free) return {limit.rlim_cur, static_cast<std::uint64_t>(lowest_free.get())};
  return {limit.rlim_cur, errno == EMFILE ? limit.rlim_cur : 0};
}

bool has_spare_descriptors(std::uint64_t count) {
  const auto [limit, used] = count_descriptors();
  return used + count < limit / 8 * 3;
}

std::uint64_t reached_descriptor_limit() {
  constexpr std::uint64_t kFewest = 8;  // A join needs several at once.
  const auto [limit, used] = count_descriptors();
  return used + kFewest > limit ? limit : 0;
}

bool is_stopped(int process) {
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), status, '\0');
  const std::size_t name_end = status.rfind(") ");
  return name_end != std::string::npos && (status[name_end + 2] == 'T' || status[name_end + 2] == 't');
}

void fill_randomly(std::span<std::byte> bytes) {
  while (!bytes.empty())
    bytes = bytes.subspan(
        static_cast<std::size_t>(check(getrandom(bytes.data(), bytes.size(), 0), "read random bytes")));
}

std::uint64_t random_id() {
  std::uint64_t id = 0;
  while (id == 0) fill_randomly(std::as_writable_bytes(std::span(&id, 1)));
  return id;
}

}  // namespace framecast::engine
