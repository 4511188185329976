#include "engine/cuda/driver.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>

#include "engine/fail.hpp"
#include "engine/fork.hpp"
#include "framecast/core/memory.hpp"

namespace framecast::engine::cuda {
namespace {

constexpr auto kMpsEnabled = static_cast<CUdevice_attribute>(133);  // Headers before CUDA 12.3 lack its name.

template <class Function>
void load(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  if (function == nullptr) {
    fail(ErrorCode::unavailable, "cannot use a GPU: the NVIDIA driver lacks {}; upgrade it", symbol);
  }
}

const char* reason(const Driver& calls, CUresult result) {
  const char* text = nullptr;
  calls.cuGetErrorString(result, &text);
  return text != nullptr ? text : "unknown CUDA error";
}

Driver load_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) {
    fail(ErrorCode::unavailable,
         "cannot use a GPU: the NVIDIA driver (libcuda.so.1) is not installed; use host memory");
  }
  Driver calls;
  // Two steps, so that cuda.h's macros first turn each name into the versioned symbol it declares.
#define FRAMECAST_TEXT(name) #name
#define FRAMECAST_LOAD(name) load(library, FRAMECAST_TEXT(name), calls.name);
  FRAMECAST_CUDA_CALLS(FRAMECAST_LOAD)
  if (const CUresult result = calls.cuInit(0); result != CUDA_SUCCESS) {
    fail(ErrorCode::unavailable, "cannot use a GPU: {}; use host memory", reason(calls, result));
  }
  return calls;
}

int count_devices() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count GPUs");
  return count;
}

}  // namespace

const Driver& driver() {
  static const Driver calls = load_driver();
  static const ForkStamp loaded;
  if (loaded.inherited())
    fail(ErrorCode::unavailable,
         "cannot use a GPU: this process was forked from one that uses CUDA; use host memory");
  return calls;
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::exhausted : ErrorCode::system, "cannot {}: {}", action,
       reason(driver(), result));
}

std::string uuid_of(int ordinal) {
  CUdevice device = 0;
  CUuuid uuid{};
  check(driver().cuDeviceGet(&device, ordinal), "open the GPU");
  // On CUDA 12, the name with no version gives all of a GPU's MIG instances the same answer.
  check(driver().cuDeviceGetUuid_v2(&uuid, device), "identify the GPU");
  return fmt::format("{:02x}", fmt::join(std::as_bytes(std::span(uuid.bytes)), ""));
}

Gpu describe_gpu(int ordinal) {
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "open the GPU");
  const auto text = [&](auto call) {
    std::array<char, 256> letters{};
    call(letters.data(), static_cast<int>(letters.size() - 1), device);
    return std::string(letters.data());
  };
  const auto number = [&](CUdevice_attribute which) {
    int value = 0;
    driver().cuDeviceGetAttribute(&value, which, device);
    return value;
  };
  int version = 0;
  driver().cuDriverGetVersion(&version);
  return {.name = text(driver().cuDeviceGetName),
          .bus_address = text(driver().cuDeviceGetPCIBusId),
          .capability = 10 * number(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                        number(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .driver = version,
          .kernels = CUDA_VERSION / 1000 * 1000,
          .dmabuf = number(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) != 0,
          .gpu_direct = number(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) != 0,
          .c2c = number(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) != 0 &&
                 number(CU_DEVICE_ATTRIBUTE_INTEGRATED) == 0,
          .mps = number(kMpsEnabled) != 0};
}

Context::Context(int ordinal) : ordinal_(ordinal) {
  if (const int count = count_devices(); ordinal < 0 || ordinal >= count) {
    fail(ErrorCode::unavailable, "there is no GPU {}: this process sees {}, numbered from 0", ordinal, count);
  }
  check(driver().cuDeviceGet(&device_, ordinal), "open the GPU");
  check(driver().cuDevicePrimaryCtxRetain(&context_, device_), "open the GPU's context");
}

Context::~Context() {
  driver().cuDevicePrimaryCtxRelease(device_);
}

int Context::attribute(CUdevice_attribute which) const {
  int value = 0;
  return driver().cuDeviceGetAttribute(&value, which, device_) == CUDA_SUCCESS ? value : 0;
}

std::uint64_t Context::id_of(CUstream stream) const {
  std::optional<Scope> scope;
  if (!current()) scope.emplace(*this);
  unsigned long long id = 0;
  check(driver().cuStreamGetId(stream, &id), "identify the CUDA stream");
  return id + 1;
}

bool Context::under_mps() const {
  return attribute(kMpsEnabled) != 0;
}

bool Context::idle(CUstream stream) const {
  const Scope scope(*this);
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;  // A query would ruin a capture.
  return driver().cuStreamIsCapturing(stream, &capture) == CUDA_SUCCESS &&
         capture == CU_STREAM_CAPTURE_STATUS_NONE && driver().cuStreamQuery(stream) == CUDA_SUCCESS;
}

void Context::check_stream(CUstream stream) const {
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) return;
  CUcontext owner = nullptr;
  if (driver().cuStreamGetCtx(stream, &owner) != CUDA_SUCCESS || owner != context_) {
    fail(ErrorCode::invalid_argument,
         "the CUDA stream belongs to another GPU or context; give one of GPU {}'s primary context", ordinal_);
  }
}

}  // namespace framecast::engine::cuda

int framecast::cuda_device_count() {
  try {
    return engine::cuda::count_devices();
  } catch (const Error&) {
    return 0;
  }
}
