#pragma once

#include "engine/net/byte_stream.hpp"
#include "engine/verbs/port.hpp"

/// Byte streams over RC queue pairs, which every kind of RDMA card has. Bytes are copied through registered
/// buffers.
namespace framecast::engine::verbs {

struct RcTerms {
  std::uint64_t ticket = 0;  ///< The same at both ends, as is the next.
  std::size_t chunk_bytes = 0;
  bool last_words = false;  ///< Destruction blocks briefly, until the peer's card has all that was written.
  /// The caller READs from and into what is registered with this, at each end. It outlives the stream.
  const Port* memory = nullptr;
};

/// The caller's end.
class RcCaller : public ByteStream {
 public:
  /// Starts a READ. Returns false if too many are unfinished, or the stream has ended.
  virtual bool fetch(ibv_sge to, std::uint64_t address, std::uint32_t key) = 0;
  /// How many had finished by the last `read`. They finish in order.
  [[nodiscard]] virtual std::uint64_t fetched() const = 0;
};

std::unique_ptr<StreamListener> listen_rc(const Interface& interface, const RcTerms& terms);
std::unique_ptr<RcCaller> connect_rc(const Interface& interface, Address to, const RcTerms& terms);

}  // namespace framecast::engine::verbs
