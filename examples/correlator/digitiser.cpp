// A stand-in for a digitiser. All see the same noise, each with its own delay. One drops some frames, and
// says so.
#include <iostream>

#include "telescope.hpp"

namespace {

using namespace telescope;

constexpr std::size_t kFrames = 512, kFaulty = 5, kDropAt = 160, kDropped = 32;

Sample sky(std::uint64_t time) {
  time = (time ^ (time >> 30U)) * 0xbf58476d1ce4e5b9U;
  time = (time ^ (time >> 27U)) * 0x94d049bb133111ebU;
  return {static_cast<std::int8_t>(time >> 56U), static_cast<std::int8_t>(time >> 48U)};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("give the antenna's number");
  const std::size_t antenna = std::stoul(argv[1]);
  auto output = framecast::Client::connect().publisher(
      kStream, {.shape = {kSamples}, .dtype = framecast::DType::ci8, .source = antenna});
  output.wait_for(1, kPatience).check();
  for (std::size_t frame = 0; frame < kFrames; ++frame) {
    if (antenna == kFaulty && frame == kDropAt) {
      output.declare_dropped(kDropped);
      frame += kDropped;
    }
    framecast::Slot slot = *output.acquire(kPatience);
    for (std::size_t i = 0; i < kSamples; ++i)
      slot.as<Sample>()[i] = sky(frame * kSamples + i - delay_of(antenna));
    output.publish(std::move(slot), {.index = frame * kSamples});
  }
  output.finish(kPatience).check();
} catch (const std::exception& error) {
  std::cerr << "framecast-digitiser: " << error.what() << '\n';
  return 1;
}
