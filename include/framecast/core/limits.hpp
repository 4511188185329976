#pragma once

#include <cstddef>

/// Past any of these, the call that asks for more is refused at once, unless its comment says otherwise.
namespace framecast::limits {

inline constexpr std::size_t kFrameBytes = std::size_t{2} << 30U;
inline constexpr std::size_t kControlBytes = 512;
inline constexpr std::size_t kSlots = 65536;
inline constexpr std::size_t kSubscribers = 1024;  ///< Per publisher and transport.
/// Of one publisher. Further ones get their frames when those are whole.
inline constexpr std::size_t kEarlySubscribers = 8;
inline constexpr std::size_t kThreads = 16;       ///< That carry one end of a stream.
inline constexpr std::size_t kPublishers = 1024;  ///< Of one stream at once.
inline constexpr std::size_t kStreams = 65536;    ///< In a registry, which holds as many publishers.
inline constexpr std::size_t kMembers = 262144;   ///< Publishers, subscribers and channel ends in a registry.
inline constexpr std::size_t kNameBytes = 255;    ///< Stream, member, format and attribute names.
inline constexpr std::size_t kDimensions = 32;
inline constexpr std::size_t kAttributeBytes =
    65536;                                     ///< All of a stream's, or a marker's, names and values.
inline constexpr std::size_t kAttempts = 255;  ///< To have one frame done by a worker.
inline constexpr std::size_t kMessageBytes = std::size_t{256} << 20U;  ///< Of a channel.

/// A subscriber that has this many of a publisher's markers and declared drops unread fails.
inline constexpr std::size_t kUnreadMarkers = 65536;
/// So does one whose unread markers have this much metadata.
inline constexpr std::size_t kUnreadMarkerBytes = std::size_t{256} << 20U;
/// An account lists this many ranges. Its counts cover all.
inline constexpr std::size_t kMissedRanges = 1024;

}  // namespace framecast::limits
