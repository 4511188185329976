#pragma once

#include <deque>
#include <memory>

#include "mcast/wire.hpp"

namespace framecast::mcast {

/// A publisher's markers and declared drops, until every subscriber has been told them.
class NoteLog {
 public:
  /// This many stay for subscribers that start in the history, or join again.
  static constexpr std::size_t kKept = 1024;

  struct Content {
    Note note;  ///< Without its turn and its metadata.
    std::vector<std::byte> metadata;
  };
  using Shared = std::shared_ptr<const Content>;

  /// How far one subscriber has been told.
  struct Cursor {
    std::uint32_t next = 0;
    Shared open_run{};  ///< Comes before `next`.
    std::size_t offset = 0;
  };

  /// `ordinal` is that of the frame that will follow it.
  void add(Shared content, std::uint64_t ordinal) {
    entries_.push_back({content, ordinal, open_run_});
    if (content->note.kind == static_cast<std::uint8_t>(Marker::Kind::run_end)) open_run_.reset();
    if (content->note.kind == static_cast<std::uint8_t>(Marker::Kind::run_start))
      open_run_ = std::move(content);
  }

  /// Forgets all but the newest `needed`, or kKept.
  void trim(std::size_t needed) {
    for (; entries_.size() > std::max(needed, kKept); ++first_) entries_.pop_front();
  }

  [[nodiscard]] std::uint32_t end() const { return first_ + static_cast<std::uint32_t>(entries_.size()); }
  [[nodiscard]] bool has(std::uint32_t number) const { return number - first_ <= entries_.size(); }
  [[nodiscard]] std::size_t untold(const Cursor& cursor) const { return end() - cursor.next; }

  /// For a subscriber that starts at this note, or as near as the log reaches.
  [[nodiscard]] Cursor join_at(std::uint32_t number) const {
    if (!has(number)) number = first_;
    return {number, number == end() ? open_run_ : entries_[number - first_].open_run};
  }

  /// Passes to `tell` the notes up to the frame `ordinal`. Returns false if that had no room for one.
  template <class Tell>
  bool tell(Cursor& cursor, std::uint64_t ordinal, Tell tell_one) const {
    while (cursor.open_run || (cursor.next != end() && entries_[cursor.next - first_].ordinal <= ordinal)) {
      const Content& content = cursor.open_run ? *cursor.open_run : *entries_[cursor.next - first_].content;
      const ConstBytes rest = ConstBytes(content.metadata).subspan(cursor.offset);
      Note note = content.note;
      note.metadata = rest.first(std::min(rest.size(), kMostTextBytes));
      note.continues = rest.size() > kMostTextBytes ? 1 : 0;
      if (!tell_one(note)) return false;
      cursor.offset = note.continues != 0 ? cursor.offset + kMostTextBytes : 0;
      if (note.continues == 0 && !std::exchange(cursor.open_run, nullptr)) ++cursor.next;
    }
    return true;
  }

 private:
  struct Entry {
    Shared content;
    std::uint64_t ordinal;
    Shared open_run;  ///< Just before it.
  };

  std::deque<Entry> entries_;
  std::uint32_t first_ = 0;
  Shared open_run_;
};

}  // namespace framecast::mcast
