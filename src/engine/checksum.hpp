#pragma once

#include "engine/basics.hpp"

namespace framecast::engine {

inline constexpr std::size_t kChecksumBytes = 4;
/// A sender checksums about this much at a time, so that the kernel's copy finds it in the cache.
inline constexpr std::size_t kCachedBytes = 256U << 10U;

/// The CRC-32C of two runs of bytes, end to end.
std::uint32_t crc32c(ConstBytes first, ConstBytes second = {});

/// Ends `head` with the CRC of the rest of it and of `body`.
void write_checksum(Bytes head, ConstBytes body = {});
/// Whether `head` ends as `write_checksum` leaves it.
bool has_good_checksum(ConstBytes head, ConstBytes body = {});

}  // namespace framecast::engine
