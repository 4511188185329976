#pragma once

#include "files/recording/mcap_writer.hpp"
#include "framecast/subscriber.hpp"

namespace framecast::files {

/// Writes streams to an MCAP file. After it has thrown, it must not be used.
class RecordingWriter {
 public:
  /// The channels of one stream's frames of one description.
  struct Track {
    std::uint16_t frames;
    std::uint16_t events;
  };

  RecordingWriter(OutputFile& file, const std::string& library) : mcap_(file, library) {}

  Track track(const std::string& stream, const Description& description);
  /// `payload` is the frame's, in host memory.
  void write(Track track, const Frame& frame, ConstBytes payload);
  void write(Track track, const Event& event);
  /// `failure` is empty if the stream has ended well.
  void end(Track track, const std::string& failure);

  /// Hands everything to the kernel, where this process's death cannot lose it. A full chunk does so too.
  void flush() { mcap_.flush(); }
  [[nodiscard]] bool flushed() const { return mcap_.flushed(); }
  void finish() { mcap_.finish(); }

 private:
  [[nodiscard]] std::uint64_t stamp() const;
  void write_event(Track track, const std::string& json);

  mcap::Writer mcap_;
  mcap::Builder head_;
  // Log times follow the steady clock, so that setting the system's does not disturb the pace.
  Duration clock_offset_ =
      std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
  std::map<std::pair<std::string, std::string>, Track> tracks_;  // By stream and description.
};

}  // namespace framecast::files
