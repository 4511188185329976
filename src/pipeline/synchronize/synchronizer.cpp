#include "framecast/synchronizer.hpp"

#include <set>

#include "engine/fail.hpp"
#include "engine/notifier.hpp"
#include "pipeline/subscribe/held_frame.hpp"
#include "pipeline/subscribe/subscriber_core.hpp"
#include "pipeline/synchronize/matcher.hpp"

namespace framecast {
namespace pipeline {

/// Takes the subscribers' frames, and gives or releases them as its matcher says.
class SynchronizerCore : Immovable, public engine::ForkStamp {
 public:
  SynchronizerCore(const std::vector<Subscriber*>& subscribers, const SynchronizerOptions& options)
      : inputs_(subscribers.size()), matcher_(subscribers.size(), options.within, options.patience) {
    using engine::refuse_if;
    const std::set distinct(subscribers.begin(), subscribers.end());
    refuse_if(subscribers.size() < 2 || distinct.size() < subscribers.size() || distinct.contains(nullptr),
              "to synchronize takes two or more subscribers, each once");
    refuse_if(options.within < Timeout() || options.patience < Timeout(),
              "within and patience cannot be negative");
    for (std::size_t number = 0; number < subscribers.size(); ++number) {
      const std::shared_ptr<SubscriberCore>& core = inputs_[number].core =
          Handles::core_of(*subscribers[number]);
      refuse_if(core->delivery() == Delivery::worker,
                "a worker has only some frames, and cannot be synchronized");
      refuse_if(core->early(), "an early subscriber cannot be synchronized");
      inputs_[number].fd = core->fd();
    }
  }

  // The user has not seen the frames that wait, and a required subscriber's successor must.
  ~SynchronizerCore() {
    for (Input& input : inputs_) {
      for (; !input.waiting.empty(); input.waiting.pop_back())
        input.core->put_back(std::move(input.waiting.back()).undo());
    }
  }

  Result<std::vector<Frame>> next(Timeout timeout, CudaStream stream) {
    using Kind = Matcher::Decision::Kind;
    for (const Input& input : inputs_) input.core->device().check_stream(stream_for(input, stream));
    const Time limit = deadline_in(timeout);
    for (std::size_t drops = 0; !ended_;) {
      for (std::size_t number = 0; number < inputs_.size(); ++number) receive(number);
      const Time now = Clock::now();
      const Matcher::Decision decision = matcher_.decide(now);
      if (decision.kind == Kind::match) return Result(take_tuple(stream));
      if (decision.kind == Kind::drop) {
        inputs_[decision.input].waiting.pop_front();
        ++inputs_[decision.input].unmatched;
      }
      const auto closed = [](const Input& input) { return input.core->closed(); };
      ended_ =
          decision.kind == Kind::end || (decision.kind == Kind::wait && std::ranges::any_of(inputs_, closed));
      if (ended_) break;
      // A wait with no time left still goes through what has come, unless that never stops.
      if (now >= limit && (decision.kind == Kind::wait || ++drops > limits::kSlots)) return timed_out();
      if (decision.kind == Kind::wait) sleep_until(std::min({decision.until, limit, now + kCloseCheck}));
    }
    return end_.retyped<std::vector<Frame>>();
  }

  [[nodiscard]] std::vector<std::uint64_t> unmatched() const {
    std::vector<std::uint64_t> counts;
    counts.reserve(inputs_.size());
    for (const Input& input : inputs_) counts.push_back(input.unmatched);
    return counts;
  }

 private:
  // The descriptor of a subscriber that has ended, or is not being read, cannot show that it is closed.
  static constexpr Duration kCloseCheck = std::chrono::milliseconds(100);

  struct Input {
    std::shared_ptr<SubscriberCore> core;
    int fd = -1;
    std::deque<HeldFrame> waiting;
    std::atomic<std::uint64_t> unmatched = 0;
    std::optional<Result<>> last_wait;  // If it timed out.
  };

  static CudaStream stream_for(const Input& input, CudaStream stream) {
    return input.core->device().has_streams() ? stream : nullptr;
  }

  void receive(std::size_t number) {
    constexpr std::size_t kUsersShare = 2;  // Of the slots: for the last tuple, and the one before it.
    Input& input = inputs_[number];
    for (input.last_wait.reset(); matcher_.wants(number);) {
      Delivered got;
      Result<> result = input.core->receive(1, false, {}, [&](Delivered&& item) { got = std::move(item); });
      if (result.outcome() == Outcome::timed_out) {
        input.last_wait = std::move(result);
        return;
      }
      if (!result) {
        if (end_.outcome() != Outcome::failed) end_ = std::move(result);
        return matcher_.on_over(number);
      }
      const HeldFrame& frame = input.waiting.emplace_back(std::move(got));
      matcher_.add(number, Matcher::Stamp(frame.info().capture_ns),
                   frame.slots() - std::min(frame.slots(), kUsersShare),
                   frame.live() || is_lossy(input.core->delivery()));
    }
  }

  std::vector<Frame> take_tuple(CudaStream stream) {
    std::vector<Frame> frames;
    frames.reserve(inputs_.size());
    for (Input& input : inputs_) {
      frames.push_back(std::move(input.waiting.front()).give(stream_for(input, stream)));
      input.waiting.pop_front();
    }
    return frames;
  }

  // A descriptor stays readable until a wait has timed out.
  void sleep_until(Time until) {
    watched_.clear();
    for (const Input& input : inputs_) {
      if (input.last_wait) watched_.push_back({input.fd, POLLIN, 0});
    }
    engine::poll_until(watched_, until);
  }

  [[nodiscard]] Result<std::vector<Frame>> timed_out() const {
    using Timed = Result<std::vector<Frame>>;
    for (const Input& input : inputs_) {
      if (input.waiting.empty() && input.last_wait && !input.last_wait->message().empty())
        return input.last_wait->retyped<std::vector<Frame>>();
    }
    const std::optional<Duration> miss = matcher_.last_miss();
    return Timed(
        Outcome::timed_out,
        miss ? fmt::format("the last frames to miss each other were {:g} s apart", to_seconds(*miss)) : "");
  }

  std::vector<Input> inputs_;
  Matcher matcher_;
  std::vector<pollfd> watched_;
  Result<> end_{Outcome::ended};
  bool ended_ = false;
};

}  // namespace pipeline

namespace {
constexpr const char* kMovedSynchronizer = "synchronizer was moved from";
}

Synchronizer::Synchronizer(const std::vector<Subscriber*>& inputs, const SynchronizerOptions& options)
    : core_(std::make_unique<pipeline::SynchronizerCore>(inputs, options)) {}

Synchronizer::Synchronizer(Synchronizer&& other) noexcept = default;

Synchronizer& Synchronizer::operator=(Synchronizer&& other) noexcept {
  Synchronizer taken(std::move(other));
  std::swap(core_, taken.core_);
  return *this;
}

Synchronizer::~Synchronizer() {
  engine::abandon_if_inherited(core_);
}

Result<std::vector<Frame>> Synchronizer::next(Timeout timeout, CudaStream stream) {
  return pipeline::live(core_, kMovedSynchronizer).next(timeout, stream);
}

std::vector<std::uint64_t> Synchronizer::unmatched() const {
  return pipeline::live(core_, kMovedSynchronizer).unmatched();
}

}  // namespace framecast
