#pragma once

#include <algorithm>

#include "engine/fail.hpp"
#include "framecast/core/description.hpp"

namespace framecast::files {

/// The different descriptions that one recorded stream has had, in the order that they came.
class Descriptions {
 public:
  static constexpr std::size_t kMost = 4096;

  /// Gives its place.
  std::size_t add(const Description& description) {
    if (last_ < all_.size() && all_[last_] == description) return last_;
    last_ = static_cast<std::size_t>(std::ranges::find(all_, description) - all_.begin());
    if (last_ == kMost) engine::fail(ErrorCode::exhausted, "a stream has more than {} descriptions", kMost);
    if (last_ == all_.size()) all_.push_back(description);
    return last_;
  }

  [[nodiscard]] const std::vector<Description>& all() const { return all_; }

 private:
  std::vector<Description> all_;
  std::size_t last_ = 0;
};

}  // namespace framecast::files
