#pragma once

#include <memory>

#include "engine/basics.hpp"
#include "framecast/subscriber.hpp"

namespace framecast::files {

/// What is known of a frame besides its payload. Some formats keep it.
struct FrameFacts {
  std::uint64_t index = 0;
  std::int64_t capture_ns = 0;
  std::uint64_t source = 0;
  std::uint64_t sequence = 0;
  ConstBytes control{};
  ConstBytes present{};  ///< For a gather's row: 1 or 0 for each source.

  static FrameFacts of(const Frame& frame) {
    return {frame.index(), frame.capture_time().count(), frame.source(), frame.sequence(), frame.control()};
  }
};

/// What a file is to hold.
struct Contents {
  std::string stream;
  bool events = true;  ///< Whether the sink is told of them.
  /// If not empty, each frame is a gather's row of these sources, and its only facts are `index` and
  /// `present`.
  std::vector<std::uint64_t> gathered{};
};

/// A file that takes one stream's frames. When a write fails, it is left with its whole frames.
class FrameSink : Immovable {
 public:
  virtual ~FrameSink() = default;

  /// An existing file is replaced only now. The description is for a file that gets no frame.
  virtual void begin(const Description& description) = 0;
  /// A frame may wait in a buffer until `flush`.
  virtual void write(const Description& description, ConstBytes frame, const FrameFacts& facts) = 0;
  virtual void note(const Event& /*event*/) {}
  /// Hands the kernel a complete file of the frames so far.
  virtual void flush() = 0;
  /// As `flush`, and waits for the disk, which may only then report a failure.
  virtual void finish() = 0;
  /// How many whole frames the kernel has.
  [[nodiscard]] virtual std::uint64_t frames() const = 0;
};

/// Of the format that the name promises, and otherwise of raw bytes. "-" is standard output. Throws if the
/// file cannot be written, or exists and is not to be replaced.
std::unique_ptr<FrameSink> open_sink(const std::string& path, bool replace, const Contents& contents);

}  // namespace framecast::files
