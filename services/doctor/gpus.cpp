#include <dlfcn.h>

#include <filesystem>

#include "doctor/checks.hpp"
#include "engine/fail.hpp"

namespace framecast::doctor {
namespace {

constexpr int kOldestCapability = 75;
constexpr std::uint64_t kSmallBar1 = 1U << 30U;

struct Bar1 {
  unsigned long long total = 0;
  unsigned long long free = 0;
  unsigned long long used = 0;
};

// From NVML, which comes with the driver. Each call returns zero for success.
std::optional<Bar1> bar1_of(const engine::Gpu& gpu) {
  void* nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  const auto call = [&]<class... Arguments>(const char* name, Arguments... arguments) {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(nvml, name));
    return function != nullptr && function(arguments...) == 0;
  };
  void* device = nullptr;
  Bar1 bar;
  const bool known = nvml != nullptr && call("nvmlInit_v2") &&
                     call("nvmlDeviceGetHandleByPciBusId_v2", gpu.bus_address.c_str(), &device) &&
                     call("nvmlDeviceGetBAR1MemoryInfo", device, &bar);
  return known ? std::optional(bar) : std::nullopt;
}

void check_bar1(const engine::Gpu& gpu, const std::string& name, Status if_wanting, const Report& report) {
  const std::optional<Bar1> bar = bar1_of(gpu);
  if (!bar)
    return report(
        {"bar1", Status::note, "NVML does not give the BAR1 of " + name, "see `nvidia-smi -q -d MEMORY`"});
  const std::string text = fmt::format("{} has {} MiB of BAR1, of which {} MiB are free", name,
                                       bar->total >> 20U, bar->free >> 20U);
  if (bar->free >= kSmallBar1) return report({"bar1", Status::ok, text});
  report({"bar1", if_wanting, text + "; every window and ring that a card reaches must fit there",
          "turn on Above 4G Decoding and Resizable BAR in the firmware, or use fewer slots"});
}

void check_gpu(const engine::Gpu& gpu, const std::string& name, bool has_card, const Report& report) {
  const std::string text =
      fmt::format("{} is {} at {}, of compute capability {}.{}", name, engine::quote(gpu.name),
                  gpu.bus_address, gpu.capability / 10, gpu.capability % 10);
  if (gpu.capability < kOldestCapability)
    return report({"gpu", Status::warning, text, "use Turing (7.5) or later, or host memory"});
  report({"gpu", Status::ok, text});

  report(
      gpu.mps
          ? Finding{"mps", Status::ok, name + " is used through MPS, so processes' kernels run side by side"}
          : Finding{"mps", Status::note,
                    name +
                        " is used without MPS, so processes take turns on it, and a hop from one's kernel to "
                        "another's takes over 100 us",
                    "run the whole pipeline with `framecast mps COMMAND`, where one process's GPU fault "
                    "fails them all, or its stages in one process"});

  const Status if_wanting = has_card ? Status::warning : Status::note;
  const bool peermem = std::filesystem::exists("/sys/module/nvidia_peermem/version");
  const std::string means = fmt::format("{} {} dma-buf, and nvidia-peermem is {}loaded", name,
                                        gpu.dmabuf ? "has" : "lacks", peermem ? "" : "not ");
  if (!gpu.gpu_direct && !gpu.dmabuf) {
    report({"gpudirect", if_wanting, name + " has no GPUDirect RDMA, so its frames are staged",
            "use a data-centre or workstation GPU"});
  } else if (gpu.dmabuf || peermem) {
    report({"gpudirect", Status::ok, means});
  } else {
    report({"gpudirect", if_wanting, means + ", so its frames are staged",
            "install NVIDIA's open kernel modules, or run `modprobe nvidia-peermem`"});
  }
  check_bar1(gpu, name, if_wanting, report);
}

}  // namespace

std::vector<engine::Gpu> check_gpus(bool has_card, const Report& report) {
  std::vector<engine::Gpu> gpus;
  try {
    gpus = engine::list_gpus();
  } catch (const Error& error) {
    report({"gpu", Status::note, error.what(),
            "for frames in GPU memory, use a build with CUDA, and NVIDIA's driver"});
  }
  if (gpus.empty()) return gpus;
  const int driver = gpus.front().driver;
  const std::string text = fmt::format("NVIDIA's driver runs CUDA {}.{}", driver / 1000, driver % 1000 / 10);
  report(driver >= gpus.front().kernels
             ? Finding{"driver", Status::ok, text}
             : Finding{"driver", Status::failure, text,
                       fmt::format("install one for CUDA {}, or build Framecast with an older nvcc",
                                   gpus.front().kernels / 1000)});
  for (std::size_t i = 0; i < gpus.size(); ++i)
    check_gpu(gpus[i], fmt::format("GPU {}", i), has_card, report);
  return gpus;
}

}  // namespace framecast::doctor
