#pragma once

#include "engine/device.hpp"

namespace framecast::engine {

/// Zeroed, page-aligned and already faulted in, so that the data path takes no page fault.
Buffer allocate_host(std::size_t bytes);

/// Throws `exhausted` if the host has less memory than this in all.
void check_fits_host(std::size_t bytes);

/// Ordinary memory: copies finish before they return, and there is nothing to order.
class HostDevice : public Device {
 public:
  [[nodiscard]] bool cpu_accessible() const override { return true; }
  [[nodiscard]] bool has_streams() const override { return false; }
  [[nodiscard]] std::string home() const override { return {}; }
  SharedBuffer allocate_shared(std::size_t bytes) override;
  Buffer map_shared(const Fd& file, std::size_t bytes) override;
  Buffer allocate(std::size_t bytes) override { return allocate_host(bytes); }
  Buffer allocate_staging(std::size_t bytes) override { return allocate_host(bytes); }
  std::unique_ptr<CopyQueue> copy_queue(Route route) override;
  std::unique_ptr<Fences> fences(std::size_t count) override;
  void copy(const Move& move, CudaStream stream) override;
  void check_stream(CudaStream stream) const override;
  void check_adopted(Bytes range) override;
};

}  // namespace framecast::engine
