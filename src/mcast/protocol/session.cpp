#include "mcast/protocol/session.hpp"

#include "engine/fail.hpp"

namespace framecast::mcast {
namespace {

constexpr Duration kStepLimit = std::chrono::seconds(3);

}  // namespace

Session::Session(const ReceiverConfig& config, ReceiverPort& port, Time now)
    : config_(config), port_(port), step_deadline_(now + kStepLimit) {}

void Session::on_connect() {
  if (state_ != State::connecting) return;
  state_ = State::greeting;
  tell(Hello{.ticket = config_.ticket,
             .layout = config_.layout,
             .ring_entries = config_.ring_entries,
             .repair_port = config_.repair_port,
             .can_read = static_cast<std::uint8_t>(config_.can_read),
             .name = config_.name});
}

void Session::on_message(const Message& message, Time now) {
  if (const auto* refusal = std::get_if<Refuse>(&message.body)) {
    close(Cause::failed, fmt::format("the publisher {} this subscriber: {}", start_ ? "dropped" : "refused",
                                     engine::quote(refusal->reason)));
    return;
  }
  const auto* welcome = std::get_if<Welcome>(&message.body);
  const auto* start = std::get_if<Start>(&message.body);
  const auto* end = std::get_if<End>(&message.body);
  if (welcome != nullptr && state_ == State::greeting) {
    state_ = State::probing;
    step_deadline_ = now + kStepLimit;
    id_ = message.prefix.number;
    welcome_ = *welcome;
  } else if (start != nullptr && state_ == State::starting) {
    state_ = State::running;
    heard_at_ = now;
    start_ = *start;
  } else if (end != nullptr && start_) {
    end_ = std::max(end->sequence, start_->sequence);
    source_failure_ = end->failure;
  }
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
    step_deadline_ = now + kStepLimit;
  }
  if (end_ && received_below >= *end_) {
    close(Cause::finished,
          source_failure_.empty() ? "" : "the publisher's source failed: " + engine::quote(source_failure_));
  }
  if (hung_up_ && start_) {
    close(Cause::failed, fmt::format("the publisher went away before the end of the stream ({})", *hung_up_));
  } else if (hung_up_) {
    close(Cause::unanswered, *hung_up_);
  }
  const Time deadline =
      state_ == State::running ? deadline_after(heard_at_, config_.silence_limit) : step_deadline_;
  if (state_ != State::closed && now >= deadline) time_out();
  if (bye_due_ && !hung_up_) bye_due_ = !tell(Bye{});
  return state_ == State::closed ? kNever : deadline;
}

void Session::time_out() {
  if (state_ == State::running) {
    close(Cause::failed, fmt::format("no multicast from the publisher for {:g} s: it is stopped or cut off",
                                     to_seconds(config_.silence_limit)));
  } else if (state_ != State::probing) {
    close(Cause::unanswered, "no answer");
  } else if (heard_any_) {
    close(Cause::failed, fmt::format("small multicast packets arrive, but those of {} B do not; lower the "
                                     "publisher's MTU, or raise the network's",
                                     config_.layout.packet_bytes()));
  } else {
    close(Cause::failed,
          "the publisher answers, but its multicast does not arrive; check that both use the "
          "same subnet, and the firewall, the MTU and the switch's IGMP snooping");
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
