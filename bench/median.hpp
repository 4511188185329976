#pragma once

#include <algorithm>
#include <vector>

namespace framecast::bench {

inline double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

}  // namespace framecast::bench
