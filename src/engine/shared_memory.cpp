#include "engine/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "engine/fail.hpp"
#include "engine/host_device.hpp"

namespace framecast::engine {
namespace {

Buffer map(const Fd& file, std::size_t bytes, Access access) {
  const bool writes = access == Access::write;
  void* data = mmap(nullptr, bytes, writes ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) {
    fail(ErrorCode::exhausted, "cannot map {} MiB: {}; use fewer slots", bytes >> 20U, error_text());
  }
  madvise(data, bytes, MADV_HUGEPAGE);
  madvise(data, bytes, writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
  return {{static_cast<std::byte*>(data), bytes}, [bytes](std::byte* start) { munmap(start, bytes); }};
}

}  // namespace

SharedBuffer allocate_shared_host(std::size_t bytes, Access others) {
  check_fits_host(bytes);
  Fd file(check(memfd_create("framecast", MFD_CLOEXEC | MFD_ALLOW_SEALING), "create shared memory"));
  check(ftruncate(file.get(), static_cast<off_t>(bytes)), "size shared memory");
  Buffer buffer = map(file, bytes, Access::write);
  const int seals = F_SEAL_SHRINK | F_SEAL_GROW | (others == Access::read ? F_SEAL_FUTURE_WRITE : 0);
  check(fcntl(file.get(), F_ADD_SEALS, seals), "seal shared memory");
  return {std::move(buffer), std::move(file)};
}

Buffer map_shared_host(const Fd& file, std::size_t bytes, Access access) {
  struct stat status = {};
  check(fstat(file.get(), &status), "inspect shared memory");
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || std::cmp_less(status.st_size, bytes)) {
    fail(ErrorCode::conflict, "the shared memory is smaller than {} B, or could become so", bytes);
  }
  return map(file, bytes, access);
}

}  // namespace framecast::engine
