#include "images/shrink.hpp"

#include <bit>
#include <cmath>
#include <numbers>

#include "images/elements.hpp"

namespace framecast::images {
namespace {

constexpr std::size_t kMaxCurves = 8;

/// A picture as runs of samples.
struct Signals {
  const Picture& picture;
  bool upright = picture.width() <= 4 && picture.height() > picture.width();

  [[nodiscard]] std::size_t count() const {
    return std::min(upright ? picture.width() : picture.height(), kMaxCurves);
  }
  [[nodiscard]] std::size_t length() const { return upright ? picture.height() : picture.width(); }
  [[nodiscard]] std::complex<float> sample(std::size_t signal, std::size_t at) const {
    return load_complex(picture.dtype(), upright ? picture.at(signal, at) : picture.at(at, signal));
  }
};

template <class Level>
Tile envelopes(std::size_t curves, std::size_t length, Region region, std::size_t columns, Level level) {
  region = Region{region.x, 0, region.width, curves}.within(length, curves);
  Tile tile{region, std::min(columns, region.width), curves, 2, length};
  for (std::size_t curve = 0; curve < curves; ++curve) {
    for (std::size_t column = 0; column < tile.width; ++column) {
      float lowest = NAN;
      float highest = NAN;
      for (std::size_t at = column * region.width / tile.width; at < (column + 1) * region.width / tile.width;
           ++at) {
        const float one = level(curve, region.x + at);
        lowest = std::fmin(lowest, one);
        highest = std::fmax(highest, one);
      }
      tile.levels.insert(tile.levels.end(), {lowest, highest});
    }
  }
  return tile;
}

// The transform of a power of two of samples that lie `stride` apart.
void fourier(const std::complex<float>* samples, std::size_t stride, std::span<std::complex<float>> bins) {
  const std::size_t half = bins.size() / 2;
  if (half == 0) {
    bins[0] = *samples;
    return;
  }
  fourier(samples, 2 * stride, bins.first(half));
  fourier(samples + stride, 2 * stride, bins.last(half));
  const std::complex<double> step = std::polar(1.0, -std::numbers::pi / static_cast<double>(half));
  std::complex<double> turn = 1;
  for (std::size_t bin = 0; bin < half; ++bin, turn *= step) {
    const std::complex<float> odd = std::complex<float>(turn) * bins[half + bin];
    bins[half + bin] = bins[bin] - odd;
    bins[bin] += odd;
  }
}

// A complex tone of amplitude one has a power of one.
std::vector<float> power_of(const Signals& signals, std::size_t signal, std::size_t size) {
  constexpr std::size_t kMaxWindows = 8;
  const std::size_t windows = std::min(signals.length() / size, kMaxWindows);
  const auto length = static_cast<float>(size);
  std::vector<float> power(size);
  std::vector<std::complex<float>> samples(size);
  std::vector<std::complex<float>> bins(size);
  for (std::size_t window = 0; window < windows; ++window) {
    for (std::size_t at = 0; at < size; ++at) {
      const float hann = 1 - std::cos(2 * std::numbers::pi_v<float> * static_cast<float>(at) / length);
      samples[at] = hann / length * signals.sample(signal, window * size + at);
    }
    fourier(samples.data(), 1, bins);
    for (std::size_t bin = 0; bin < size; ++bin)
      power[bin] += std::norm(bins[bin]) / static_cast<float>(windows);
  }
  return power;
}

}  // namespace

Region Region::within(std::size_t columns, std::size_t rows) const {
  const std::size_t left = std::min(x, columns - 1);
  const std::size_t top = std::min(y, rows - 1);
  return {left, top, std::clamp<std::size_t>(width, 1, columns - left),
          std::clamp<std::size_t>(height, 1, rows - top)};
}

Plot usual_plot(const Picture& picture) {
  if (picture.coloured() || std::min(picture.height(), picture.width()) > 4) return Plot::image;
  return is_complex(picture.dtype()) ? Plot::spectrum : Plot::waveform;
}

Tile shrink(const Picture& picture, Region region, std::size_t columns, std::size_t rows) {
  region = region.within(picture.width(), picture.height());
  const std::size_t across = divide_up(region.width, columns);
  const std::size_t down = divide_up(region.height, rows);
  Tile tile{region, divide_up(region.width, across), divide_up(region.height, down),
            picture.coloured() ? 3U : 1U, picture.width()};
  tile.levels.reserve(tile.width * tile.height * tile.channels);
  std::vector<float> highest(picture.coloured() ? 0 : region.width);
  for (std::size_t top = 0; top < region.height; top += down) {
    const std::size_t bottom = std::min(top + down, region.height);
    std::ranges::fill(highest, -INFINITY);
    for (std::size_t y = top; y < bottom && !picture.coloured(); ++y)
      raise_levels(picture.dtype(), picture.at(region.x, region.y + y), highest);
    for (std::size_t left = 0; left < region.width; left += across) {
      const std::size_t right = std::min(left + across, region.width);
      if (picture.coloured()) {
        const Picture::Colour colour =
            picture.colour(region.x + (left + right) / 2, region.y + (top + bottom) / 2);
        tile.levels.insert(tile.levels.end(), colour.begin(), colour.end());
      } else {
        tile.levels.push_back(std::ranges::max(std::span(highest).subspan(left, right - left)));
      }
    }
  }
  return tile;
}

std::vector<float> sample_levels(const Picture& picture, Region region) {
  constexpr std::size_t kSamples = 8192;
  region = region.within(picture.width(), picture.height());
  const std::size_t pixels = region.width * region.height;
  const std::size_t step = divide_up(pixels, kSamples) | 1U;  // Odd, or it might keep to a few columns.
  std::vector<float> levels;
  for (std::size_t at = 0; at < pixels; at += step) {
    const Picture::Colour colour = picture.colour(region.x + at % region.width, region.y + at / region.width);
    levels.insert(levels.end(), colour.begin(), colour.begin() + (picture.coloured() ? 3 : 1));
  }
  return levels;
}

Tile waveform(const Picture& picture, Region region, std::size_t columns) {
  const Signals signals{picture};
  const std::size_t parts = is_complex(picture.dtype()) ? 2 : 1;
  return envelopes(std::min(signals.count() * parts, kMaxCurves), signals.length(), region, columns,
                   [&](std::size_t curve, std::size_t at) {
                     const std::complex<float> sample = signals.sample(curve / parts, at);
                     return curve % parts == 0 ? sample.real() : sample.imag();
                   });
}

Tile spectrum(const Picture& picture, Region region, std::size_t columns) {
  constexpr float kFloor = 1e-20F;
  const Signals signals{picture};
  const std::size_t size = std::bit_floor(std::min<std::size_t>(signals.length(), 4096));
  const bool complex = is_complex(picture.dtype());
  std::vector<std::vector<float>> powers(signals.count());
  for (std::size_t signal = 0; signal < powers.size(); ++signal)
    powers[signal] = power_of(signals, signal, size);
  return envelopes(powers.size(), complex ? size : divide_up(size, 2), region, columns,
                   [&](std::size_t curve, std::size_t bin) {
                     return 10 * std::log10(powers[curve][complex ? (bin + size / 2) % size : bin] + kFloor);
                   });
}

}  // namespace framecast::images
