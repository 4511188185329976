#pragma once

#include "engine/cuda/driver.hpp"
#include "engine/device.hpp"

namespace framecast::engine::cuda {

/// GPU memory that a network card may be given. It comes from the virtual memory API, so the range is an
/// allocation of its own and exporting it exposes nothing else.
Buffer allocate_gpu(const Context& context, std::size_t bytes);

/// The same, with a POSIX descriptor where the driver can give one.
SharedBuffer allocate_shared_gpu(const Context& context, std::size_t bytes);
/// Maps another process's allocation, read-only. It may be on a GPU that this one reaches as a peer.
Buffer map_shared_gpu(const Context& context, const Fd& file, std::size_t bytes);

/// Pins existing host memory while the result lives, so that kernels use it at the same address.
std::optional<Buffer> pin(const Context& context, Bytes range, bool read_only);

Buffer allocate_pinned(const Context& context, std::size_t bytes);

/// Throws unless both ends of `range` are memory of this kind, and of the context's GPU.
void check_kind(const Context& context, Bytes range, Memory::Kind kind);

/// To free memory is to wait for every running kernel. So while any result of this lives, in any context,
/// what these functions have allocated is kept, and freed afterwards.
std::shared_ptr<void> put_off_freeing();
/// Frees what has been kept of a context that is about to go.
void free_kept(const Context& context);

}  // namespace framecast::engine::cuda
