#include "engine/device.hpp"

#include "engine/cuda/cuda_device.hpp"
#include "engine/host_device.hpp"
#include "framecast/core/error.hpp"

namespace framecast::engine {

std::unique_ptr<Gates> Device::gates(std::size_t /*input_bytes*/, std::size_t /*output_bytes*/) {
  throw Error(ErrorCode::invalid_argument, "a graph needs frames in GPU memory");
}

std::shared_ptr<Device> open_device(Memory memory) {
  if (memory.kind == Memory::Kind::host) return std::make_shared<HostDevice>();
  return open_cuda_device(memory);
}

}  // namespace framecast::engine
