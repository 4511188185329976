#pragma once

#include <bit>
#include <memory>
#include <string_view>
#include <variant>

#include "engine/basics.hpp"
#include "files/assembly/layout.hpp"
#include "files/frame_source.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::files {

/// The number with its low `bits` set, from 1 to 64.
constexpr std::uint64_t low_bits(unsigned bits) {
  return UINT64_MAX >> (64 - bits);
}

/// Of up to 8 bytes.
inline std::uint64_t read_number(ConstBytes bytes, bool big_endian) {
  std::uint64_t number = 0;
  for (std::size_t place = 0; place < bytes.size(); ++place)
    number =
        number << 8U | std::to_integer<std::uint64_t>(bytes[big_endian ? place : bytes.size() - 1 - place]);
  return number;
}

/// What one packet brings to its frame.
struct Piece {
  /// A frame may hold more than data, as a SPEAD heap does. A section runs to the next.
  struct Section {
    std::size_t offset;
    bool data;
  };

  std::optional<std::uint64_t> source{};  ///< Absent if packets do not say.
  std::uint64_t number = 0;               ///< Its frame's.
  unsigned number_bits = 64;              ///< A number with fewer wraps round.
  std::size_t frame_bytes = 0;
  std::size_t offset = 0;  ///< The payload ends within the frame.
  ConstBytes payload{};
  bool lost = false;  ///< Its frame cannot be delivered, whatever else comes.
  std::optional<std::chrono::nanoseconds> capture_time{};
  std::vector<Section> sections{};
  std::uint32_t digest = 0;  ///< Of its whole datagram.
};

/// Why a datagram is no piece of a frame: a phrase that follows "it", and lasts for ever. Empty if that is in
/// order.
using Rejection = std::string_view;

/// Reads the packets of one layout. One thread at a time.
class PacketFormat : Immovable {
 public:
  struct Options {
    std::size_t ports = 1;
    std::optional<std::size_t> frame_bytes{};
    std::optional<std::uint64_t> frames_per_second{};  ///< Of each VDIF thread.
  };

  virtual ~PacketFormat() = default;

  /// `port` counts from zero. Throws if the stream can no longer be read rightly.
  virtual std::variant<Piece, Rejection> read(ConstBytes datagram, std::size_t port) = 0;
  /// For each datagram of a file, before the first `read`. Says why `read` will reject it, if it will.
  virtual std::optional<Rejection> survey(ConstBytes datagram) = 0;

  // These follow any survey.

  [[nodiscard]] virtual Description description() const = 0;
  /// From one frame's number to the next one's.
  [[nodiscard]] virtual std::uint64_t step() const { return 1; }
  /// The bytes of a frame for each bit in a mask of what it lacks.
  [[nodiscard]] virtual std::size_t mask_unit() const = 0;
  /// The most that one port can get for a frame, where that is known.
  [[nodiscard]] virtual std::optional<std::size_t> packets_per_frame() const = 0;
};

std::unique_ptr<PacketFormat> numbered_format(const Layout& layout, const PacketFormat::Options& options);
std::unique_ptr<PacketFormat> spead_format(const Layout& layout, const PacketFormat::Options& options);
std::unique_ptr<PacketFormat> vdif_format(const PacketFormat::Options& options);

}  // namespace framecast::files
