#pragma once

// Frames as detectors compress them. Each is also a chunk of the HDF5 filter of the same kind.

#include <optional>
#include <string_view>

#include "engine/basics.hpp"

namespace framecast::images {

enum class Compression : std::uint8_t { bslz4, bszstd, lz4, zstd, zlib };

/// By a description's format.
std::optional<Compression> compression_named(std::string_view format);

/// The size that the frame says it has once decompressed, if it says.
std::optional<std::size_t> stated_bytes(Compression compression, ConstBytes frame);

/// Throws unless the frame is sound, and fills `elements` exactly.
void decompress(Compression compression, ConstBytes frame, std::size_t element_bytes, Bytes elements);

/// Undoes bitshuffle alone, in blocks of so many bytes.
void unshuffle_bits(ConstBytes shuffled, std::size_t element_bytes, std::size_t block_bytes, Bytes elements);

}  // namespace framecast::images
