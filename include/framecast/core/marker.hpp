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

constexpr std::string_view to_string(Marker::Kind kind) {
  switch (kind) {
    case Marker::Kind::run_start: return "run_start";
    case Marker::Kind::run_end: return "run_end";
    case Marker::Kind::remark: break;
  }
  return "remark";
}

}  // namespace framecast
