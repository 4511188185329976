#pragma once

#include <deque>
#include <memory>

#include "framecast/core/limits.hpp"
#include "mcast/wire.hpp"

namespace framecast::mcast {

/// A publisher's markers and declared drops, until every subscriber has been told them.
class EventLog {
 public:
  /// A number of stream events, and the size of their metadata.
  struct Amount {
    std::size_t count = 0;
    std::size_t bytes = 0;

    [[nodiscard]] bool exceeds(Amount limit) const { return count > limit.count || bytes > limit.bytes; }
  };

  /// So much stays for subscribers that start in the history, or join again.
  static constexpr Amount kKept{1024, std::size_t{16} << 20U};
  /// No more is ever kept for anybody.
  static constexpr Amount kMax{limits::kUnreadMarkers, limits::kUnreadMarkerBytes};

  struct Content {
    StreamEvent stream_event;  ///< Without its lane sequence number and its metadata.
    std::vector<std::byte> metadata;
  };
  using Shared = std::shared_ptr<const Content>;

  /// How far one subscriber has been told.
  struct Bookmark {
    std::uint32_t next = 0;
    Shared open_run{};  ///< Comes before `next`.
    std::size_t offset = 0;
  };

  /// `ordinal` is that of the frame that will follow it.
  void add(Shared content, std::uint64_t ordinal) {
    entries_.push_back({content, ordinal, open_run_, bytes_});
    bytes_ += content->metadata.size();
    if (content->stream_event.kind == static_cast<std::uint8_t>(Marker::Kind::run_end)) open_run_.reset();
    if (content->stream_event.kind == static_cast<std::uint8_t>(Marker::Kind::run_start))
      open_run_ = std::move(content);
  }

  /// Forgets all but the newest `needed`, or kKept.
  void trim(std::size_t needed) {
    for (; entries_.size() > needed && since(first_).exceeds(kKept); ++first_) entries_.pop_front();
  }

  [[nodiscard]] std::uint32_t end() const { return first_ + static_cast<std::uint32_t>(entries_.size()); }
  [[nodiscard]] bool has(std::uint32_t number) const { return number - first_ <= entries_.size(); }
  /// The stream events from this one on, which the log has.
  [[nodiscard]] Amount since(std::uint32_t number) const {
    return {end() - number, number == end() ? 0 : bytes_ - entries_[number - first_].bytes_before};
  }

  /// For a subscriber that starts at this stream event, or as near as the log reaches.
  [[nodiscard]] Bookmark join_at(std::uint32_t number) const {
    if (!has(number)) number = first_;
    return {number, number == end() ? open_run_ : entries_[number - first_].open_run};
  }

  /// Passes to `tell` the stream events up to the frame `ordinal`. Returns false if that had no room for one.
  template <class Tell>
  bool tell(Bookmark& bookmark, std::uint64_t ordinal, Tell tell_one) const {
    while (bookmark.open_run ||
           (bookmark.next != end() && entries_[bookmark.next - first_].ordinal <= ordinal)) {
      const Content& content =
          bookmark.open_run ? *bookmark.open_run : *entries_[bookmark.next - first_].content;
      const ConstBytes rest = ConstBytes(content.metadata).subspan(bookmark.offset);
      StreamEvent stream_event = content.stream_event;
      stream_event.metadata = rest.first(std::min(rest.size(), kMaxTextBytes));
      stream_event.continues = rest.size() > kMaxTextBytes ? 1 : 0;
      if (!tell_one(stream_event)) return false;
      bookmark.offset = stream_event.continues != 0 ? bookmark.offset + kMaxTextBytes : 0;
      if (stream_event.continues == 0 && !std::exchange(bookmark.open_run, nullptr)) ++bookmark.next;
    }
    return true;
  }

 private:
  struct Entry {
    Shared content;
    std::uint64_t ordinal;
    Shared open_run;  ///< Just before it.
    std::size_t bytes_before;
  };

  std::deque<Entry> entries_;
  std::uint32_t first_ = 0;
  std::size_t bytes_ = 0;  // Of all the metadata that was ever added.
  Shared open_run_;
};

}  // namespace framecast::mcast
