#pragma once

#include <cstdio>
#include <memory>

#include "files/output_file.hpp"
#include "files/recording/mcap_format.hpp"

namespace framecast::files::mcap {

/// Writes an indexed MCAP file of uncompressed chunks, with every checksum, in memory that does not grow with
/// it. It only appends, so a file that is cut anywhere is good up to there. After it has thrown, it must not
/// be used.
class Writer {
 public:
  Writer(OutputFile& file, std::string library);

  std::uint16_t add_channel(const Channel& channel);
  /// The message's data is followed by `tail`, which is neither copied nor summed again if it is large.
  void add(const Message& message, ConstBytes tail = {}, std::uint32_t tail_crc = 0);
  /// Whether the kernel has every message so far.
  [[nodiscard]] bool flushed() const { return chunk_.size() == 0; }
  /// Hands every message so far to the kernel.
  void flush() { end_chunk({}, 0); }
  /// Adds the summary, and waits for the disk. Does nothing if there is no channel.
  void finish();

 private:
  struct Span {
    std::uint64_t first = UINT64_MAX;
    std::uint64_t last = 0;
  };

  void write(std::initializer_list<ConstBytes> parts);
  void end_chunk(ConstBytes tail, std::uint32_t tail_crc);
  void copy_chunk_indexes();

  OutputFile& file_;
  std::string library_;
  std::uint32_t crc_ = 0;  // Of the section so far: the data, or the summary.
  Builder channels_;
  std::vector<std::uint64_t> counts_;  // Messages, by channel.
  Span times_;
  std::uint32_t chunks_ = 0;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> chunk_indexes_;  // A temporary file.

  Builder chunk_;
  Span chunk_times_;
  std::map<std::uint16_t, Builder> message_indexes_;
};

}  // namespace framecast::files::mcap
