#pragma once

#include "engine/cuda/driver.hpp"

/// Declares `name` as the start of a file that nvcc has compiled. Loading that through the driver keeps the
/// CUDA runtime out of the library.
#define FRAMECAST_EMBED(name, file)                                                       \
  asm(".pushsection .rodata\n.balign 16\n" #name ":\n.incbin \"" file "\"\n.popsection"); \
  extern "C" [[gnu::visibility("hidden")]] const char name

namespace framecast::engine::cuda {

/// Kernels, loaded into a context. To load or unload them can wait for those that are running.
class Module : Immovable {
 public:
  Module(const Context& context, const char* image) : context_(context) {
    const Context::Scope scope(context_);
    check(driver().cuModuleLoadData(&module_, image), "load Framecast's kernels");
  }
  ~Module() {
    const Context::Scope scope(context_);
    driver().cuModuleUnload(module_);
  }

  [[nodiscard]] CUfunction kernel(const char* name) const {
    const Context::Scope scope(context_);
    CUfunction function = nullptr;
    check(driver().cuModuleGetFunction(&function, module_, name), "find one of Framecast's kernels");
    return function;
  }

 private:
  const Context& context_;
  CUmodule module_ = nullptr;
};

}  // namespace framecast::engine::cuda
