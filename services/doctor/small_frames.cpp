// A small frame is read the soonest after its last packet has landed, so it shows best whether a card's
// writes can still be on their way. A late joiner gets the stream's history as repairs, so each join tries
// those too.
#include "doctor/test_frames.hpp"

namespace framecast::doctor {
namespace {

constexpr std::size_t kJoins = 5;
// More than the history, and than all that the publisher can have sent before.
constexpr std::size_t kLeastFrames = TestFrames::kSmallHistory + TestFrames::kSmallSlots;

struct Tally {
  std::size_t frames = 0;
  std::size_t damaged = 0;
  std::size_t damaged_in_history = 0;
  std::size_t joins_without_multicast = 0;
  std::uint64_t repairs = 0;
  Path path;
};

void read_one_join(Subscriber subscriber, const TestFrames& frames, Timeout duration, bool late,
                   Tally& tally) {
  std::vector<std::byte> copy;
  const Time until = deadline_after(Clock::now(), duration);
  for (std::size_t count = 0; count < kLeastFrames || Clock::now() < until; ++count, ++tally.frames) {
    const Frame frame = *subscriber.next(kFrameWait);
    if (is_intact(frame, frames.small_at(frame.index()), copy)) continue;
    ++(late && count < TestFrames::kSmallHistory ? tally.damaged_in_history : tally.damaged);
  }
  tally.path = subscriber.path().value_or(Path());
  tally.joins_without_multicast += tally.path.multicast_blocked ? 1 : 0;
  tally.repairs += subscriber.stats().repair_fragments;
}

}  // namespace

void check_small_frames(const Client& client, const std::string& stream, const SubscriberOptions& options,
                        Timeout duration, const Report& report) {
  const TestFrames frames;
  const std::string_view transport = to_string(options.transport);
  const char* join_fix =
      "check the switches' IGMP snooping and querier or, on InfiniBand, the subnet manager";
  Tally tally;
  for (std::size_t join = 0; join < kJoins; ++join) {
    try {
      read_one_join(client.subscriber(stream, options), frames, duration / kJoins, join > 0, tally);
    } catch (const Error& error) {
      return report({"joins", Status::failure,
                     fmt::format("join {} of {} by {} failed: {}", join + 1, kJoins, transport, error.what()),
                     join_fix});
    }
  }
  report(tally.joins_without_multicast == 0
             ? Finding{"joins", Status::ok,
                       fmt::format("{} joins in a row by {} each brought frames", kJoins, transport)}
             : Finding{"joins", Status::failure,
                       fmt::format("{} of {} joins by {} brought no multicast", tally.joins_without_multicast,
                                   kJoins, transport),
                       join_fix});

  const char* fix = fix_for_damage(options.memory, tally.path);
  const bool direct = is_gpu_direct(options.memory, tally.path);
  report({"ordering",
          tally.damaged == 0 ? Status::ok : Status::failure,
          fmt::format("of {} small frames by {}, each read as soon as it had come, {} had wrong bytes",
                      tally.frames, transport, tally.damaged),
          tally.damaged == 0 ? "" : fix,
          {{"gpu_direct", direct}}});

  if (tally.damaged_in_history > 0) {
    report({"repairs", Status::failure,
            fmt::format("{} frames that came as repairs by {} had wrong bytes", tally.damaged_in_history,
                        transport),
            fix});
  } else if (tally.repairs > 0) {
    report({"repairs", Status::ok,
            fmt::format("{} fragments came as repairs by {}, intact", tally.repairs, transport)});
  }
}

}  // namespace framecast::doctor
