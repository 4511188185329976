// Takes the place of this folder's other sources in a build without the CUDA Toolkit.
#include "engine/cuda/cuda_device.hpp"
#include "engine/fail.hpp"
#include "engine/trace.hpp"

namespace framecast {

int cuda_device_count() {
  return 0;
}

std::optional<int> engine::find_gpu(const std::string& /*home*/) {
  return std::nullopt;
}

std::vector<engine::Gpu> engine::list_gpus() {
  fail(ErrorCode::unavailable,
       "cannot use a GPU: this build has no CUDA support; build with nvcc on the PATH");
}

void engine::Trace::push(const std::string& /*name*/) {}
void engine::Trace::pop() {}

std::shared_ptr<engine::Device> engine::open_cuda_device(Memory memory) {
  fail(ErrorCode::unavailable,
       "cannot use GPU {}: this build has no CUDA support; build with nvcc on the PATH, or use host memory",
       memory.device);
}

}  // namespace framecast
