#pragma once

// The parts of MCAP (https://mcap.dev/spec) that Framecast writes or reads. A record is an opcode, a 64-bit
// length and fields; all are little-endian, as are the hosts that Framecast runs on.

#include <memory>
#include <vector>

#include "engine/basics.hpp"
#include "engine/fail.hpp"
#include "framecast/core/description.hpp"

namespace framecast::files::mcap {

inline constexpr std::string_view kMagic = "\x89MCAP0\r\n";
inline constexpr std::size_t kRecordHeadBytes = 9;

enum class Opcode : std::uint8_t {
  header = 1,
  footer = 2,
  schema = 3,
  channel = 4,
  message = 5,
  chunk = 6,
  message_index = 7,
  chunk_index = 8,
  statistics = 11,
  summary_offset = 14,
  data_end = 15,
};

struct Schema {
  std::string name;
  std::string encoding;
  std::string data;

  auto operator<=>(const Schema&) const = default;
};

struct Channel {
  std::string topic;
  std::string encoding;
  Attributes metadata{};
  std::shared_ptr<const Schema> schema{};
};

/// Where a message lies.
struct Place {
  std::uint64_t record = 0;  ///< The offset in the file of its chunk, or of itself.
  std::uint64_t within = 0;  ///< Its offset among that chunk's records.
};

struct Message {
  std::uint16_t channel = 0;
  std::uint32_t sequence = 0;
  std::uint64_t log_time = 0;
  std::uint64_t publish_time = 0;
  ConstBytes data{};
  Place place{};
  bool skimmed = false;  ///< Nothing of it was checked, and only the start of large data was read.
};

enum class Compression : std::uint8_t { none, zstd, lz4 };

constexpr std::string_view to_string(Compression compression) {
  return compression == Compression::zstd ? "zstd" : compression == Compression::lz4 ? "lz4" : "none";
}

[[noreturn]] inline void damaged(std::string_view what) {
  engine::fail(ErrorCode::invalid_argument, "it is damaged: {}; copy it again, or try mcap recover", what);
}

/// Appends fields. Numbers take their own width; text and bytes go as they are.
class Builder {
 public:
  template <class... Fields>
  Builder& put(const Fields&... fields) {
    (put_one(fields), ...);
    return *this;
  }

  /// A whole record, but for `more` bytes that the caller adds.
  template <class... Fields>
  Builder& record(Opcode opcode, std::size_t more, const Fields&... fields) {
    const std::size_t start = put(opcode, std::uint64_t{0}).size();
    const std::uint64_t length = put(fields...).size() - start + more;
    copy_bytes(std::as_bytes(std::span(&length, 1)), &bytes_[start - sizeof length]);
    return *this;
  }

  [[nodiscard]] ConstBytes bytes() const { return bytes_; }
  [[nodiscard]] std::size_t size() const { return bytes_.size(); }
  void clear() { bytes_.clear(); }

 private:
  void put_one(ConstBytes bytes) { bytes_.insert(bytes_.end(), bytes.begin(), bytes.end()); }
  /// After its length, as is a nested builder.
  void put_one(const std::string& text) {
    put(static_cast<std::uint32_t>(text.size()), std::as_bytes(std::span(text)));
  }
  void put_one(const Builder& part) { put(static_cast<std::uint32_t>(part.size()), part.bytes()); }
  template <class Number>
    requires std::is_scalar_v<Number>
  void put_one(Number number) {
    put_one(ConstBytes(std::as_bytes(std::span(&number, 1))));
  }

  std::vector<std::byte> bytes_;
};

/// Takes fields from the front of a record. Throws at its end.
class Cursor {
 public:
  explicit Cursor(ConstBytes bytes = {}) : rest_(bytes) {}

  [[nodiscard]] ConstBytes rest() const { return rest_; }

  ConstBytes bytes(std::size_t count) {
    if (count > rest_.size()) damaged("a field runs past the end of its record");
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }

  template <class Number>
  Number take() {
    Number number{};
    copy_bytes(bytes(sizeof number), reinterpret_cast<std::byte*>(&number));
    return number;
  }

  std::string text() {
    const ConstBytes letters = bytes(take<std::uint32_t>());
    return {reinterpret_cast<const char*>(letters.data()), letters.size()};
  }

 private:
  ConstBytes rest_;
};

}  // namespace framecast::files::mcap
