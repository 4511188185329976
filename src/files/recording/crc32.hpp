#pragma once

// MCAP's checksum, which is also zlib's.

#include <isa-l/crc.h>
#include <zlib.h>

#include "engine/basics.hpp"

namespace framecast::files::mcap {

/// Of `bytes`, after those whose checksum is `before`.
inline std::uint32_t crc_of(ConstBytes bytes, std::uint32_t before = 0) {
  return bytes.empty()
             ? before
             : crc32_gzip_refl(before, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

/// Of two runs of bytes end to end, without reading them again.
inline std::uint32_t join_crcs(std::uint32_t first, std::uint32_t second, std::size_t second_bytes) {
  return static_cast<std::uint32_t>(crc32_combine(first, second, static_cast<z_off_t>(second_bytes)));
}

}  // namespace framecast::files::mcap
