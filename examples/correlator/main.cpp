// Finds each antenna's delay. A gather aligns the digitisers' frames by sample count, and zeroes those that
// are absent.
#include <algorithm>
#include <array>
#include <complex>
#include <iostream>

#include "telescope.hpp"

int main() try {
  using namespace telescope;
  framecast::Gather gather(framecast::Client::connect(), kStream,
                           {.sources = {0, 1, 2, 3, 4, 5, 6, 7}, .depth = 32, .deadline = kPatience});
  std::array<std::array<std::complex<double>, kLags>, kAntennas> sums{};
  for (;;) {
    const auto block = gather.next(kPatience);
    if (block.outcome() == framecast::Outcome::ended) break;
    for (const auto& row : std::span(block->as<std::array<Samples, kAntennas>>(), block->rows()))
      for (std::size_t antenna = 0; antenna < kAntennas; ++antenna)
        for (std::size_t lag = 0; lag < kLags; ++lag)
          for (std::size_t i = lag; i < kSamples; ++i)
            sums[antenna][lag] += row[antenna][i].value() * std::conj(row[0][i - lag].value());
  }

  bool right = true;
  for (std::size_t antenna = 0; antenna < kAntennas; ++antenna) {
    const auto* peak = std::ranges::max_element(sums[antenna], {}, [](auto sum) { return std::norm(sum); });
    const auto delay = static_cast<std::size_t>(peak - sums[antenna].begin());
    std::cout << "antenna " << antenna << ": delay " << delay << '\n';
    right &= delay == delay_of(antenna);
  }
  const framecast::GatherStats stats = gather.stats();
  std::cout << stats.present << " frames gathered, " << stats.absent
            << " absent: " << (right ? "right" : "WRONG") << '\n';
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "framecast-correlator: " << error.what() << '\n';
  return 1;
}
