#pragma once

// What nvcc declares by itself. clang-tidy reads kernels through this, as its own CUDA headers do not fit
// recent toolkits.
#pragma clang system_header

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __launch_bounds__(threads) __attribute__((launch_bounds(threads)))
#define __shared__ __attribute__((shared))
#define __grid_constant__

#include <__clang_cuda_builtin_vars.h>
#include <cuda_runtime_api.h>
#include <stdlib.h>

__device__ unsigned atomicAdd(unsigned* address, unsigned value);
__device__ void __nanosleep(unsigned nanoseconds);
__device__ float cospif(float turns);
__device__ float sinpif(float turns);
__device__ int __syncthreads_or(int predicate);
__device__ void __threadfence_system();
int cudaConfigureCall(dim3 blocks, dim3 threads, unsigned long shared_bytes, void* stream);
int __cudaPushCallConfiguration(dim3 blocks, dim3 threads, unsigned long shared_bytes, void* stream);
