#pragma once

#include <map>
#include <set>

#include "gstreamer/element.hpp"

namespace framecast::gst {

/// A publisher whose slots are lent to the elements before the sink, so that they write frames in place. Such
/// an element may go on reading one after it is published, as a decoder does. The slot is not used again
/// until it has let go. Thread-safe.
class Window : public std::enable_shared_from_this<Window> {
 public:
  Window(Publisher opened, std::size_t slots) : publisher(std::move(opened)), slots_(slots) {}

  /// One that no element holds.
  Result<Slot> acquire(Timeout timeout);
  /// A buffer in a slot. The outcome is `ended` if the elements hold too many, so that it must be elsewhere.
  Result<Owned<GstBuffer>> lend(Timeout timeout);
  /// The slot that this buffer is in, unless it is in none of this window's, or has been published already.
  std::optional<Slot> reclaim(GstBuffer& buffer);

  Publisher publisher;

 private:
  struct Loan;

  std::size_t slots_;
  std::mutex mutex_;
  std::set<std::size_t> held_;          // By elements.
  std::map<std::size_t, Slot> parked_;  // Acquired again while they were.
};

/// Gives the window's buffers or, when it has none to lend, ordinary ones. A wait for one ends when `pad`
/// flushes.
GstBufferPool* make_pool(std::shared_ptr<Window> window, GstPad* pad);

}  // namespace framecast::gst
