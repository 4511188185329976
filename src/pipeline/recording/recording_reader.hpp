#pragma once

#include <variant>

#include "framecast/publisher.hpp"
#include "pipeline/recording/mcap_reader.hpp"

namespace framecast::pipeline {

/// Reads an MCAP file as streams. Another program's topic is a stream of bytes. Throws as its reader does.
class RecordingReader {
 public:
  struct Stream {
    std::string name;
    Description description;
    bool foreign = false;  ///< Its largest frame is not known.
    bool events = false;   ///< Of the channel that it was read from.
  };

  struct Payload {
    ConstBytes bytes;
    FrameOptions options;
  };
  struct Mark {
    Marker marker;
    std::uint64_t source;
  };
  struct Loss {
    std::uint64_t count;
  };
  struct Ending {
    std::string failure;
  };

  /// Valid until the next call. An event that a publisher cannot repeat has no content.
  struct Entry {
    const Stream* stream;
    std::uint64_t log_time;
    std::variant<std::monostate, Payload, Mark, Loss, Ending> content{};
  };

  explicit RecordingReader(mcap::Reader mcap) : mcap_(std::move(mcap)) {}

  std::optional<Entry> next();
  [[nodiscard]] bool cut() const { return mcap_.cut(); }

 private:
  mcap::Reader mcap_;
  std::map<std::uint16_t, Stream> streams_;  // By channel.
};

}  // namespace framecast::pipeline
