#include "engine/trace.hpp"

#include <nvtx3/nvToolsExt.h>

namespace framecast::engine {
namespace {

nvtxDomainHandle_t trace_domain() {
  static auto* const domain = nvtxDomainCreateA("framecast");
  return domain;
}

}  // namespace

void Trace::push(const std::string& name) {
  nvtxEventAttributes_t range{};
  range.version = NVTX_VERSION;
  range.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  range.messageType = NVTX_MESSAGE_TYPE_ASCII;
  range.message.ascii = name.c_str();
  nvtxDomainRangePushEx(trace_domain(), &range);
}

void Trace::pop() {
  nvtxDomainRangePop(trace_domain());
}

}  // namespace framecast::engine
