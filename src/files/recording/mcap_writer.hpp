#pragma once

#include <cstdio>
#include <memory>
#include <optional>

#include "files/output_file.hpp"
#include "files/recording/compressor.hpp"

namespace framecast::files::mcap {

/// Writes an indexed MCAP file with every checksum, in memory that does not grow with
/// it. It only appends, so a file that is cut anywhere is good up to there. After it has thrown, it must not
/// be used.
class Writer {
 public:
  Writer(OutputFile& file, std::string library, Compression compression = Compression::none);

  std::uint16_t add_channel(const Channel& channel);
  /// Follows a message's data. If it is large, it is neither copied nor summed again.
  struct Tail {
    ConstBytes bytes;
    std::uint32_t crc;
    ConstBytes end{};  ///< A few more bytes.
  };

  void add(const Message& message, const Tail& tail);
  /// The next message lies in the same chunk.
  void add_before_next(const Message& message) { begin_message(message, 0); }
  /// Whether the kernel has every message so far.
  [[nodiscard]] bool flushed() const { return chunk_.size() == 0; }
  /// Hands every message so far to the kernel.
  void flush() { end_chunk({}); }
  /// Adds the summary, and waits for the disk. Does nothing if there is no channel.
  void finish();

 private:
  struct Span {
    std::uint64_t first = UINT64_MAX;
    std::uint64_t last = 0;
  };

  void write(std::initializer_list<ConstBytes> parts);
  std::uint16_t add_schema(const Schema& schema);
  void begin_message(const Message& message, std::size_t more);
  void end_chunk(const Tail& tail);
  void copy_chunk_indexes();

  OutputFile& file_;
  std::string library_;
  std::optional<Compressor> compressor_;
  std::map<Schema, std::uint16_t> schema_ids_;
  Builder schemas_;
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
