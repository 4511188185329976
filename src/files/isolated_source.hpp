#pragma once

#include <functional>

#include "files/frame_source.hpp"

namespace framecast::files {

/// Frames of one size that a library decodes from a file, in order.
class StackReader : Immovable {
 public:
  virtual ~StackReader() = default;

  /// The frames before it have been read, unless `number` is zero.
  virtual void read(std::uint64_t number, Bytes frame) = 0;

  Description description;
  std::uint64_t frames = 0;
  std::string warning;
};

/// A reader whose opening takes long because there is much to check calls this now and then, to get more
/// time.
/// `next_bytes` are what its next step must decode.
void made_progress(std::size_t next_bytes = 0);

/// Runs the reader that `open` makes in a process of its own, with caps on memory and on processor time. A
/// file that crashes its library, or sends that into a loop, then only fails. `name` is for errors after the
/// opening.
std::unique_ptr<FrameSource> open_isolated(const std::string& name,
                                           const std::function<std::unique_ptr<StackReader>()>& open);

}  // namespace framecast::files
