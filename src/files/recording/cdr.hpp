#pragma once

// As much of CDR as sensor_msgs needs. A message has a head of four bytes, and its numbers are aligned.

#include "files/recording/mcap_format.hpp"

namespace framecast::files::ros {

/// Little-endian. A number has 32 bits.
class CdrWriter {
 public:
  CdrWriter() { bytes_.put(std::uint8_t{0}, std::uint8_t{1}, std::uint16_t{0}); }

  CdrWriter& byte(std::size_t value) {
    bytes_.put(static_cast<std::uint8_t>(value));
    return *this;
  }
  CdrWriter& number(std::integral auto value) {
    while (bytes_.size() % 4 != 0) byte(0);
    bytes_.put(static_cast<std::uint32_t>(value));
    return *this;
  }
  CdrWriter& text(std::string_view letters) {
    number(letters.size() + 1).bytes_.put(ConstBytes(std::as_bytes(std::span(letters))));
    return byte(0);
  }
  [[nodiscard]] const mcap::Builder& built() const { return bytes_; }

 private:
  mcap::Builder bytes_;
};

/// Of either byte order. Throws at the message's end.
class CdrReader {
 public:
  explicit CdrReader(ConstBytes message) : size_(message.size()), fields_(message) {
    const ConstBytes head = fields_.bytes(4);
    if (head[0] != std::byte() || head[1] > std::byte(1)) mcap::damaged("a message is not plain CDR");
    swapped_ = head[1] == std::byte();
  }

  std::uint8_t byte() { return fields_.take<std::uint8_t>(); }
  std::uint32_t number() {
    while ((size_ - fields_.rest().size()) % 4 != 0) byte();
    const auto value = fields_.take<std::uint32_t>();
    return swapped_ ? __builtin_bswap32(value) : value;
  }
  ConstBytes bytes() { return fields_.bytes(number()); }
  std::string text() {
    const ConstBytes letters = bytes();
    return {reinterpret_cast<const char*>(letters.data()), std::max<std::size_t>(letters.size(), 1) - 1};
  }

 private:
  std::size_t size_;
  mcap::Cursor fields_;
  bool swapped_ = false;
};

}  // namespace framecast::files::ros
