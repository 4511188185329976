#pragma once

#include <deque>
#include <variant>

#include "files/recording/foreign_topics.hpp"
#include "files/recording/mcap_reader.hpp"
#include "framecast/publisher.hpp"
#include "framecast/subscriber.hpp"

namespace framecast::files {

/// Reads an MCAP file as streams. Another program's topic is a stream of bytes, or of shaped frames if it
/// has ROS 2's images. Throws as its reader does.
class RecordingReader {
 public:
  struct Stream {
    std::string name;
    Description description;
    bool foreign = false;      ///< Unless it has a shape, its largest frame is not known.
    bool events = false;       ///< Of the channel that it was read from.
    bool summed = false;       ///< Each frame has a checksum of its own.
    bool linked = false;       ///< Each frame has a `PayloadLink`.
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

  /// Where an entry lies.
  struct Place {
    std::size_t part;
    mcap::Place message;
  };

  /// Valid until the next call, but for its stream, which is valid until it is given with another
  /// description. An event that a publisher cannot repeat has no content.
  struct Entry {
    const Stream* stream;
    std::uint64_t log_time;
    std::variant<std::monostate, Payload, Event, Ending> content{};
    // The publisher that it came from, as far as the file says.
    std::optional<std::uint64_t> epoch{};
    std::optional<std::uint64_t> source{};
    std::uint64_t sequence = 0;
    Place place{};
    bool skimmed = false;  ///< Its payload has the right size, and is otherwise of no use.
  };

  explicit RecordingReader(mcap::Reader mcap) { continue_with(std::move(mcap)); }

  /// Goes on with the next file of the same recording.
  void continue_with(mcap::Reader mcap);
  /// The part's own file must be open.
  void go_to(const Place& place);
  /// That of the part that it is reading.
  mcap::Reader& mcap() { return parts_[part_].mcap; }

  std::optional<Entry> next();

 private:
  struct Channel {
    Stream stream;
    bool images = false;
    std::optional<Stream> shaped{};  ///< As its last image was.
    Description image{};             ///< What that said of itself.
  };

  struct Part {
    mcap::Reader mcap;
    std::map<std::uint16_t, Channel> channels{};
  };

  Stream stream_of(const mcap::Channel& channel);
  Channel& channel_of(const mcap::Message& message);
  void read_foreign(const mcap::Message& message, Channel& channel, Entry& entry);
  bool read_frame(ConstBytes data, Entry& entry);

  std::deque<Part> parts_;
  std::size_t part_ = 0;
  ForeignTopics foreign_;
  std::vector<std::byte>
      copy_;  // Of a linked frame's control block, or of an image whose bytes were swapped.
};

}  // namespace framecast::files
