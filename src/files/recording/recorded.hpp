#pragma once

// What a recorder hands to be written.

#include <map>
#include <memory>
#include <variant>

#include "files/recording/recording_format.hpp"
#include "framecast/subscriber.hpp"

namespace framecast::files {

/// One stream's frames of one description.
struct Track {
  std::string stream;
  Description description;
};

struct Recorded {
  struct Payload {
    RecordedHead head;  ///< But for its first two fields.
    ConstBytes control;
    ConstBytes bytes;
  };
  struct Ending {
    std::string failure;  ///< Empty if the stream has ended well.
  };

  const Track* track;  ///< It lasts as long as the recording.
  std::uint64_t log_time;
  std::variant<Payload, Event, Ending> content;
  bool repeated = false;  ///< An event from before the file's start.
};

/// The events that a file must start with if it starts now: each publisher's arrival, and its open run's
/// start.
class Preamble {
 public:
  void note(const Recorded& recorded) {
    const auto* event = std::get_if<Event>(&recorded.content);
    if (event == nullptr) return;
    const bool last = event->kind == Event::Kind::finished || event->kind == Event::Kind::failed;
    const bool marker = event->kind == Event::Kind::marker;
    const Key arrival{event->epoch, std::nullopt};
    const Key run{event->epoch, event->source};
    if (event->kind == Event::Kind::joined) events_.insert_or_assign(arrival, recorded);
    if (marker && event->marker.kind == Marker::Kind::run_start) events_.insert_or_assign(run, recorded);
    if (marker && event->marker.kind == Marker::Kind::run_end) events_.erase(run);
    if (last) events_.erase(events_.lower_bound(arrival), events_.upper_bound({event->epoch, UINT64_MAX}));
  }

  template <class Write>
  void repeat(std::uint64_t log_time, Write write) const {
    for (const auto& [key, event] : events_) write(Recorded{event.track, log_time, event.content, true});
  }

 private:
  using Key = std::pair<std::uint64_t, std::optional<std::uint64_t>>;  // An epoch, and a run's source.
  std::map<Key, Recorded> events_;
};

}  // namespace framecast::files
