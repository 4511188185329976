#pragma once

#include <condition_variable>
#include <mutex>
#include <string>

#include "engine/basics.hpp"

namespace framecast::engine {

/// Writes lines to standard error from a thread of its own, so that nobody waits for a pipe that is not being
/// read. Lines that find the queue full are counted, and the count is written in their place. Thread-safe.
class LineQueue : Immovable {
 public:
  void add(std::string_view line);
  /// Waits until all has been written, or the time has passed.
  void drain(Duration most);

 private:
  void write_all();

  std::mutex mutex_;
  std::condition_variable idle_;
  std::string waiting_;
  std::size_t dropped_ = 0;
  bool writing_ = false;  // The thread runs, which it does only while there is something to write.
};

}  // namespace framecast::engine
