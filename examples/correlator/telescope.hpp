#pragma once

#include <array>
#include <complex>
#include <framecast/framecast.hpp>

namespace telescope {

constexpr auto kStream = "telescope/voltages";
constexpr std::size_t kAntennas = 8, kSamples = 256, kLags = 16;
constexpr framecast::Timeout kPatience = std::chrono::seconds(60);

struct Sample {
  std::int8_t re, im;

  [[nodiscard]] std::complex<double> value() const {
    return {static_cast<double>(re), static_cast<double>(im)};
  }
};
using Samples = std::array<Sample, kSamples>;

constexpr std::size_t delay_of(std::size_t antenna) {
  return 3 * antenna % kLags;
}

}  // namespace telescope
