#pragma once

#include <functional>
#include <optional>

#include "framecast/core/limits.hpp"
#include "pipeline/recording/mcap_format.hpp"

namespace framecast::pipeline::mcap {

/// Reads an MCAP file's messages in the order that they are stored, with no index and no seeking. It holds
/// one chunk at a time, which may be compressed with zstd or lz4. Throws with the cause, but not the file's
/// name.
class Reader {
 public:
  /// Fills what it can of a span, and returns the count.
  using Fill = std::function<std::size_t(Bytes)>;
  static constexpr std::size_t kMostRecordBytes = limits::kFrameBytes + (64U << 20U);

  explicit Reader(Fill fill, std::size_t most_record_bytes = kMostRecordBytes);

  /// Its data is valid until the next call. Gives nothing at the end.
  std::optional<Message> next();
  /// Of a message that `next` has given.
  [[nodiscard]] const Channel& channel(std::uint16_t id) const { return channels_.at(id); }
  /// Whether the file has stopped short of its end.
  [[nodiscard]] bool cut() const { return cut_; }

 private:
  std::optional<Message> next_in_chunk();
  std::optional<Message> next_in_file();
  ConstBytes load(std::uint64_t bytes, bool keep);
  bool next_is_zero();
  void check_size(std::uint64_t bytes) const;
  void open_chunk(ConstBytes record);
  std::optional<Message> interpret(Opcode opcode, Cursor fields);

  Fill fill_;
  std::size_t most_record_bytes_;
  std::vector<std::byte> record_;
  std::vector<std::byte> unpacked_;
  Cursor chunk_;
  std::optional<std::byte> opcode_;  // The next record's.
  std::map<std::uint16_t, std::string> schemas_;
  std::map<std::uint16_t, Channel> channels_;
  bool over_ = false;
  bool cut_ = false;
};

}  // namespace framecast::pipeline::mcap
