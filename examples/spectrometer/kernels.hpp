#pragma once

#include <cuda_runtime_api.h>

inline constexpr int kBlocks = 64;
inline constexpr int kChannels = 4096;

/// Fills kBlocks of kChannels samples with noise, and a tone that is ten times weaker.
void digitise(float2* samples, int tone, unsigned seed, cudaStream_t stream);

/// Sums the blocks' power, and counts in `hits` if the strongest channel is `tone`.
void detect(const float2* spectra, int tone, int* hits, cudaStream_t stream);
