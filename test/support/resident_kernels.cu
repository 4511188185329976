#include "framecast/device.cuh"
#include "support/kernels.hpp"

namespace framecast::test {
namespace {

constexpr unsigned kThreads = 128;

__global__ void resident_copy(DeviceFeed in, DeviceWindow out, std::size_t more) {
  while (const DeviceFrame frame = in.next()) {
    const DeviceSlot slot = out.acquire();
    if (!slot) return;
    for (std::size_t at = threadIdx.x; at < frame.size; at += kThreads)
      slot.as<char>()[at] = frame.as<char>()[at];
    out.publish(slot, frame.size + more, frame.index);
    in.release(frame);
  }
}

}  // namespace

void load_resident_copy() {
  cudaFuncAttributes attributes{};
  cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(resident_copy));
}

void launch_resident_copy(const Resident& resident, CudaStream stream, std::size_t more) {
  resident_copy<<<1, kThreads, 0, stream>>>(resident.feed(), resident.window(), more);
}

}  // namespace framecast::test
