#pragma once

#include <variant>

#include "files/recording/foreign_topics.hpp"
#include "files/recording/mcap_reader.hpp"
#include "framecast/publisher.hpp"
#include "framecast/subscriber.hpp"

namespace framecast::files {

/// Reads an MCAP file as streams. Another program's topic is a stream of bytes. Throws as its reader does.
class RecordingReader {
 public:
  struct Stream {
    std::string name;
    Description description;
    bool foreign = false;      ///< Its largest frame is not known.
    bool events = false;       ///< Of the channel that it was read from.
    bool summed = false;       ///< Each frame has a checksum of its own.
    std::string plain_name{};  ///< These two are as in `ForeignTopics::Topic`.
    std::vector<std::string> warnings{};
  };

  struct Payload {
    ConstBytes bytes;
    FrameOptions options;
  };
  struct Ending {
    std::string failure;
  };

  /// Valid until the next call. An event that a publisher cannot repeat has no content.
  struct Entry {
    const Stream* stream;
    std::uint64_t log_time;
    std::variant<std::monostate, Payload, Event, Ending> content{};
    // The publisher that it came from, as far as the file says.
    std::optional<std::uint64_t> epoch{};
    std::optional<std::uint64_t> source{};
  };

  explicit RecordingReader(mcap::Reader mcap) : mcap_(std::move(mcap)) {}

  /// Goes on with the next file of the same recording.
  void continue_with(mcap::Reader mcap) {
    mcap_ = std::move(mcap);
    streams_.clear();
  }

  std::optional<Entry> next();
  [[nodiscard]] bool cut() const { return mcap_.cut(); }

 private:
  Stream stream_of(const mcap::Channel& channel);

  mcap::Reader mcap_;
  ForeignTopics foreign_;
  std::map<std::uint16_t, Stream> streams_;  // By channel.
};

}  // namespace framecast::files
