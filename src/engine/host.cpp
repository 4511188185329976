#include "engine/host.hpp"

#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "engine/fail.hpp"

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

std::uint64_t random_id() {
  std::uint64_t id = 0;
  while (id == 0) check(getrandom(&id, sizeof id, 0), "read random bytes");
  return id;
}

}  // namespace framecast::engine
