#pragma once

#include "engine/cuda/driver.hpp"
#include "engine/device.hpp"

namespace framecast::engine::cuda {

/// GPU memory that a network card may be given. It comes from the virtual memory API, so the range is an
/// allocation of its own and exporting it exposes nothing else.
Buffer allocate_gpu(const Context& context, std::size_t bytes);

Buffer allocate_pinned(const Context& context, std::size_t bytes);

/// Throws unless both ends of `range` are memory of this kind, and of the context's GPU.
void check_kind(const Context& context, Bytes range, Memory::Kind kind);

}  // namespace framecast::engine::cuda
