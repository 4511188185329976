#include "framecast/device.cuh"
#include "kernels.hpp"

namespace framecast::bench {
namespace {

constexpr unsigned kThreads = kHopBytes / sizeof(uint4);
constexpr std::uint64_t kPatienceNs = 2'000'000'000;

__device__ std::uint64_t nanoseconds() {
  std::uint64_t time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ void write_frame(void* out, std::uint32_t value) {
  const std::uint32_t first = value + 4 * threadIdx.x;
  static_cast<uint4*>(out)[threadIdx.x] = {first, first + 1, first + 2, first + 3};
}

__device__ void pass_on(const void* in, void* out, std::uint32_t frame, std::uint32_t expected, HopLog* log) {
  if (threadIdx.x == 0) log->started_ns[frame % kMaxHops] = nanoseconds();
  const uint4 got = static_cast<const uint4*>(in)[threadIdx.x];
  static_cast<uint4*>(out)[threadIdx.x] = {got.x + 1, got.y + 1, got.z + 1, got.w + 1};
  const std::uint32_t first = expected + 4 * threadIdx.x;
  if (got.x != first || got.y != first + 1 || got.z != first + 2 || got.w != first + 3)
    atomicAdd(&log->wrong, 1U);
}

__device__ void await(const std::uint32_t* flag, std::uint32_t count) {
  std::uint32_t seen = 0;
  for (const std::uint64_t start = nanoseconds(); seen < count && nanoseconds() - start < kPatienceNs;)
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
}

__global__ void hop(const void* in, void* out, HopLog* log) {
  const std::uint32_t frame = log->frames;
  if (in == nullptr) return write_frame(out, log->expected + frame * log->step - 1);
  pass_on(in, out, frame, log->expected + frame * log->step, log);
  __syncthreads();
  log->frames = frame + 1;
}

__global__ void wait(const std::uint32_t* flag, const HopLog* log) {
  await(flag, log->frames + 1);
}

__global__ void signal(std::uint32_t* flag, std::uint32_t more, const HopLog* log) {
  *flag = log->frames + more;
}

__global__ void resident_floor(const std::uint32_t* in_flag, const void* in, std::uint32_t* out_flag,
                               void* out, std::uint32_t more, std::uint32_t frames, HopLog* log) {
  const std::uint32_t expected = log->expected;
  for (std::uint32_t frame = 0; frame < frames; ++frame) {
    if (threadIdx.x == 0) await(in_flag, frame + 1);
    __syncthreads();
    pass_on(in, out, frame, expected + 2 * frame, log);
    __syncthreads();
    if (threadIdx.x == 0)
      asm volatile("st.release.gpu.u32 [%0], %1;" ::"l"(out_flag), "r"(frame + 1 + more) : "memory");
  }
  log->frames = frames;
}

__global__ void resident_hop(DeviceFeed in, DeviceWindow out, bool leads, std::uint32_t frames, HopLog* log) {
  const std::uint32_t expected = log->expected;
  if (const DeviceSlot slot = leads ? out.acquire() : DeviceSlot{}) {
    write_frame(slot.data, expected - 1);
    out.publish(slot);
  }
  std::uint32_t done = 0;
  for (; done < frames; ++done) {
    const DeviceSlot slot = out.acquire();
    const DeviceFrame frame = in.next();
    if (!slot || !frame) break;
    pass_on(frame.data, slot.data, done, expected + 2 * done, log);
    out.publish(slot);
    in.release(frame);
  }
  log->frames = done;
}

template <class... Kernels>
void load(Kernels*... kernels) {
  cudaFuncAttributes attributes{};
  (cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernels)), ...);
}

}  // namespace

void load_hop_kernels() {
  load(hop, wait, signal, resident_floor, resident_hop);
}

void launch_hop(const void* in, void* out, HopLog* log, CudaStream stream) {
  hop<<<1, kThreads, 0, stream>>>(in, out, log);
}

void launch_wait(const std::uint32_t* flag, const HopLog* log, CudaStream stream) {
  wait<<<1, 1, 0, stream>>>(flag, log);
}

void launch_signal(std::uint32_t* flag, std::uint32_t more, const HopLog* log, CudaStream stream) {
  signal<<<1, 1, 0, stream>>>(flag, more, log);
}

void launch_resident_floor(const std::uint32_t* in_flag, const void* in, std::uint32_t* out_flag, void* out,
                           std::uint32_t more, std::uint32_t frames, HopLog* log, CudaStream stream) {
  resident_floor<<<1, kThreads, 0, stream>>>(in_flag, in, out_flag, out, more, frames, log);
}

void launch_resident(const Resident& resident, bool leads, std::uint32_t frames, HopLog* log,
                     CudaStream stream) {
  resident_hop<<<1, kThreads, 0, stream>>>(resident.feed(), resident.window(), leads, frames, log);
}

}  // namespace framecast::bench
