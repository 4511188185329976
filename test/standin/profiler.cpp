// A stand-in for a profiler, which NVTX loads when NVTX_INJECTION64_PATH names it. It prints each range once.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <mutex>
#include <set>
#include <string>

namespace {

thread_local int depth = 0;

int push(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* range) {
  static std::mutex mutex;
  static std::set<std::string> seen;
  const std::lock_guard lock(mutex);
  if (seen.insert(range->message.ascii).second)
    std::ignore = std::fprintf(stderr, "range: %s\n", range->message.ascii);
  if (depth > 0) std::ignore = std::fputs("range: left open\n", stderr);
  return depth++;
}

int pop(nvtxDomainHandle_t /*domain*/) {
  return --depth;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name.
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t table_of) {
  NvtxFunctionTable calls = nullptr;
  unsigned count = 0;
  static_cast<const NvtxExportTableCallbacks*>(table_of(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &calls, &count);
  *calls[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *calls[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
