#pragma once

#include "engine/net/byte_stream.hpp"
#include "engine/net/interface.hpp"

/// Byte streams over RC queue pairs, which every kind of RDMA card has. Bytes are copied through registered
/// buffers. A peer can READ nothing through one.
namespace framecast::engine::verbs {

/// The same at both ends.
struct RcTerms {
  std::uint64_t ticket = 0;
  std::size_t chunk_bytes = 0;
  bool last_words = false;  ///< Destruction blocks briefly, until the peer's card has all that was written.
};

std::unique_ptr<StreamListener> listen_rc(const Interface& interface, const RcTerms& terms);
std::unique_ptr<ByteStream> connect_rc(const Interface& interface, Address to, const RcTerms& terms);

}  // namespace framecast::engine::verbs
