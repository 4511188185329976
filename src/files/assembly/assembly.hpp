#pragma once

#include "files/assembly/assembler.hpp"

namespace framecast::files {

/// Frames that are put together from the packets of a sensor or a file, in buffers of the caller's.
class Assembly : Immovable {
 public:
  struct Options {
    std::string layout{};  ///< As for `load_layout`.
    std::optional<std::size_t>
        reorder{};  ///< Frames that may be open at once. By default about 128 MiB of them.
    /// How long a frame waits for its next packet, unless they come from a regular file.
    Duration deadline = std::chrono::milliseconds(500);
    std::optional<std::uint64_t> frames_per_second{};
  };

  /// Packets that went into no frame. Those that do not follow the layout are unfit too.
  struct Counts : Assembler::Counts {
    std::uint64_t overflowed = 0;   ///< A socket had no room for them.
    std::uint64_t lost_at_end = 0;  ///< Frames, at least, that were in those which no later packet followed.
  };

  /// `place` is as for `open_source`, but a sensor may have a range of ports.
  static std::unique_ptr<Assembly> open(const std::string& place, const SourceOptions& reading,
                                        const Options& options);

  virtual ~Assembly() = default;

  [[nodiscard]] const PacketFormat& format() const { return *format_; }
  /// How many it must be lent. Lend one more for each frame that it gives.
  [[nodiscard]] std::size_t buffers() const { return config_.buffers; }
  virtual void lend(Assembler::Buffer buffer) = 0;
  /// Gives nothing at the end, or after a short wait. A signal may make it throw.
  virtual std::optional<Assembler::Frame> next() = 0;
  [[nodiscard]] virtual bool ended() = 0;
  [[nodiscard]] virtual Counts counts() = 0;

  /// Whether it cannot be made to wait.
  [[nodiscard]] virtual bool live() const { return false; }
  /// Makes a live one end after the packets that have already reached this host.
  virtual void stop() {}
  [[nodiscard]] virtual bool can_rewind() const { return false; }
  virtual void rewind() {}

 protected:
  Assembly(std::unique_ptr<PacketFormat> format, const Options& options);

  PacketFormat& packet_format() { return *format_; }
  [[nodiscard]] const Assembler::Config& config() const { return config_; }

 private:
  std::unique_ptr<PacketFormat> format_;
  Assembler::Config config_;
};

}  // namespace framecast::files
