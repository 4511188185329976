#include "images/compression.hpp"

#include <lz4.h>
#include <zlib.h>
#include <zstd.h>

#include <array>
#include <climits>
#include <vector>

#include "engine/fail.hpp"

namespace framecast::images {
namespace {

// The blocked kinds start with their whole size in 8 bytes and a block's in 4. Each block starts with its
// compressed size in 4. All are big-endian.
constexpr std::size_t kBlockedHeadBytes = 12;

void expect_sound(bool sound) {
  engine::refuse_if(!sound, "a compressed frame is damaged, or has another size than its shape");
}

ConstBytes take_front(ConstBytes& rest, std::size_t bytes) {
  expect_sound(bytes <= rest.size());
  return std::exchange(rest, rest.subspan(bytes)).first(bytes);
}

std::size_t take_big_endian(ConstBytes& rest, std::size_t bytes) {
  std::size_t number = 0;
  for (const std::byte digit : take_front(rest, bytes))
    number = number << 8U | std::to_integer<std::size_t>(digit);
  return number;
}

void expand_block(bool zstd, ConstBytes from, Bytes to) {
  if (zstd) return expect_sound(ZSTD_decompress(to.data(), to.size(), from.data(), from.size()) == to.size());
  expect_sound(from.size() <= INT_MAX && to.size() <= INT_MAX &&
               std::cmp_equal(LZ4_decompress_safe(reinterpret_cast<const char*>(from.data()),
                                                  reinterpret_cast<char*>(to.data()),
                                                  static_cast<int>(from.size()), static_cast<int>(to.size())),
                              to.size()));
}

// Of a square of bits, with a row in each byte.
std::uint64_t transposed(std::uint64_t square) {
  for (const auto& [shift, mask] : {std::pair<unsigned, std::uint64_t>{7, 0x00AA00AA00AA00AA},
                                    {14, 0x0000CCCC0000CCCC},
                                    {28, 0x00000000F0F0F0F0}}) {
    const std::uint64_t swapped = (square ^ square >> shift) & mask;
    square ^= swapped ^ swapped << shift;
  }
  return square;
}

// A block has the lowest bit of every element, then the next bit of every element, and so on.
void unshuffle_block(const std::byte* planes, std::size_t element_bytes, Bytes to) {
  const std::size_t plane_bytes = to.size() / element_bytes / 8;
  for (std::size_t byte = 0; byte < element_bytes; ++byte, planes += 8 * plane_bytes) {
    for (std::size_t group = 0; group < plane_bytes; ++group) {
      std::uint64_t square = 0;
#pragma GCC unroll 8
      for (std::size_t bit = 0; bit < 8; ++bit)
        square |= std::to_integer<std::uint64_t>(planes[bit * plane_bytes + group]) << 8 * bit;
      square = transposed(square);
#pragma GCC unroll 8
      for (std::size_t one = 0; one < 8; ++one)
        to[(8 * group + one) * element_bytes + byte] = static_cast<std::byte>(square >> 8 * one);
    }
  }
}

// Blocks hold whole groups of eight elements. Those that are left over follow as they are.
template <class NextPlanes>
void unshuffle_blocks(ConstBytes& rest, std::size_t element_bytes, std::size_t block_bytes, Bytes to,
                      NextPlanes next_planes) {
  const std::size_t group_bytes = 8 * element_bytes;
  expect_sound(element_bytes > 0 && block_bytes > 0 && block_bytes % group_bytes == 0);
  while (to.size() >= group_bytes) {
    const std::size_t bytes = std::min(block_bytes, to.size() / group_bytes * group_bytes);
    unshuffle_block(next_planes(bytes), element_bytes, to.first(bytes));
    to = to.subspan(bytes);
  }
  copy_bytes(take_front(rest, to.size()), to.data());
}

void expand_lz4_blocks(ConstBytes rest, std::size_t block_bytes, Bytes to) {
  expect_sound(block_bytes > 0 || to.empty());
  while (!to.empty()) {
    const Bytes block = to.first(std::min(block_bytes, to.size()));
    const ConstBytes stored = take_front(rest, take_big_endian(rest, 4));
    if (stored.size() == block.size()) {
      copy_bytes(stored, block.data());  // It would not shrink.
    } else {
      expand_block(false, stored, block);
    }
    to = to.subspan(block.size());
  }
}

}  // namespace

std::optional<Compression> compression_named(std::string_view format) {
  constexpr std::array<std::string_view, 5> kNames{"bslz4", "bszstd", "lz4", "zstd", "zlib"};
  const auto* name = std::ranges::find(kNames, format);
  return name == kNames.end() ? std::nullopt : std::optional(static_cast<Compression>(name - kNames.begin()));
}

std::optional<std::size_t> stated_bytes(Compression compression, ConstBytes frame) {
  if (compression == Compression::zlib) return std::nullopt;
  if (compression != Compression::zstd)
    return frame.size() < kBlockedHeadBytes ? 0 : take_big_endian(frame, 8);
  const auto bytes = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (bytes == ZSTD_CONTENTSIZE_UNKNOWN) return std::nullopt;
  return bytes == ZSTD_CONTENTSIZE_ERROR ? 0 : bytes;
}

void decompress(Compression compression, ConstBytes frame, std::size_t element_bytes, Bytes elements) {
  if (compression == Compression::zstd) return expand_block(true, frame, elements);
  if (compression == Compression::zlib) {
    uLongf bytes = elements.size();
    return expect_sound(uncompress(reinterpret_cast<Bytef*>(elements.data()), &bytes,
                                   reinterpret_cast<const Bytef*>(frame.data()), frame.size()) == Z_OK &&
                        bytes == elements.size());
  }
  expect_sound(take_big_endian(frame, 8) == elements.size());
  const std::size_t block_bytes = take_big_endian(frame, 4);
  if (compression == Compression::lz4) return expand_lz4_blocks(frame, block_bytes, elements);
  std::vector<std::byte> planes;
  unshuffle_blocks(frame, element_bytes, block_bytes, elements, [&](std::size_t bytes) {
    planes.resize(bytes);
    expand_block(compression == Compression::bszstd, take_front(frame, take_big_endian(frame, 4)), planes);
    return planes.data();
  });
}

void unshuffle_bits(ConstBytes shuffled, std::size_t element_bytes, std::size_t block_bytes, Bytes elements) {
  unshuffle_blocks(shuffled, element_bytes, block_bytes, elements,
                   [&](std::size_t bytes) { return take_front(shuffled, bytes).data(); });
}

}  // namespace framecast::images
