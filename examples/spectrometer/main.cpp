// Three processes of a radio spectrometer, which run.sh starts. Frames stay on the GPU, and no thread waits
// for a kernel until the end.
#include <cufft.h>

#include <cstring>
#include <framecast/framecast.hpp>
#include <iostream>

#include "kernels.hpp"

namespace {

using namespace framecast;
using namespace std::chrono_literals;

constexpr int kFrames = 200;
constexpr Memory kGpu = Memory::cuda(0);

void check(int status, const std::string& call) {
  if (status != 0) throw std::runtime_error(call + " failed with status " + std::to_string(status));
}

/// The control block is the channel of the frame's tone.
PublisherOptions frame_options() {
  return {.shape = {kBlocks, kChannels}, .dtype = DType::cf32, .control_bytes = sizeof(int), .memory = kGpu};
}

void digitiser(const Client& client, cudaStream_t stream) {
  Publisher samples = client.publisher("telescope/samples", frame_options());
  std::ignore = *samples.wait_for({"channeliser"}, 60s);  // Taking a result throws if there is none.
  samples.mark({Marker::Kind::run_start, {{"target", "a drifting tone"}}});
  for (int number = 0; number < kFrames; ++number) {
    const int tone = 100 + 7 * number;
    Slot slot = *samples.acquire(60s, stream);
    digitise(slot.as<float2>(), tone, static_cast<unsigned>(number), stream);
    samples.publish(std::move(slot), {.control = std::as_bytes(std::span(&tone, 1))});
  }
  samples.mark({Marker::Kind::run_end});
  std::ignore = *samples.finish();
}

void channeliser(const Client& client, cudaStream_t stream) {
  cufftHandle plan = 0;
  check(cufftPlan1d(&plan, kChannels, CUFFT_C2C, kBlocks), "cufftPlan1d");
  check(cufftSetStream(plan, stream), "cufftSetStream");
  const auto transform = [plan](Stage::Job& job) {
    // Out of place, cuFFT leaves a complex input as it is.
    check(cufftExecC2C(plan, const_cast<float2*>(job.input.as<float2>()), job.output.as<float2>(),
                       CUFFT_FORWARD),
          "cufftExecC2C");
  };
  Publisher spectra = client.publisher("telescope/spectra", frame_options());
  std::ignore = *spectra.wait_for({"detector", "recorder"}, 60s);
  Stage stage(client.subscriber("telescope/samples", {.memory = kGpu, .name = "channeliser"}),
              std::move(spectra), transform, {stream});
  std::ignore = *stage.run();
  check(cufftDestroy(plan), "cufftDestroy");
}

void detector(const Client& client, cudaStream_t stream) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, sizeof(int)), "cudaMallocHost");
  int* hits = new (memory) int(0);
  Subscriber spectra = client.subscriber("telescope/spectra", {.memory = kGpu, .name = "detector"});
  for (;;) {
    const Result<Frame> frame = spectra.next(60s, stream);
    if (frame.outcome() == Outcome::ended) break;
    int tone = 0;
    std::memcpy(&tone, frame->control().data(), sizeof tone);
    detect(frame->as<float2>(), tone, hits, stream);
  }
  check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
  std::cout << "found the tone in " << *hits << " of " << spectra.stats().delivered << " frames\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(const Client&, cudaStream_t)> roles{
      {"digitiser", digitiser}, {"channeliser", channeliser}, {"detector", detector}};
  if (argc != 2 || !roles.contains(argv[1]))
    throw std::runtime_error("give digitiser, channeliser or detector");
  if (cuda_device_count() == 0) throw std::runtime_error("this example needs a GPU");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  roles.at(argv[1])(Client::connect(), stream);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
