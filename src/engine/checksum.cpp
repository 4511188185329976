#include "engine/checksum.hpp"

#include <endian.h>
#include <isa-l/crc.h>

#include <cstring>

namespace framecast::engine {
namespace {

// ISA-L returns with the upper halves of the vector registers in use. On a Xeon, each change between that
// state and the SSE code around it then costs as much as the checksum of several kilobytes.
void clear_upper_halves() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx")) asm volatile("vzeroupper");
#endif
}

}  // namespace

std::uint32_t crc32c(ConstBytes first, ConstBytes second) {
  std::uint32_t crc = UINT32_MAX;
  for (const ConstBytes run : {first, second}) {
    auto* bytes = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(run.data()));
    if (!run.empty()) crc = crc32_iscsi(bytes, static_cast<int>(run.size()), crc);
    clear_upper_halves();
  }
  return ~crc;
}

void write_checksum(Bytes head, ConstBytes body) {
  const std::uint32_t crc = htole32(crc32c(head.first(head.size() - kChecksumBytes), body));
  std::memcpy(head.last(kChecksumBytes).data(), &crc, sizeof crc);
}

bool has_good_checksum(ConstBytes head, ConstBytes body) {
  if (head.size() < kChecksumBytes) return false;
  const std::uint32_t crc = htole32(crc32c(head.first(head.size() - kChecksumBytes), body));
  return std::memcmp(head.last(kChecksumBytes).data(), &crc, sizeof crc) == 0;
}

}  // namespace framecast::engine
