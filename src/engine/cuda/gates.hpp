#pragma once

#include "engine/cuda/flags.hpp"
#include "engine/cuda/module.hpp"

namespace framecast::engine::cuda {

std::unique_ptr<Module> load_gates(const Context& context);

/// All three outlive the result.
std::unique_ptr<Gates> make_gates(const Context& context, const Module& kernels, Flags& flags,
                                  std::size_t input_bytes, std::size_t output_bytes);

}  // namespace framecast::engine::cuda
