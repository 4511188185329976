#pragma once

#include <deque>

#include "files/recording/recorded.hpp"

namespace framecast::files {

/// Copies of what a recorder has had lately, for one that writes nothing before a trigger.
class Backlog {
 public:
  Backlog(Duration span, std::size_t most_bytes) : span_(span), most_bytes_(most_bytes) {}

  void add(const Recorded& recorded) {
    Kept& kept = kept_.emplace_back(Kept{recorded, {}});
    if (auto* frame = std::get_if<Recorded::Payload>(&kept.recorded.content)) {
      const std::size_t bytes = frame->control.size() + frame->bytes.size();
      if (spare_.capacity() == bytes) kept.bytes = std::exchange(spare_, {});
      kept.bytes.clear();
      kept.bytes.reserve(bytes);
      for (const ConstBytes part : {frame->control, frame->bytes})
        kept.bytes.insert(kept.bytes.end(), part.begin(), part.end());
      frame->bytes = ConstBytes(kept.bytes).last(frame->bytes.size());
      frame->control = ConstBytes(kept.bytes).first(frame->control.size());
    }
    bytes_ += cost_of(kept);
    // Only a frame ages others, so those before a sensor's silence are kept.
    while (std::holds_alternative<Recorded::Payload>(recorded.content) &&
           Duration(recorded.log_time - kept_.front().recorded.log_time) > span_)
      drop_oldest();
    for (; bytes_ > most_bytes_ && kept_.size() > 1; overflowed_ = true) drop_oldest();
  }

  /// Whether it has had to forget something that was not yet old.
  [[nodiscard]] bool overflowed() const { return overflowed_; }

  /// Oldest first.
  template <class Write>
  void drain(Write write) {
    if (!kept_.empty()) before_.repeat(kept_.front().recorded.log_time, write);
    for (; !kept_.empty(); kept_.pop_front()) write(kept_.front().recorded);
  }

 private:
  struct Kept {
    Recorded recorded;
    std::vector<std::byte> bytes;
  };

  static std::size_t cost_of(const Kept& kept) {
    std::size_t bytes = sizeof kept + kept.bytes.capacity();
    if (const auto* event = std::get_if<Event>(&kept.recorded.content)) {
      for (const auto& [name, value] : event->marker.metadata) bytes += name.size() + value.size();
    }
    return bytes;
  }

  void drop_oldest() {
    Kept& oldest = kept_.front();
    before_.note(oldest.recorded);
    bytes_ -= cost_of(oldest);
    if (oldest.bytes.capacity() >= spare_.capacity()) spare_ = std::move(oldest.bytes);
    kept_.pop_front();
  }

  Duration span_;
  std::size_t most_bytes_;
  std::deque<Kept> kept_;
  std::vector<std::byte> spare_;  // For the next frame of its size, as fresh pages are slow.
  std::size_t bytes_ = 0;
  Preamble before_;
  bool overflowed_ = false;
};

}  // namespace framecast::files
