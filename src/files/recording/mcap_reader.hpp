#pragma once

#include <functional>
#include <optional>

#include "files/recording/mcap_format.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::files::mcap {

/// Reads an MCAP file's messages in the order that they are stored, with no index. It holds
/// one chunk at a time, which may be compressed with zstd or lz4. Throws with the cause, but not the file's
/// name.
class Reader {
 public:
  /// Fills what it can of a span, and returns the count.
  using Fill = std::function<std::size_t(Bytes)>;
  static constexpr std::size_t kMaxRecordBytes = limits::kFrameBytes + (64U << 20U);

  explicit Reader(Fill fill, std::size_t max_record_bytes = kMaxRecordBytes);

  /// For a file of `size` bytes, in which `seek` can move. Only then do the next two work.
  void allow_seeking(std::function<void(std::uint64_t)> seek, std::uint64_t size);
  /// Skims uncompressed chunks that end before this log time, at a cost that follows their messages' count.
  void skim_before(std::uint64_t log_time) { skim_before_ = log_time; }
  /// Reading goes on, and checks, from a message that it has given before.
  void go_to(Place place);
  /// Frees its buffers.
  void rest();

  /// Its data is valid until the next call. Gives nothing at the end.
  std::optional<Message> next();
  /// Those that have been read so far, by id.
  [[nodiscard]] const std::map<std::uint16_t, Channel>& channels() const { return channels_; }
  /// Whether the file has stopped short of its end.
  [[nodiscard]] bool cut() const { return cut_; }

 private:
  std::optional<Message> next_in_chunk();
  std::optional<Message> next_in_file();
  std::size_t fill(Bytes bytes);
  ConstBytes load(std::uint64_t bytes, bool keep);
  void move_to(std::uint64_t offset);
  bool data_follows(std::uint64_t bytes);
  ConstBytes skim_chunk(std::uint64_t bytes);
  bool next_is_zero();
  void check_size(std::uint64_t bytes) const;
  void open_chunk(ConstBytes record);
  void catalogue(const Cursor& fields);
  std::optional<Message> interpret(Opcode opcode, Cursor fields);

  Fill fill_;
  std::size_t max_record_bytes_;
  std::vector<std::byte> record_;
  std::vector<std::byte> unpacked_;
  ConstBytes records_;  // Of the chunk.
  Cursor chunk_;        // Those that are left.
  std::function<void(std::uint64_t)> seek_;
  std::uint64_t size_ = 0;
  std::uint64_t offset_ = 0;
  std::uint64_t opcode_offset_ = 0;
  Place place_;
  std::uint64_t skim_before_ = 0;
  bool skimmed_ = false;             // This record.
  bool moved_ = false;               // So the data's checksum is not known.
  std::optional<std::byte> opcode_;  // The next record's.
  std::uint32_t crc_ = 0;            // Of all that has been read.
  std::uint32_t crc_before_opcode_ = 0;
  std::map<std::uint16_t, std::shared_ptr<const Schema>> schemas_;
  std::size_t catalogue_bytes_ = 0;  // Of those and the channels.
  std::map<std::uint16_t, Channel> channels_;
  bool over_ = false;
  bool cut_ = false;
};

}  // namespace framecast::files::mcap
