#pragma once

#include "framecast/subscriber.hpp"
#include "pipeline/recording/mcap_writer.hpp"

namespace framecast::pipeline {

/// Writes streams to an MCAP file. After it has thrown, it must not be used.
class RecordingWriter {
 public:
  /// One stream's channels.
  struct Track {
    std::uint16_t frames;
    std::uint16_t events;
  };

  RecordingWriter(OutputFile& file, const std::string& library) : mcap_(file, library) {}

  Track add_stream(const std::string& name, const Description& description);
  /// `payload` is the frame's, in host memory.
  void write(Track track, const Frame& frame, ConstBytes payload);
  void write(Track track, const Event& event);
  /// `failure` is empty if the stream has ended well.
  void end(Track track, const std::string& failure);

  /// Call it often. It hands what has waited for `age` to the kernel, where this process's death cannot lose
  /// it.
  void flush_older_than(Duration age);
  void finish() { mcap_.finish(); }

 private:
  std::uint64_t stamp();
  void write_event(Track track, const std::string& json);

  mcap::Writer mcap_;
  mcap::Builder head_;
  // Log times follow the steady clock, so that setting the system's does not disturb the pace.
  Duration clock_offset_ =
      std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
  Time unflushed_since_ = kNever;
};

}  // namespace framecast::pipeline
