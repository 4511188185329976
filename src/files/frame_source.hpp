#pragma once

#include <memory>
#include <optional>

#include "engine/basics.hpp"
#include "engine/net/address.hpp"
#include "framecast/core/description.hpp"

namespace framecast::files {

inline constexpr std::size_t kMaxDatagramBytes = 65527;
inline constexpr std::string_view kSensorScheme = "udp://";

/// Frames from outside Framecast: a file, a pipe or a sensor.
class FrameSource {
 public:
  struct Sample {
    std::optional<std::size_t> bytes{};  ///< Absent if no frame has come yet: read again.
    std::optional<std::chrono::nanoseconds> capture_time{};
    std::uint64_t dropped = 0;  ///< Frames that were lost just before it.
    std::optional<std::uint64_t> source{};
    std::size_t port = 0;      ///< Of a capture's datagram, counted from the first that was chosen.
    engine::Address sender{};  ///< Of the same.
  };

  virtual ~FrameSource() = default;

  [[nodiscard]] virtual const Description& description() const = 0;
  /// `frame` holds the description's largest. Returns nothing at the end. A signal may make it throw.
  virtual std::optional<Sample> read(Bytes frame) = 0;

  /// How many frames one pass has, if it can `rewind`.
  [[nodiscard]] virtual std::optional<std::uint64_t> length() const { return std::nullopt; }
  virtual void rewind() {}
  /// Whether its frames bring their times, from the past.
  [[nodiscard]] virtual bool timed() const { return false; }
  /// Whether it cannot be made to wait.
  [[nodiscard]] virtual bool live() const { return false; }
  /// Makes a live source end after the frames that have already reached this host.
  virtual void stop() {}
};

/// UDP ports that follow each other.
struct PortRange {
  static constexpr std::size_t kMaxPorts = 64;

  /// From "7502" or "50001-50008".
  static std::optional<PortRange> parse(std::string_view text);

  std::uint16_t first = 0;
  std::size_t count = 1;

  [[nodiscard]] bool contains(std::uint16_t port) const { return port >= first && port < first + count; }
};

struct SourceOptions {
  std::optional<std::size_t> frame_bytes{};  ///< Of a raw record, or of the largest datagram.
  std::optional<PortRange> ports{};          ///< In a capture.
  std::string dataset{};                     ///< In an archive or an HDF5 file.
  std::string interface{};                   ///< On which to join a sensor's multicast group.
  std::uint64_t source = 0;                  ///< Of the first sensor that is heard. Others count up from it.
  // What raw records or a sensor's datagrams hold. A file that has shapes may still be given a format.
  std::vector<std::size_t> shape{};
  std::optional<DType> dtype{};
  std::string format{};
};

struct DescribedSource {
  std::unique_ptr<FrameSource> frames;
  Description description;  ///< Theirs, with what the options add.
};

/// `place` is a file, a folder of TIFF files, "-" for standard input, or udp://HOST:PORT. Throws with the
/// cause and what to do.
DescribedSource open_source(const std::string& place, const SourceOptions& options);

}  // namespace framecast::files
