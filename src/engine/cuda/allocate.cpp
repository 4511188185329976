#include "engine/cuda/allocate.hpp"

#include <fcntl.h>

#include <array>
#include <map>
#include <mutex>

#include "engine/fail.hpp"
#include "engine/fork.hpp"
#include "engine/host_device.hpp"

namespace framecast::engine::cuda {
namespace {

constexpr CUmemAllocationHandleType kDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

struct Kept {
  std::mutex mutex;
  int pauses = 0;
  std::multimap<const Context*, std::function<void()>> frees;
};

Kept& kept() {
  return of_process<Kept>();
}

void free_or_keep(const Context& context, const std::function<void()>& free) {
  const auto in_context = [&context, free] {
    const Context::Scope scope(context);
    free();
  };
  std::unique_lock lock(kept().mutex);
  if (kept().pauses > 0) {
    kept().frees.emplace(&context, in_context);
    return;
  }
  lock.unlock();
  in_context();
}

CUmemAllocationProp properties_for(const Context& context) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = context.ordinal();
  properties.allocFlags.gpuDirectRDMACapable = static_cast<unsigned char>(
      context.attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED));
  return properties;
}

// Maps the allocation that `obtain` gives for the rounded size.
Buffer map(const Context& context, std::size_t bytes, CUmemAccess_flags flags, const std::string& action,
           const std::function<CUmemGenericAllocationHandle(std::size_t)>& obtain) {
  const Context::Scope scope(context);
  const CUmemAllocationProp properties = properties_for(context);
  std::size_t unit = 0;
  check(driver().cuMemGetAllocationGranularity(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM), action);
  const std::size_t mapped = round_up(bytes, unit);

  CUdeviceptr address = 0;
  check(driver().cuMemAddressReserve(&address, mapped, unit, 0, 0), action);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver gives addresses as integers.
  Buffer buffer({reinterpret_cast<std::byte*>(address), bytes}, [&context, mapped](std::byte* data) {
    free_or_keep(context, [data, mapped] {
      driver().cuMemUnmap(address_of(data), mapped);
      driver().cuMemAddressFree(address_of(data), mapped);
    });
  });

  const CUmemGenericAllocationHandle handle = obtain(mapped);
  const CUresult mapping = driver().cuMemMap(address, mapped, 0, handle, 0);
  driver().cuMemRelease(handle);  // The mapping keeps the memory.
  check(mapping, action);
  const CUmemAccessDesc access{properties.location, flags};
  check(driver().cuMemSetAccess(address, mapped, &access, 1), action);
  return buffer;
}

SharedBuffer create(const Context& context, std::size_t bytes, bool shared) {
  const std::string action =
      fmt::format("allocate {} MiB on GPU {}", divide_up(bytes, 1U << 20U), context.ordinal());
  CUmemAllocationProp properties = properties_for(context);
  if (shared) properties.requestedHandleTypes = kDescriptor;
  Fd file;
  Buffer buffer = map(context, bytes, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, action, [&](std::size_t mapped) {
    CUmemGenericAllocationHandle handle = 0;
    check(driver().cuMemCreate(&handle, mapped, &properties, 0), action);
    int fd = -1;
    if (shared && driver().cuMemExportToShareableHandle(&fd, handle, kDescriptor, 0) == CUDA_SUCCESS) {
      fcntl(fd, F_SETFD, FD_CLOEXEC);
      file = Fd(fd);
    }
    return handle;
  });
  return {std::move(buffer), std::move(file)};
}

}  // namespace

Buffer allocate_gpu(const Context& context, std::size_t bytes) {
  return create(context, bytes, false).buffer;
}

SharedBuffer allocate_shared_gpu(const Context& context, std::size_t bytes) {
  return create(context, bytes,
                context.attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) != 0);
}

Buffer map_shared_gpu(const Context& context, const Fd& file, std::size_t bytes) {
  const std::string action = fmt::format("map the publisher's window on GPU {}", context.ordinal());
  return map(context, bytes, CU_MEM_ACCESS_FLAGS_PROT_READ, action, [&](std::size_t /*mapped*/) {
    CUmemGenericAllocationHandle handle = 0;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes the descriptor as a pointer.
    void* descriptor = reinterpret_cast<void*>(std::intptr_t{file.get()});
    check(driver().cuMemImportFromShareableHandle(&handle, descriptor, kDescriptor), action);
    return handle;
  });
}

std::optional<Buffer> pin(const Context& context, Bytes range, bool read_only) {
  const Context::Scope scope(context);
  const unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                         (read_only ? CU_MEMHOSTREGISTER_READ_ONLY : 0U);
  if (context.attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) == 0 ||
      driver().cuMemHostRegister(range.data(), range.size(), flags) != CUDA_SUCCESS) {
    return std::nullopt;
  }
  return Buffer(range, [&context](std::byte* start) {
    const Context::Scope inner(context);
    driver().cuMemHostUnregister(start);
  });
}

Buffer allocate_pinned(const Context& context, std::size_t bytes) {
  check_fits_host(bytes);
  const Context::Scope scope(context);
  void* data = nullptr;
  check(driver().cuMemHostAlloc(&data, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
        fmt::format("pin {} MiB of host memory", divide_up(bytes, 1U << 20U)));
  return {{static_cast<std::byte*>(data), bytes}, [&context](std::byte* start) {
            free_or_keep(context, [start] { driver().cuMemFreeHost(start); });
          }};
}

std::shared_ptr<void> put_off_freeing() {
  const std::lock_guard lock(kept().mutex);
  ++kept().pauses;
  return {&kept(), [](Kept* all) {
            const std::lock_guard inner(all->mutex);
            if (--all->pauses > 0) return;
            for (const auto& [context, free] : std::exchange(all->frees, {})) free();
          }};
}

void free_kept(const Context& context) {
  std::unique_lock lock(kept().mutex);
  while (const auto next = kept().frees.extract(&context)) {
    lock.unlock();
    next.mapped()();
    lock.lock();
  }
}

void check_kind(const Context& context, Bytes range, Memory::Kind kind) {
  const Context::Scope scope(context);
  for (const std::byte* end : {&range.front(), &range.back()}) {
    unsigned type = 0;
    unsigned managed = 0;
    int ordinal = -1;
    std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<void*, 3> values{&type, &managed, &ordinal};
    check(driver().cuPointerGetAttributes(names.size(), names.data(), values.data(), address_of(end)),
          "inspect the adopted window");
    if (managed != 0) {
      fail(ErrorCode::invalid_argument, "the adopted window is managed memory; allocate it with cudaMalloc");
    }
    if (kind == Memory::Kind::pinned && type != CU_MEMORYTYPE_HOST) {
      fail(ErrorCode::invalid_argument,
           "the adopted window is not all pinned host memory; use cudaHostAlloc or cudaHostRegister");
    }
    if (kind == Memory::Kind::cuda && (type != CU_MEMORYTYPE_DEVICE || ordinal != context.ordinal())) {
      fail(ErrorCode::invalid_argument, "the adopted window is not all memory of GPU {}", context.ordinal());
    }
  }
}

}  // namespace framecast::engine::cuda
