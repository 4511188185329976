#include "framecast/resident.hpp"

#include "engine/fail.hpp"
#include "pipeline/handles.hpp"
#include "pipeline/resident/feeder.hpp"
#include "pipeline/resident/slot_lender.hpp"

namespace framecast {
namespace pipeline {

/// The thread behind a resident kernel. While the kernel runs it calls no driver, which may wait for that
/// kernel.
class ResidentCore : Immovable, public engine::ForkStamp {
 public:
  ResidentCore(const Resident::Ends& ends, CudaStream stream)
      : ends_(checked(ends)),
        keeps_device_(ends.output != nullptr ? std::shared_ptr<void>(Handles::core_of(*ends.output))
                                             : Handles::core_of(*ends.input)),
        device_(ends.output != nullptr ? Handles::core_of(*ends.output)->device()
                                       : Handles::core_of(*ends.input)->device()),
        stream_(stream),
        memory_(device_.allocate_words(sizeof(detail::Control))),
        returned_(device_.fences(1)) {
    device_.check_stream(stream);
    if (ends.input != nullptr) feeder_.emplace(Handles::core_of(*ends.input), control(), losses_);
    if (ends.output != nullptr) lender_.emplace(Handles::core_of(*ends.output), control(), losses_, stream);
    thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
  }

  ~ResidentCore() {
    stop();
    std::ignore = wait(kForever);
  }

  [[nodiscard]] detail::Feed feed() const {
    if (!feeder_) engine::fail(ErrorCode::invalid_argument, "this resident kernel has no input");
    detail::Feed link = feeder_->link();
    if (lender_) link.lost = lender_->link().lost;
    return link;
  }

  [[nodiscard]] detail::Window window() const {
    if (!lender_) engine::fail(ErrorCode::invalid_argument, "this resident kernel has no output");
    return lender_->link();
  }

  void stop() { std::atomic_ref(control().state) = detail::Control::kStopped; }

  Result<> wait(Timeout timeout) {
    if (outcome_) return *outcome_;
    std::string fault;
    try {
      if (!await_return(timeout)) return Result<>(Outcome::timed_out);
    } catch (const Error& error) {
      fault = error.what();
    }
    thread_ = {};
    if (!fault.empty()) failure_ = fault;
    if (std::atomic_ref(control().gave_up) != 0 && failure_.empty())
      failure_ = "the resident kernel has stopped waiting, as its process did not run for 2 s";
    const std::optional<Result<>> input = feeder_ ? feeder_->end() : std::nullopt;
    feeder_.reset();
    lender_.reset();
    if (ends_.output != nullptr && failure_.empty()) pass_on_last_losses();
    no_freeing_.reset();
    if (!failure_.empty()) return outcome_.emplace(Outcome::failed, failure_);
    return outcome_.emplace(input && input->outcome() == Outcome::failed ? *input
                                                                         : Result<>(std::monostate()));
  }

 private:
  static Resident::Ends checked(const Resident::Ends& ends) {
    if (ends.input == nullptr && ends.output == nullptr)
      engine::fail(ErrorCode::invalid_argument, "a resident kernel needs an input or an output");
    const Memory memory = ends.input != nullptr ? ends.input->memory() : ends.output->memory();
    if (memory.kind != Memory::Kind::cuda || (ends.output != nullptr && ends.output->memory() != memory))
      engine::fail(ErrorCode::invalid_argument,
                   "a resident kernel's input and output must be in the memory of one GPU");
    return ends;
  }

  [[nodiscard]] detail::Control& control() const {
    return *reinterpret_cast<detail::Control*>(memory_.data());
  }

  void pass_on_last_losses() try {
    losses_.pass_on(*Handles::core_of(*ends_.output), UINT64_MAX);
  } catch (const Error& error) {
    failure_ = error.what();
  }

  bool await_return(Timeout timeout) {
    if (!std::exchange(fenced_, true)) device_.record(*returned_, 0, stream_);
    const Time deadline = deadline_in(timeout);
    for (engine::Backoff backoff; !returned_->passed(0);) {
      const Time now = Clock::now();
      if (now >= deadline) return false;
      std::this_thread::sleep_until(backoff.next(now, true, false));
    }
    return true;
  }

  // The last poll comes after the kernel has returned, and publishes its last frames.
  void serve(const std::stop_token& token) try {
    engine::Backoff backoff;
    for (bool last = false; !last;) {
      last = token.stop_requested();
      std::atomic_ref(control().beats).fetch_add(1, std::memory_order_relaxed);
      bool moved = lender_ && lender_->publish([this] {
        if (feeder_) feeder_->check_kept();
      });
      if (std::atomic_ref(control().state) != detail::Control::kStopped)
        moved = (lender_ && lender_->lend()) || moved;
      moved = (feeder_ && feeder_->poll()) || moved;
      if (std::uint32_t running = detail::Control::kRunning; feeder_ && feeder_->end())
        std::atomic_ref(control().state).compare_exchange_strong(running, detail::Control::kInputEnded);
      const Time look_at = backoff.next(Clock::now(), true, moved);
      if (!moved) std::this_thread::sleep_until(look_at);
    }
  } catch (const std::exception& error) {
    failure_ = error.what();
    stop();
    // Subscribers' kernels may have found frames that will now never be published, so no others may follow.
    if (ends_.output != nullptr) ends_.output->abort();
  }

  Resident::Ends ends_;
  std::shared_ptr<void> keeps_device_;
  engine::Device& device_;
  CudaStream stream_;
  std::shared_ptr<void> no_freeing_ = device_.put_off_freeing();
  engine::Buffer memory_;
  std::unique_ptr<engine::Fences> returned_;
  Losses losses_;
  std::optional<Feeder> feeder_;
  std::optional<SlotLender> lender_;
  bool fenced_ = false;
  std::string failure_;  // The thread's, until that is joined.
  std::optional<Result<>> outcome_;
  std::jthread thread_;
};

}  // namespace pipeline

constexpr const char* kMovedResident = "resident was moved from";

Resident::Resident(const Ends& ends, CudaStream stream)
    : core_(std::make_unique<pipeline::ResidentCore>(ends, stream)) {}
Resident::Resident(Resident&& other) noexcept = default;

Resident& Resident::operator=(Resident&& other) noexcept {
  Resident taken(std::move(other));
  std::swap(core_, taken.core_);
  return *this;
}

Resident::~Resident() {
  engine::abandon_if_inherited(core_);
}

detail::Feed Resident::feed() const {
  return pipeline::live(core_, kMovedResident).feed();
}

detail::Window Resident::window() const {
  return pipeline::live(core_, kMovedResident).window();
}

void Resident::stop() {
  pipeline::live(core_, kMovedResident).stop();
}

Result<> Resident::wait(Timeout timeout) {
  return pipeline::live(core_, kMovedResident).wait(timeout);
}

}  // namespace framecast
