#include "engine/device.hpp"

#include "engine/cuda/cuda_device.hpp"
#include "engine/host_device.hpp"

namespace framecast::engine {

std::shared_ptr<Device> open_device(Memory memory) {
  if (memory.kind == Memory::Kind::host) return std::make_shared<HostDevice>();
  return open_cuda_device(memory);
}

}  // namespace framecast::engine
