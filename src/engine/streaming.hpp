#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "engine/basics.hpp"

namespace framecast::engine {

/// Copies past the caches, for bytes that a GPU reads next, or too many to stay there. An ordinary store
/// would first fetch each line.
inline void stream_bytes(ConstBytes from, std::byte* to) {
#ifdef __SSE2__
  if (const std::size_t head = -reinterpret_cast<std::uintptr_t>(to) % sizeof(__m128i);
      head > 0 && head < from.size()) {
    to = copy_bytes(from.first(head), to);
    from = from.subspan(head);
  }
  for (; from.size() >= sizeof(__m128i); from = from.subspan(sizeof(__m128i)), to += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from.data())));
  }
#endif
  copy_bytes(from, to);
}

/// Puts this thread's `stream_bytes` before its later stores.
inline void order_streamed_bytes() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

}  // namespace framecast::engine
