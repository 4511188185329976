#pragma once

#include <lz4frame.h>
#include <zstd.h>

#include "files/recording/mcap_format.hpp"

namespace framecast::files::mcap {

/// Compresses chunks at the fastest ordinary level, since a recorder must keep up.
class Compressor {
 public:
  explicit Compressor(Compression kind) : kind_(kind) {}

  [[nodiscard]] Compression kind() const { return kind_; }

  /// The parts, end to end. Valid until the next call.
  ConstBytes compress(std::span<const ConstBytes> parts) {
    joined_.clear();
    for (const ConstBytes part : parts) joined_.put(part);
    const ConstBytes from = joined_.bytes();
    const bool lz4 = kind_ == Compression::lz4;
    packed_.resize(std::max(packed_.size(), lz4 ? LZ4F_compressFrameBound(from.size(), nullptr)
                                                : ZSTD_compressBound(from.size())));
    const std::size_t bytes =
        lz4 ? LZ4F_compressFrame(packed_.data(), packed_.size(), from.data(), from.size(), nullptr)
            : ZSTD_compress(packed_.data(), packed_.size(), from.data(), from.size(), 1);
    if (bytes > packed_.size()) throw std::bad_alloc();  // With room enough, nothing else fails.
    return ConstBytes(packed_).first(bytes);
  }

 private:
  Compression kind_;
  Builder joined_;
  std::vector<std::byte> packed_;
};

}  // namespace framecast::files::mcap
