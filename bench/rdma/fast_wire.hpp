#pragma once

#include <atomic>
#include <thread>

#include "standin/fabric.hpp"

namespace framecast::bench {

/// A stand-in for a card that is never the limit. It takes over the UD queue pairs of the tests' stand-in,
/// for one publisher and one subscriber, and checks nothing. For each group, a thread matches sends with
/// receives and copies their headers. Make it after the fabric and before any stream.
class FastWire : Immovable {
 public:
  enum class Payloads : std::uint8_t {
    stay,    ///< The queue pair does nothing with them.
    by_cpu,  ///< Copied in runs, between host memory.
    by_gpu,  ///< Copied in runs, by the GPU's copy engine.
  };

  struct Counters {
    std::uint64_t packets = 0;
    std::uint64_t overruns = 0;  ///< Packets that found no receive posted.
    std::uint64_t max_posted = 0;
  };

  explicit FastWire(Payloads payloads);
  ~FastWire();

  static Counters counters();
};

}  // namespace framecast::bench
