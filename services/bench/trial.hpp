#pragma once

#include <nlohmann/json.hpp>

#include "framecast/core/path.hpp"
#include "framecast/result.hpp"

namespace framecast {

// NOLINTBEGIN(*-avoid-c-arrays)
NLOHMANN_JSON_SERIALIZE_ENUM(Transport, {{Transport::automatic, "auto"},
                                         {Transport::local, "local"},
                                         {Transport::rdma, "rdma"},
                                         {Transport::udp, "udp"},
                                         {Transport::tcp, "tcp"}})

/// Times frames from one leading process to its followers, whatever carries them.
namespace bench {

using Json = nlohmann::json;

enum class Test : std::uint8_t {
  latency,    ///< One frame at a time, or at `rate_hz`: from its being ready until the last follower has it.
  streaming,  ///< kBurst frames back to back: from the first's being ready until the last follower has all.
  bandwidth,  ///< As fast as the followers take them.
  pingpong,   ///< Half the time to one follower and back.
};
NLOHMANN_JSON_SERIALIZE_ENUM(Test, {{Test::latency, "latency"},
                                    {Test::streaming, "streaming"},
                                    {Test::bandwidth, "bandwidth"},
                                    {Test::pingpong, "pingpong"}})

/// What is done to frames while the clock runs.
enum class Work : std::uint8_t {
  none,     ///< They go as the window was filled.
  launch,   ///< The first 8 bytes of each batch are written again, so that a GPU's stream has work to finish.
  rewrite,  ///< Each is written anew, and every follower compares all of it.
};
NLOHMANN_JSON_SERIALIZE_ENUM(Work,
                             {{Work::none, "none"}, {Work::launch, "launch"}, {Work::rewrite, "rewrite"}})
// NOLINTEND(*-avoid-c-arrays)

inline constexpr std::size_t kBurst = 1000;
inline constexpr Timeout kPatience = std::chrono::seconds(30);

struct Trial {
  std::string way = "framecast";
  Test test = Test::latency;
  Work work = Work::none;
  std::vector<std::size_t> sizes{8};  ///< Frames take these in turn.
  std::size_t subscribers = 1;
  std::size_t publishers = 1;  ///< They take turns, in the leading process.
  std::size_t slots = 0;       ///< Zero means the SDK's default.
  std::size_t threads = 0;     ///< Likewise, at each end.
  std::size_t batch = 1;
  double seconds = 1;
  double rate_hz = 0;
  /// Every frame of the warm-up is compared in full, and the last of each round. So is one in this many.
  std::size_t check_every = 0;
  bool busy_poll = false;
  bool forward = true;
  std::string memory = "host";
  Transport transport = Transport::automatic;
  std::uint64_t id = 0;  ///< The leader's choice. It seeds the payloads and names the stream.

  [[nodiscard]] std::size_t largest() const { return std::ranges::max(sizes); }
  [[nodiscard]] std::size_t size_of(std::uint64_t number) const { return sizes[number % sizes.size()]; }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Trial, way, test, work, sizes, subscribers, publishers, slots,
                                                threads, batch, seconds, rate_hz, check_every, busy_poll,
                                                forward, memory, transport, id)

/// What the leader asks of a follower in one round, and the answer.
struct Round {
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  bool warm_up = false;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Round, first, count, warm_up)

struct Arrivals {
  std::vector<std::int64_t> stamps{};  ///< In a latency test, each frame's. By the follower's own clock.
  std::int64_t last = 0;
  std::uint64_t frames = 0;
  std::uint64_t bytes = 0;
  std::uint64_t checked = 0;
  double cpu_seconds = 0;
  std::int64_t resident_bytes = 0;  ///< More than before the way was opened.
  std::string route{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Arrivals, stamps, last, frames, bytes, checked, cpu_seconds,
                                   resident_bytes, route)

}  // namespace bench
}  // namespace framecast
