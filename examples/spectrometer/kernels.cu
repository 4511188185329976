#include "kernels.hpp"

namespace {

__device__ float noise(unsigned state) {
  state = (state ^ (state >> 16U)) * 0x7feb352dU;
  state = (state ^ (state >> 15U)) * 0x846ca68bU;
  return static_cast<float>(state >> 16U) / 32768.0F - 1;
}

__global__ void digitise_kernel(float2* samples, int tone, unsigned seed) {
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  const float turns = 2.0F * static_cast<float>(at * static_cast<unsigned>(tone) % kChannels) / kChannels;
  const unsigned state = 2 * (seed * kBlocks * kChannels + at);
  samples[at] = {0.1F * cospif(turns) + noise(state), 0.1F * sinpif(turns) + noise(state + 1)};
}

__device__ float power(const float2* spectra, unsigned channel) {
  float sum = 0;
  for (unsigned block = 0; block < kBlocks; ++block) {
    const float2 value = spectra[block * kChannels + channel];
    sum += value.x * value.x + value.y * value.y;
  }
  return sum;
}

__global__ void detect_kernel(const float2* spectra, unsigned tone, int* hits) {
  const float of_tone = power(spectra, tone);
  bool rivalled = false;
  for (unsigned channel = threadIdx.x; channel < kChannels; channel += blockDim.x) {
    rivalled = rivalled || (channel != tone && power(spectra, channel) >= of_tone);
  }
  if (__syncthreads_or(rivalled ? 1 : 0) == 0 && threadIdx.x == 0) ++*hits;
}

}  // namespace

void digitise(float2* samples, int tone, unsigned seed, cudaStream_t stream) {
  digitise_kernel<<<kBlocks * kChannels / 256, 256, 0, stream>>>(samples, tone, seed);
}

void detect(const float2* spectra, int tone, int* hits, cudaStream_t stream) {
  detect_kernel<<<1, 1024, 0, stream>>>(spectra, static_cast<unsigned>(tone), hits);
}
