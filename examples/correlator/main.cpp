// Eight digitisers see the same noise, each with its own delay. A correlator aligns their frames by sample
// count, and finds the delays. One digitiser drops some frames, and says so.

#include <algorithm>
#include <array>
#include <complex>
#include <framecast/framecast.hpp>
#include <iostream>
#include <map>

namespace {

using namespace framecast;

constexpr std::size_t kAntennas = 8, kSamples = 256, kFrames = 512, kBatch = 16, kLags = 16;
constexpr std::size_t kFaulty = 5, kDropAt = 10 * kBatch, kDropped = 2 * kBatch;
constexpr Timeout kPatience = std::chrono::seconds(60);
constexpr auto kStream = "telescope/voltages";

struct Sample {
  std::int8_t re, im;
};
using Block = std::array<Sample, kSamples>;
using Sums = std::array<std::array<std::complex<double>, kLags>, kAntennas>;

constexpr std::size_t delay_of(std::size_t antenna) {
  return 3 * antenna % kLags;
}

Sample sky(std::uint64_t time) {
  time = (time ^ (time >> 30U)) * 0xbf58476d1ce4e5b9U;
  time = (time ^ (time >> 27U)) * 0x94d049bb133111ebU;
  return {static_cast<std::int8_t>(time >> 56U), static_cast<std::int8_t>(time >> 48U)};
}

int digitise(std::size_t antenna) {
  auto output = Client::connect().publisher(
      kStream, {.shape = {kSamples}, .dtype = DType::ci8, .slots = 4 * kBatch, .source = antenna});
  output.wait_for(1, kPatience).check();
  for (std::size_t frame = 0; frame < kFrames;) {
    if (antenna == kFaulty && frame == kDropAt) {
      output.declare_dropped(kDropped);
      frame += kDropped;
    }
    std::vector<Slot> slots;
    while (slots.size() < kBatch) output.acquire(slots, kBatch - slots.size(), kPatience).check();
    std::vector<FrameOptions> options;
    for (const Slot& slot : slots) {
      const std::uint64_t first = frame++ * kSamples;
      for (std::size_t i = 0; i < kSamples; ++i) slot.as<Sample>()[i] = sky(first + i - delay_of(antenna));
      options.push_back({.index = first});
    }
    output.publish(slots, options);
  }
  output.finish(kPatience).check();
  return 0;
}

void accumulate(const std::map<std::uint64_t, Block>& blocks, Sums& sums) {
  const auto value = [](Sample sample) { return std::complex<double>(sample.re, sample.im); };
  const Block& reference = blocks.at(0);
  for (const auto& [antenna, block] : blocks)
    for (std::size_t lag = 0; lag < kLags; ++lag)
      for (std::size_t i = lag; i < kSamples; ++i)
        sums.at(antenna)[lag] += value(block[i]) * std::conj(value(reference[i - lag]));
}

int correlate() {
  auto input = Client::connect().subscriber(
      kStream, {.shape = {kSamples}, .dtype = DType::ci8, .publishers = kAntennas});
  // Copies, by index and source: frames held for a late digitiser would stall the early ones.
  std::map<std::uint64_t, std::map<std::uint64_t, Block>> pending;
  Sums sums{};
  std::size_t aligned = 0;
  for (;;) {
    std::vector<Frame> frames;
    const Result<> got = input.next(frames, kAntennas * kBatch, kPatience);
    if (got.outcome() == Outcome::ended) break;
    got.check();
    for (const Frame& frame : frames) {
      auto& blocks = pending[frame.index()];
      std::copy_n(frame.as<Sample>(), kSamples, blocks[frame.source()].begin());
      if (blocks.size() < kAntennas) continue;
      accumulate(blocks, sums);
      pending.erase(frame.index());
      ++aligned;
    }
  }

  bool right = aligned == kFrames - kDropped && pending.size() == kDropped;
  auto accounts = input.accounts();
  std::ranges::sort(accounts, {}, &Account::source);
  for (const Account& account : accounts) {
    const auto& lags = sums.at(account.source);
    const auto peak = std::ranges::max_element(lags, {}, [](auto sum) { return std::norm(sum); });
    const auto delay = static_cast<std::size_t>(peak - lags.begin());
    std::cout << "antenna " << account.source << ": delay " << delay << ", " << account.lost << " lost\n";
    right &= delay == delay_of(account.source) && account.lost == (account.source == kFaulty ? kDropped : 0);
  }
  std::cout << aligned << " of " << kFrames << " frames aligned: " << (right ? "right" : "WRONG") << '\n';
  return right ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 1 && words[0] == "correlator") return correlate();
  if (words.size() == 2 && words[0] == "digitiser") return digitise(std::stoul(words[1]));
  std::cerr << "usage: framecast-correlator correlator | digitiser NUMBER\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << "framecast-correlator: " << error.what() << '\n';
  return 1;
}
