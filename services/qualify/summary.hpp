#pragma once

#include "qualify/direction.hpp"

namespace framecast::qualify {

struct Summary {
  std::string text;
  bool failed = false;
};

/// A verdict on each assumption, the rates, and every warning and failure with its fix.
Summary summarise(const std::vector<Direction>& directions);

}  // namespace framecast::qualify
