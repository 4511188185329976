#pragma once

#include <zlib.h>

#include "engine/fail.hpp"
#include "files/input_file.hpp"

namespace framecast::files {

/// libarchive reads gzip too, but ignores its checksum, and so would give damaged data as good.
class Gunzip final : public InputFile::Decoder {
 public:
  static constexpr std::string_view kMagic = "\x1f\x8b";

  explicit Gunzip(InputFile file) : file_(std::move(file)) {
    constexpr int kWithGzipHeader = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kWithGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  ~Gunzip() override { inflateEnd(&stream_); }

  std::size_t read_some(Bytes bytes) override {
    const auto room = static_cast<uInt>(std::min<std::size_t>(bytes.size(), UINT32_MAX));
    stream_.next_out = reinterpret_cast<Bytef*>(bytes.data());
    for (stream_.avail_out = room; stream_.avail_out == room && has_input();) {
      inside_ = true;
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status == Z_BUF_ERROR) damaged("truncated gzip input");
      if (status != Z_OK && status != Z_STREAM_END)
        damaged(stream_.msg != nullptr ? stream_.msg : zError(status));
      if (status == Z_STREAM_END) next_member();
    }
    return room - stream_.avail_out;
  }

  void restart() override {
    file_.seek(0);
    stream_.avail_in = 0;
    next_member();
  }

  [[noreturn]] static void damaged(std::string_view why) {
    engine::fail(ErrorCode::invalid_argument,
                 "it does not unpack ({}); unless it is truncated or damaged, unpack it with its own tool",
                 why);
  }

 private:
  // Members may follow one another, and zeros may pad them.
  bool has_input() {
    for (;; ++stream_.next_in, --stream_.avail_in) {
      if (stream_.avail_in == 0) {
        stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
        stream_.avail_in = static_cast<uInt>(file_.read_some(input_));
      }
      if (inside_ || stream_.avail_in == 0 || *stream_.next_in != 0) return inside_ || stream_.avail_in > 0;
    }
  }

  void next_member() {
    inflateReset(&stream_);
    inside_ = false;
  }

  InputFile file_;
  std::vector<std::byte> input_ = std::vector<std::byte>(64U << 10U);
  z_stream stream_{};
  bool inside_ = false;  // A member.
};

}  // namespace framecast::files
