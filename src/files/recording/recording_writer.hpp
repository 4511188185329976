#pragma once

#include "files/recording/mcap_writer.hpp"
#include "files/recording/recorded.hpp"
#include "files/recording/ros_messages.hpp"

namespace framecast::files {

/// Writes streams to one MCAP file. After it has thrown, it must not be used.
class RecordingWriter {
 public:
  RecordingWriter(OutputFile& file, const std::string& library, mcap::Compression compression)
      : mcap_(file, library, compression) {}

  void write(const Recorded& recorded);

  /// Hands everything to the kernel, where this process's death cannot lose it. A full chunk does so too.
  void flush() { mcap_.flush(); }
  [[nodiscard]] bool flushed() const { return mcap_.flushed(); }
  void finish() { mcap_.finish(); }

 private:
  struct Channels {
    std::uint16_t frames = 0;
    std::uint16_t events = 0;
    std::uint16_t payloads = 0;           ///< With a wrapper.
    std::optional<ros::Wrapper> wrapper;  ///< If other programs know a message for such frames.
  };

  const Channels& channels_of(const Track& track);
  void write_frame(const Channels& channels, std::uint64_t log_time, const Recorded::Payload& frame);

  mcap::Writer mcap_;
  mcap::Builder head_;
  std::map<const Track*, Channels> channels_;
};

}  // namespace framecast::files
