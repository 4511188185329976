// A small frame is read the soonest after its last packet has landed, so it shows best whether a card's
// writes can still be on their way. A late joiner gets the stream's history as repairs, so each join tries
// those.
#include "doctor/test_frames.hpp"

namespace framecast::doctor {
namespace {

constexpr std::size_t kJoins = 5;
// More than the history, and than all that the publisher can have sent before.
constexpr std::size_t kLeastFrames = TestFrames::kSmallHistory + TestFrames::kSmallSlots;
constexpr const char* kJoinFix =
    "check the switches' IGMP snooping and querier or, on InfiniBand, the subnet manager";

class SmallFrames {
 public:
  SmallFrames(const Client& client, std::string stream, SubscriberOptions options, const Report& report)
      : client_(client), stream_(std::move(stream)), options_(std::move(options)), report_(report) {}

  // With one slot, no frame lands before the reader is waiting for it.
  bool check_ordering(Timeout duration) try {
    SubscriberOptions options = options_;
    options.slots = 1;
    options.history = 0;
    Subscriber subscriber = client_.subscriber(stream_, options);
    std::size_t count = 0;
    std::size_t damaged = 0;
    for (const Time until = deadline_after(Clock::now(), duration);
         count < kLeastFrames || Clock::now() < until; ++count)
      damaged += next_is_intact(subscriber) ? 0 : 1;
    first_path_ = subscriber.path().value_or(Path());
    report_({"ordering", damaged == 0 ? Status::ok : Status::failure,
             fmt::format("of {} small frames by {}, each read as soon as it had come, {} had wrong bytes",
                         count, transport(), damaged),
             damaged == 0 ? "" : fix_for_damage(options_.memory, first_path_), facts()});
    return true;
  } catch (const Error& error) {
    report_({"joins", Status::failure,
             fmt::format("a further join by {} failed: {}", transport(), error.what()), kJoinFix});
    return false;
  }

  void check_joins_and_repairs() {
    for (std::size_t join = 1; join <= kJoins; ++join) {
      if (!join_late(join)) return;
    }
    if (repairs_ > 0)
      report_({"repairs", Status::ok,
               fmt::format("{} fragments came as repairs by {}, intact", repairs_, transport()), "",
               facts()});
    if (joins_over_rc_ == 0) {
      report_({"joins", Status::ok,
               fmt::format("{} joins in a row by {} each brought frames", kJoins, transport())});
    } else {
      const bool never = joins_over_rc_ == kJoins && is_over_rc(first_path_);
      report_({"joins", never ? Status::note : Status::failure,
               fmt::format("{} of {} joins brought no multicast, and went over RC", joins_over_rc_, kJoins),
               kJoinFix});
    }
  }

 private:
  [[nodiscard]] std::string_view transport() const { return to_string(options_.transport); }
  [[nodiscard]] files::Json facts() const {
    return {{"gpu_direct", is_gpu_direct(options_.memory, first_path_)}};
  }

  bool next_is_intact(Subscriber& subscriber) {
    const Frame frame = *subscriber.next(kFrameWait);
    return is_intact(frame, frames_.small_at(frame.index()), copy_);
  }

  // Returns false after a finding.
  bool join_late(std::size_t join) {
    bool in_history = false;
    try {
      Subscriber subscriber = client_.subscriber(stream_, options_);
      for (std::size_t count = 0; count < kLeastFrames; ++count) {
        in_history = count < TestFrames::kSmallHistory;
        if (next_is_intact(subscriber)) continue;
        report_({in_history ? "repairs" : "ordering", Status::failure,
                 fmt::format("a late joiner's frame by {} had wrong bytes", transport()),
                 fix_for_damage(options_.memory, first_path_)});
        return false;
      }
      joins_over_rc_ += is_over_rc(subscriber.path().value_or(Path())) ? 1 : 0;
      repairs_ += subscriber.stats().repair_fragments;
      return true;
    } catch (const Error& error) {
      report_({in_history ? "repairs" : "joins", Status::failure,
               fmt::format("late join {} of {} by {} failed: {}", join, kJoins, transport(), error.what()),
               in_history ? "check that unicast, and on rdma READs, pass between the hosts" : kJoinFix});
      return false;
    }
  }

  const Client& client_;
  std::string stream_;
  SubscriberOptions options_;
  const Report& report_;
  TestFrames frames_;
  std::vector<std::byte> copy_;
  Path first_path_;
  std::size_t joins_over_rc_ = 0;
  std::uint64_t repairs_ = 0;
};

}  // namespace

void check_small_frames(const Client& client, const std::string& stream, const SubscriberOptions& options,
                        Timeout duration, const Report& report) {
  SmallFrames check(client, stream, options, report);
  if (check.check_ordering(duration)) check.check_joins_and_repairs();
}

}  // namespace framecast::doctor
