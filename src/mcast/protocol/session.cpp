#include "mcast/protocol/session.hpp"

#include "engine/fail.hpp"

namespace framecast::mcast {
namespace {

using std::chrono::milliseconds;

constexpr Duration kStepLimit = std::chrono::seconds(3);

// Silence may mean a paused publisher. If it answers this often and still no packet comes, it is the network.
constexpr int kMaxUnheardAnswers = 10;
constexpr Duration kProbingCheck = milliseconds(100);
constexpr Duration kRunningCheck = milliseconds(30);
constexpr Duration kQuiet = 2 * kIdleHeartbeat;
// By then TCP's retries are seconds apart, and a new connection finds a healed network sooner.
constexpr Duration kLongSilence = std::chrono::seconds(5);
constexpr Duration kRailSilence = 6 * kIdleHeartbeat;
constexpr Duration kFirstLanePause = milliseconds(5);
// Between tries for a rail that it lacks.
constexpr Duration kFirstRailPause = std::chrono::seconds(5);
constexpr Duration kLongestPause = std::chrono::seconds(60);

// Every name and value has a length of four bytes, and at most one name is empty.
constexpr std::size_t kMaxMetadataBytes = 9 * limits::kAttributeBytes + 8;

}  // namespace

Session::Session(ReceiverConfig& config, ReceiverPort& port, Time now)
    : config_(config),
      port_(port),
      step_deadline_(now + kStepLimit),
      verdicts_(config.interest.delivery == Delivery::worker ? config.interest.slots : 1) {}

Hello Session::hello() const {
  return {.ticket = config_.ticket,
          .features = config_.features,
          .layout = config_.layout,
          .ring_entries = config_.ring_entries,
          .repair_port = config_.repair_port,
          .can_read = static_cast<std::uint8_t>(config_.can_read),
          .name = config_.name,
          .interest = config_.interest,
          .group = config_.group,
          .silence_ms =
              static_cast<std::uint64_t>(std::chrono::ceil<milliseconds>(config_.silence_limit).count()),
          .probe_port = config_.probe_port,
          .stripes = config_.stripes};
}

void Session::on_connect() {
  if (state_ != State::connecting) return;
  state_ = State::greeting;
  tell(hello());
}

void Session::on_message(const std::optional<Message>& decoded, Time now) {
  if (!decoded) {
    close(Cause::failed, "the publisher sent a malformed message");
    return;
  }
  const Message& message = *decoded;
  told_at_ = now;
  ++messages_;
  if (const auto* refusal = std::get_if<Refuse>(&message.body)) {
    on_refusal(*refusal);
    return;
  }
  const auto* welcome = std::get_if<Welcome>(&message.body);
  try {
    check_dialect("wire", "publisher",
                  {message.prefix.version, welcome != nullptr ? welcome->features : feature::kKnown},
                  {kWireVersion, feature::kKnown});
  } catch (const Error& error) {
    close(Cause::failed, error.what());
  }
  const auto* start = std::get_if<Start>(&message.body);
  const auto* end = std::get_if<End>(&message.body);
  if (welcome != nullptr && state_ == State::greeting) {
    on_welcome(*welcome, message.prefix.number, now);
  } else if (start != nullptr && std::max(start->lane_sequence, start->sequence) > INT64_MAX) {
    close(Cause::failed, "the publisher sent a malformed start");
  } else if (start != nullptr && state_ == State::starting) {
    state_ = State::running;
    heard_at_ = now;
    start_ = *start;
  } else if (end != nullptr && start_) {
    end_ = End{std::max(end->lane_sequence, start_->lane_sequence),
               {},
               std::max(end->sequence, start_->sequence),
               end->crashed_ms_ago};
    ended_at_ = now - milliseconds(std::clamp<std::int64_t>(end->crashed_ms_ago, 0, INT32_MAX));
    if (!end->failure.empty())
      source_failure_ = "the publisher's source failed: " + engine::quote(end->failure);
  } else if (const auto* stream_event = std::get_if<StreamEvent>(&message.body);
             stream_event != nullptr && start_) {
    on_stream_event(*stream_event);
  } else if (const auto* loss = std::get_if<GroupLoss>(&message.body); loss != nullptr && start_) {
    if (!loss->missed.lost()) {
      close(Cause::failed, "the publisher sent a malformed loss");
    } else {
      group_losses_.push_back(*loss);
    }
  } else if (const auto* floor = std::get_if<Floor>(&message.body)) {
    on_floor(*floor, now);
  } else if (const auto* ports = std::get_if<StripePorts>(&message.body);
             ports != nullptr && state_ == State::starting) {
    stripe_ports_ = *ports;
    step_deadline_ = now + 2 * kStepLimit;  // A stripe that times out can say why.
  } else if (const auto* parent = std::get_if<Parent>(&message.body); parent != nullptr && in_tree()) {
    parent_ = *parent;
  } else if (const auto* change = std::get_if<ChangeLane>(&message.body);
             change != nullptr && config_.attaches && (change->to_tree != 0) != in_tree()) {
    if (!config_.keeps_lane) lane_due_ = std::min(lane_due_, now);
  }
}

void Session::on_welcome(const Welcome& welcome, std::uint32_t id, Time now) {
  state_ = State::probing;
  step_deadline_ = now + kStepLimit;
  id_ = id;
  welcome_ = welcome;
  next_check_ = now + kProbingCheck;
  if ((welcome.features & config_.features & feature::kTree) != 0) config_.own_lane = false;
  if (config_.attaches) feed_back(hello());
  port_.knock(welcome_.feedback_port);
  if (config_.interest.delivery == Delivery::lossless) config_.interest.take_role(welcome.role);
}

// Across a network, a running subscriber's releases go with its Status instead, as one lost TCP segment would
// hold the publisher up for 200 ms. Returns false if there was no room.
bool Session::tell_progress() {
  const bool with_status =
      config_.remote && state_ == State::running && progress_.losses_taken == told_progress_.losses_taken;
  if (progress_ == told_progress_ || with_status || hung_up_) return true;
  if (!tell(progress_)) return false;
  told_progress_ = progress_;
  return true;
}

bool Session::tell_tree_report() {
  if (!tree_report_ || tree_report_ == told_tree_report_ || state_ != State::running || hung_up_) return true;
  if (!tell(*tree_report_)) return false;
  told_tree_report_ = tree_report_;
  return true;
}

void Session::on_refusal(const Refuse& refusal) {
  dropped_ = dropped_ || state_ == State::running;
  const Cause passing = start_ ? Cause::broken : Cause::unanswered;
  close(refusal.may_return != 0 ? passing : Cause::failed,
        fmt::format("the publisher {} this subscriber: {}", start_ ? "dropped" : "refused",
                    engine::quote(refusal.reason)));
}

void Session::on_stream_event(const StreamEvent& stream_event) {
  metadata_.insert(metadata_.end(), stream_event.metadata.begin(), stream_event.metadata.end());
  const std::size_t bytes = metadata_.size();
  const bool fits = bytes <= kMaxMetadataBytes;
  if (fits && stream_event.continues != 0) return;
  std::optional<Attributes> metadata = decode_metadata(std::exchange(metadata_, {}));
  if (!fits || !metadata || stream_event.count > kNoSequence - stream_event.sequence) {
    close(Cause::failed, "the publisher sent a malformed marker");
    return;
  }
  whole_events_.push_back({stream_event, std::move(*metadata), bytes});
  whole_events_.back().stream_event.metadata = {};
}

void Session::on_floor(const Floor& floor, Time now) {
  sync_sent_ = false;
  floor_ = std::max(floor_, floor.sequence);
  next_check_ = now + (state_ == State::probing ? kProbingCheck : kRunningCheck);
  if (++unheard_answers_ < kMaxUnheardAnswers) return;
  unheard_answers_ = 0;
  if (state_ == State::probing && !heard_full_size_ && config_.can_move) time_out(now);
  if (state_ == State::running) complain("its multicast stopped arriving");
}

Time Session::check_hearing(Time now) {
  const bool probing = state_ == State::probing;
  Time due = kNever;
  if (!sync_sent_ && (probing || (state_ == State::running && config_.can_move && !config_.own_lane))) {
    due = probing ? next_check_ : std::max(next_check_, heard_at_ + kQuiet);
  }
  sync_due_ = (sync_due_ || now >= due) && state_ != State::closed;
  if (!sync_due_ || sync_sent_) return due;
  if (probing) port_.knock(welcome_.feedback_port);
  sync_sent_ = tell(Sync{});
  sync_due_ = !sync_sent_;
  return sync_sent_ ? kNever : now + kTellRetry;
}

Time Session::check_silence(Time now) {
  if (state_ != State::running || !config_.remote) return kNever;
  // When either end's address has changed, multicast still arrives.
  const Time quiet_since = config_.nudged ? std::min(heard_at_, told_at_) : heard_at_;
  const Time silent_at =
      std::min(quiet_since + kLongSilence, config_.on_rails ? heard_at_ + kRailSilence : kNever);
  const Time due = std::max(next_complaint_, deafness_ != nullptr ? now : silent_at);
  if (now < due) return due;
  complaint_ = {Complaint::Remedy::rejoin, deafness_ != nullptr ? deafness_ : "its publisher fell silent"};
  next_complaint_ = now + kIdleHeartbeat;
  return next_complaint_;
}

Time Session::check_rails(Time now) {
  if (!config_.lacks_rail || state_ != State::running || end_) return kNever;
  if (rails_due_ != kNever && now < rails_due_) return rails_due_;
  if (rails_due_ != kNever && !complaint_) complaint_ = {Complaint::Remedy::all_rails, "all its rails work"};
  rails_pause_ = std::clamp(2 * rails_pause_, kFirstRailPause, kLongestPause);
  return rails_due_ = now + rails_pause_;
}

// It asks again and again, as its subscriber may be busy with this very join.
Time Session::check_lane(Time now) {
  if (state_ != State::running || end_) return kNever;
  if (now < lane_due_) return lane_due_;
  if (!complaint_) {
    complaint_ = in_tree() ? Complaint{Complaint::Remedy::tcp, "its link is too slow for the tree"}
                           : Complaint{Complaint::Remedy::tree, "other subscribers have come"};
  }
  lane_pause_ = std::clamp(2 * lane_pause_, kFirstLanePause, kLongestPause);
  return lane_due_ = now + lane_pause_;
}

void Session::close(Cause cause, std::string why) {
  if (state_ == State::closed) return;
  // Only a subscriber that is content says goodbye, so that the publisher can report the others.
  bye_due_ = state_ != State::connecting && (cause == Cause::finished || cause == Cause::left);
  state_ = State::closed;
  cause_ = cause;
  why_ = std::move(why);
}

Time Session::advance(Time now, std::uint64_t received_below) {
  if (state_ == State::probing && heard_full_size_ && tell(Ready{})) {
    state_ = State::starting;
    // A stripe now waits for the others, and must not take the blame for one of them.
    step_deadline_ = now + (config_.stripe ? 3 : 1) * kStepLimit;
  }
  const bool may_finish = hung_up_ || config_.interest.role != Role::required;
  if (end_ && may_finish && (received_below >= end_->lane_sequence || (hung_up_ && config_.outlasts)))
    close(Cause::finished);
  if (hung_up_ && start_) {
    close(Cause::broken, fmt::format("the publisher went away before the end of the stream ({})", *hung_up_));
  } else if (hung_up_) {
    close(hangup_ == Hangup::refused ? Cause::absent : Cause::unanswered, *hung_up_);
  }
  const Time deadline =
      state_ == State::running ? deadline_after(heard_at_, config_.silence_limit) : step_deadline_;
  if (state_ != State::closed && now >= deadline) time_out(now);
  const Time check = std::min({check_hearing(now), check_silence(now), check_rails(now), check_lane(now)});
  while (!verdicts_.empty() && (hung_up_ || tell(verdicts_.front()))) verdicts_.pop();
  const bool current = tell_progress() && verdicts_.empty();
  if (!said_all() && current && (cause_ != Cause::finished || port_.may_leave(now)))
    bye_due_ = !tell(Bye{static_cast<std::uint8_t>(cause_ == Cause::finished)});
  const Time retry = tell_tree_report() && current && said_all() ? kNever : now + kTellRetry;
  return state_ == State::closed ? retry : std::min({deadline, check, retry});
}

void Session::on_silence() {
  close(Cause::silent, fmt::format("nothing from the publisher for {:g} s: it is stopped or cut off",
                                   to_seconds(config_.silence_limit)));
}

void Session::time_out(Time now) {
  if (state_ == State::running) {
    on_silence();
  } else if (state_ != State::probing || (sync_sent_ && now > next_check_ + kStepLimit / 2)) {
    close(Cause::unanswered, "no answer");
  } else if (config_.own_lane) {
    close(Cause::silent,
          fmt::format("the publisher answers, but its packets of {} B do not arrive; check the "
                      "firewall and the MTU",
                      config_.layout.packet_bytes()));
  } else if (heard_any_) {
    close(Cause::silent, fmt::format("small multicast packets arrive, but those of {} B do not; lower the "
                                     "publisher's MTU, or raise the network's",
                                     config_.layout.packet_bytes()));
  } else {
    multicast_blocked_ = true;
    close(Cause::silent,
          "the publisher answers, but its multicast does not arrive; check that both use the same subnet, "
          "and the firewall, the MTU and the switch's IGMP snooping");
  }
}

bool Session::tell(const Body& body) {
  MessageBuffer buffer;
  return port_.tell(encode(config_.identity, id_, body, buffer));
}

bool Session::feed_back(const Body& body) {
  MessageBuffer buffer;
  return port_.feed_back(welcome_.feedback_port, encode(config_.identity, id_, body, buffer));
}

}  // namespace framecast::mcast
