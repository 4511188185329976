#pragma once

#include "framecast/core/description.hpp"

namespace framecast {

/// A point between two of a publisher's frames.
struct Marker {
  enum class Kind : std::uint8_t {
    run_start,  ///< Until the run ends, a subscriber that joins late gets this first.
    run_end,
    remark,  ///< Neither opens nor closes a run.
  };

  Kind kind = Kind::remark;
  Attributes metadata{};

  bool operator==(const Marker&) const = default;
};

}  // namespace framecast
