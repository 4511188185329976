#pragma once

#include <cstddef>

/// Past any of these, the call that asks for more is refused at once.
namespace framecast::limits {

inline constexpr std::size_t kFrameBytes = std::size_t{2} << 30U;
inline constexpr std::size_t kControlBytes = 512;
inline constexpr std::size_t kSlots = 65536;
inline constexpr std::size_t kSubscribers = 1024;  ///< Per publisher and transport.
inline constexpr std::size_t kNameBytes = 255;     ///< Stream, member, format and attribute names.
inline constexpr std::size_t kDimensions = 32;
inline constexpr std::size_t kAttributeBytes = 65536;  ///< All of a stream's names and values together.

}  // namespace framecast::limits
