#pragma once

#include "engine/net/byte_stream.hpp"
#include "engine/net/interface.hpp"

/// Byte streams over RC queue pairs, which every kind of RDMA card has. Bytes are copied through registered
/// buffers of `chunk_bytes`, which both ends must agree on. A peer can READ nothing through one.
namespace framecast::engine::verbs {

std::unique_ptr<StreamListener> listen_rc(const Interface& interface, std::size_t chunk_bytes);
std::unique_ptr<ByteStream> connect_rc(const Interface& interface, Address to, std::size_t chunk_bytes);

}  // namespace framecast::engine::verbs
