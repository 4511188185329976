#pragma once

#include <bit>

#include "cli/signals.hpp"
#include "files/recording/recording_pass.hpp"

namespace framecast::cli {

/// Chooses the largest frame of each of another program's topics, which its file does not state. It looks
/// only at the start, so that a long recording begins at once.
class MessageSizes {
 public:
  MessageSizes() = default;

  explicit MessageSizes(const std::string& path) {
    constexpr std::uint64_t kLookAheadBytes = 32U << 20U;
    files::RecordingPass ahead(path);
    try {
      while (ahead.bytes_read() < kLookAheadBytes && stop_signal() == 0) {
        const std::optional<files::RecordingReader::Entry> entry = ahead.next();
        all_seen_ = !entry;
        if (!entry) break;
        if (const auto* frame = std::get_if<files::RecordingReader::Payload>(&entry->content))
          note(entry->stream->name, frame->bytes.size());
      }
    } catch (const Error&) {
      return;  // The replay says why, once it has come so far.
    }
  }

  /// Enough for a message of `bytes`, with room to grow unless the whole file has been seen.
  std::size_t frame_bytes(const std::string& stream, std::size_t bytes) {
    constexpr std::size_t kLeastGuess = 4096;
    const std::size_t largest = note(stream, bytes);
    if (all_seen_) return std::max<std::size_t>(largest, 1);
    return std::max(largest,
                    std::clamp(std::bit_ceil(largest + largest / 2), kLeastGuess, limits::kFrameBytes));
  }

 private:
  std::size_t note(const std::string& stream, std::size_t bytes) {
    std::size_t& largest = largest_[stream];
    return largest = std::max(largest, bytes);
  }

  std::map<std::string, std::size_t> largest_;
  bool all_seen_ = false;
};

}  // namespace framecast::cli
