#pragma once

#include <cstdint>
#include <string_view>

namespace framecast {

/// Which frames a subscriber gets. Markers and the end of the stream reach every kind.
enum class Delivery : std::uint8_t {
  lossless,     ///< Every frame from the join, in order. Holds the publisher back, up to its stall limit.
  best_effort,  ///< Frames in order, each repaired and kept until a deadline. Never holds it back.
  latest,       ///< The newest whole frame. Never holds it back.
  worker,       ///< Each frame goes to one member of a group, and on to another unless it is marked done.
};

/// Whether it may skip frames, and so never holds a publisher back.
constexpr bool is_lossy(Delivery delivery) {
  return delivery == Delivery::best_effort || delivery == Delivery::latest;
}

constexpr std::string_view to_string(Delivery delivery) {
  switch (delivery) {
    case Delivery::best_effort: return "best-effort";
    case Delivery::latest: return "latest";
    case Delivery::worker: return "worker";
    case Delivery::lossless: break;
  }
  return "lossless";
}

}  // namespace framecast
