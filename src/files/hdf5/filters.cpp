#include "files/hdf5/filters.hpp"

#include <blosc.h>
#include <liblzf/lzf.h>

#include <array>
#include <memory>

#include "engine/fail.hpp"

namespace framecast::files::hdf5 {
namespace {

using images::Compression;
using Parameters = std::span<const unsigned>;

// As The HDF Group has registered them.
constexpr H5Z_filter_t kLzf = 32000;
constexpr H5Z_filter_t kBlosc = 32001;
constexpr H5Z_filter_t kLz4 = 32004;
constexpr H5Z_filter_t kBitshuffle = 32008;
constexpr H5Z_filter_t kZstd = 32015;

// Bitshuffle's parameters are its version in two numbers, an element's size, a block's elements and one of
// these.
constexpr unsigned kThenLz4 = 2;
constexpr unsigned kThenZstd = 3;

/// A decoded chunk, in memory that the library can take over.
class Decoded {
 public:
  Bytes make(std::size_t bytes) {
    memory_.reset(H5allocate_memory(bytes, false));
    if (!memory_) throw std::bad_alloc();
    return {static_cast<std::byte*>(memory_.get()), bytes_ = bytes};
  }
  void shorten(std::size_t bytes) { bytes_ = bytes; }
  [[nodiscard]] std::size_t size() const { return bytes_; }
  void* release() { return memory_.release(); }

 private:
  std::unique_ptr<void, herr_t (*)(void*)> memory_{nullptr, H5free_memory};
  std::size_t bytes_ = 0;
};

unsigned parameter(Parameters parameters, std::size_t at) {
  return at < parameters.size() ? parameters[at] : 0;
}

void expand(Compression compression, ConstBytes chunk, std::size_t element_bytes, Decoded& decoded) {
  images::decompress(compression, chunk, element_bytes,
                     decoded.make(images::stated_bytes(compression, chunk).value_or(0)));
}

void decode_bitshuffle(Parameters parameters, ConstBytes chunk, Decoded& decoded) {
  const std::size_t element = std::max(parameter(parameters, 2), 1U);
  if (const unsigned then = parameter(parameters, 4); then != 0)
    return expand(then == kThenZstd ? Compression::bszstd : Compression::bslz4, chunk, element, decoded);
  const std::size_t stated = parameter(parameters, 3);
  const std::size_t block = stated > 0 ? stated : std::max<std::size_t>(8192 / element / 8 * 8, 128);
  images::unshuffle_bits(chunk, element, block * element, decoded.make(chunk.size()));
}

void decode_lz4(Parameters /*parameters*/, ConstBytes chunk, Decoded& decoded) {
  expand(Compression::lz4, chunk, 1, decoded);
}

void decode_zstd(Parameters /*parameters*/, ConstBytes chunk, Decoded& decoded) {
  expand(Compression::zstd, chunk, 1, decoded);
}

void decode_blosc(Parameters /*parameters*/, ConstBytes chunk, Decoded& decoded) {
  std::size_t bytes = 0;
  if (blosc_cbuffer_validate(chunk.data(), chunk.size(), &bytes) != 0) return;
  decoded.shorten(static_cast<std::size_t>(
      std::max(blosc_decompress_ctx(chunk.data(), decoded.make(bytes).data(), bytes, 1), 0)));
}

// Its third parameter is the chunk's size, to which an earlier filter may have added a checksum.
void decode_lzf(Parameters parameters, ConstBytes chunk, Decoded& decoded) {
  const unsigned room = parameter(parameters, 2) + 64;
  decoded.shorten(
      lzf_decompress(chunk.data(), static_cast<unsigned>(chunk.size()), decoded.make(room).data(), room));
}

// Gives zero for a failure.
template <void (*Decode)(Parameters, ConstBytes, Decoded&)>
std::size_t filter(unsigned flags, std::size_t count, const unsigned* parameters, std::size_t bytes,
                   std::size_t* capacity, void** chunk) try {
  Decoded decoded;
  if ((flags & H5Z_FLAG_REVERSE) != 0)
    Decode({parameters, count}, {static_cast<std::byte*>(*chunk), bytes}, decoded);
  if (decoded.size() == 0) return 0;
  H5free_memory(std::exchange(*chunk, decoded.release()));
  return *capacity = decoded.size();
} catch (const std::exception&) {
  return 0;
}

}  // namespace

void register_filters() {
  const auto add = [](H5Z_filter_t id, const char* name, H5Z_func_t function) {
    const H5Z_class2_t kind{H5Z_CLASS_T_VERS, id, 1, 1, name, nullptr, nullptr, function};
    checked(H5Zregister(&kind));
  };
  add(kLzf, "lzf", filter<decode_lzf>);
  add(kBlosc, "blosc", filter<decode_blosc>);
  add(kLz4, "lz4", filter<decode_lz4>);
  add(kBitshuffle, "bitshuffle", filter<decode_bitshuffle>);
  add(kZstd, "zstd", filter<decode_zstd>);
}

void declare_filter(hid_t creation, Compression compression, std::size_t element_bytes) {
  if (compression == Compression::zlib) {
    checked(H5Pset_deflate(creation, 1));
  } else if (compression == Compression::lz4 || compression == Compression::zstd) {
    checked(H5Pset_filter(creation, compression == Compression::lz4 ? kLz4 : kZstd, H5Z_FLAG_MANDATORY, 0,
                          nullptr));
  } else {
    const std::array<unsigned, 5> parameters{0, 4, static_cast<unsigned>(element_bytes), 0,
                                             compression == Compression::bslz4 ? kThenLz4 : kThenZstd};
    checked(H5Pset_filter(creation, kBitshuffle, H5Z_FLAG_MANDATORY, parameters.size(), parameters.data()));
  }
}

}  // namespace framecast::files::hdf5
