#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "framecast/core/description.hpp"

namespace framecast::files {

/// How a sensor cuts its frames into packets. docs/packets.md has the file that declares one.
struct Layout {
  enum class Protocol : std::uint8_t {
    numbered,  ///< Equal packets, each with its frame's number and its own at fixed places.
    spead,
    vdif,
  };

  /// A whole number in a packet.
  struct Field {
    std::size_t offset = 0;
    std::size_t bytes = 0;
    unsigned shift = 0;      ///< Low bits that are not part of it.
    unsigned bits = 0;       ///< Above those.
    std::uint64_t item = 0;  ///< For SPEAD, in place of the above: an immediate item's id.
    std::uint64_t first = 0;
    std::uint64_t step = 1;
  };

  Protocol protocol = Protocol::numbered;
  bool big_endian = false;
  std::optional<Field> frame{};
  std::optional<Field> packet{};
  std::optional<Field> source{};
  std::size_t payload_offset = 0;
  std::size_t payload_bytes = 0;
  std::size_t packets = 1;  ///< Of a frame, to one port.
  std::vector<std::size_t> shape{};
  DType dtype = DType::u8;
};

/// "jungfrau", "spead", "vdif" or a TOML file's path. Throws with the line and the cause.
Layout load_layout(const std::string& name);

}  // namespace framecast::files
