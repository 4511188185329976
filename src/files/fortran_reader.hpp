#pragma once

#include "files/input_file.hpp"
#include "files/npy.hpp"

namespace framecast::files {

/// Takes frames from an array whose first axis is the fastest. The file is one column for each element of a
/// frame, so every frame is spread over all of it. Each pass over the file gathers a block of frames.
class FortranReader {
 public:
  static constexpr std::size_t kBlockBytes = 256U << 20U;

  /// The array must not be empty.
  explicit FortranReader(const NpyHeader& header, std::size_t block_bytes = kBlockBytes);

  /// Gives the frame with its last axis fastest.
  void read(const InputFile& file, std::size_t number, Bytes frame);

 private:
  void gather(const InputFile& file);

  NpyHeader header_;
  std::size_t element_;
  std::size_t columns_ = 1;
  std::size_t most_;  // Frames in a block.
  std::size_t first_ = 0;
  std::size_t count_ = 0;
  std::vector<std::byte> block_;  // Each column's `count_` elements, in the order of a frame's.
};

}  // namespace framecast::files
