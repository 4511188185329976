#include "mcast/stripes/receivers.hpp"

#include "engine/fail.hpp"
#include "engine/shown.hpp"
#include "mcast/intake.hpp"

namespace framecast::mcast {

/// A stripe's slots stand for parts of the lead's blocks.
class PartPlacement final : public Placement {
 public:
  PartPlacement(std::uint32_t slots, Kept kept) : Placement({.count = slots}, kept), starts_(slots) {}
  /// `frame` is as the lead's `place` has given it.
  void set(SlotId slot, std::byte* frame, std::uint32_t start) {
    blocks()[slot] = frame + kept().offset;
    starts_[slot] = start;
  }

 private:
  [[nodiscard]] std::size_t start_of(SlotId slot) const override { return starts_[slot]; }

  std::vector<std::uint32_t> starts_;
};

/// One stripe's link, and what its thread and the lead's tell each other.
class StripeReceivers::One final : public engine::Task {
 public:
  One(StripeReceivers& owner, Stripe stripe, std::uint16_t port, Kept kept)
      : owner_(owner),
        stripe_(stripe),
        port_(port),
        placement_(std::make_shared<PartPlacement>(owner.config_.interest.slots, kept)) {}

  std::atomic<bool> begun = false;
  std::atomic<const char*> needs_tcp = nullptr;  ///< Why, as in `Complaint`.
  std::atomic<const char*> trouble = nullptr;    ///< Why a new connection would do better.
  std::atomic<bool> quiet = false;
  std::string why;  ///< These two say what ended it, once it is quiet.
  std::exception_ptr fault;
  engine::Shown<ReceiverCounters> counters;

 private:
  Time run(Time now) noexcept override try {
    if (quiet || !begun) return kNever;
    if (!intake_ && owner_.stopping_) return fall_quiet("");
    if (!intake_)
      intake_ = std::make_unique<Intake>(owner_.opener_(stripe_, port_, placement_), owner_.config_);
    Session& session = intake_->receiver().session();
    if (owner_.stopping_) session.close(Session::Cause::left);
    take_targets(now);
    intake_->receive(now);
    take_targets(now);
    intake_->collect();
    const Time deadline = intake_->respond(now);
    const bool freed = report();
    if (intake_->closed()) return fall_quiet(session.why());
    return freed && intake_->receiver().limit() < owner_.targets_.span().limit ? now : deadline;
  } catch (const std::exception& error) {
    if (intake_) intake_->abandon();
    fault = std::current_exception();
    return fall_quiet(error.what());
  }

  void watch(std::vector<pollfd>& descriptors) const override {
    if (intake_) descriptors.push_back({intake_->fd(), POLLIN, 0});
  }

  // With no frame to wait for, a stripe is sent no heartbeats. The lead knows whether the publisher lives.
  void take_targets(Time now) {
    Receiver& receiver = intake_->receiver();
    if (receiver.session().state() != Session::State::running) return;
    if (receiver.limit() == receiver.next_lane_sequence()) receiver.session().excuse_silence(now);
    const auto [floor, limit] = owner_.targets_.span();
    receiver.pass_over(floor);
    while (receiver.limit() < limit) {
      const Bytes frame = owner_.targets_.frame(receiver.limit());
      const Stripe::Part part = stripe_.part_of(static_cast<std::uint32_t>(frame.size()));
      const std::optional<SlotId> slot = receiver.expect(part.bytes, now);
      if (!slot) return;
      placement_->set(*slot, frame.data(), part.offset);
    }
  }

  // Returns whether it has freed a slot. The counters go first, so that they are whole with the last frame.
  bool report() {
    Receiver& receiver = intake_->receiver();
    counters.store(receiver.counters());
    const bool any = intake_->landed();
    while (intake_->landed()) {
      const auto [slot, whole] = intake_->pop();
      if (whole) owner_.targets_.on_part(receiver.record(slot).lane_sequence);
      receiver.release(slot);
    }
    bool news = owner_.targets_.settle(stripe_.number - owner_.taken_.first, intake_->settled_below());
    if (const std::optional<Complaint> complaint = receiver.session().take_complaint()) {
      (complaint->remedy == Complaint::Remedy::tcp ? needs_tcp : trouble) = complaint->why;
      news = true;
    }
    if (news) owner_.scheduler_->wake_lead();
    return any;
  }

  Time fall_quiet(const std::string& cause) {
    why = cause;
    quiet = true;
    owner_.scheduler_->wake_lead();
    return kNever;
  }

  StripeReceivers& owner_;
  const Stripe stripe_;
  const std::uint16_t port_;
  const std::shared_ptr<PartPlacement> placement_;
  std::unique_ptr<Intake> intake_;
};

StripeReceivers::StripeReceivers(Stripe any, ReceiverConfig config, Opener opener,
                                 std::unique_ptr<StripeScheduler> scheduler)
    : any_(any),
      taken_(config.stripes),
      config_(std::move(config)),
      opener_(std::move(opener)),
      scheduler_(std::move(scheduler)),
      targets_(config_.interest.slots, taken_.count) {}

StripeReceivers::~StripeReceivers() {
  for (std::size_t number = 0; number < stripes_.size(); ++number)
    scheduler_->remove(taken_.first + number, *stripes_[number]);
}

// Verdicts, releases and the limit of silence are the lead's business.
void StripeReceivers::start(const Session& lead, const StripePorts& ports, Kept kept) {
  const Interest& wanted = lead.interest();
  config_.interest = {.subscriber = lead.id(),
                      .delivery = is_lossy(wanted.delivery) ? wanted.delivery : Delivery::lossless,
                      .slots = wanted.slots,
                      .deadline_ns = wanted.deadline_ns,
                      .role = wanted.role == Role::guest ? Role::guest : Role::ordinary};
  config_.group.clear();
  config_.silence_limit = kNoSilenceLimit;
  config_.stripe = true;
  config_.lacks_rail = false;
  config_.stripes = {};
  stripes_.reserve(taken_.count);
  for (std::uint32_t number = taken_.first; taken_.has(number); ++number) {
    auto stripe = std::make_unique<One>(*this, any_.sibling(number), ports.ports.at(number), kept);
    scheduler_->add(number, *stripe);
    stripes_.push_back(std::move(stripe));
  }
  // Only now, as to add one would wait while another opens its link on the same thread.
  for (const std::unique_ptr<One>& stripe : stripes_) stripe->begun = true;
  wake_all();
}

void StripeReceivers::wake_all() {
  for (std::size_t number = 0; number < stripes_.size(); ++number)
    scheduler_->wake(taken_.first + number, *stripes_[number]);
}

void StripeReceivers::tend(Receiver& lead, Placement& placement, Time now) {
  Session& session = lead.session();
  if (session.state() == Session::State::closed) return;
  if (const std::optional<StripePorts> ports = session.take_stripe_ports(); ports && stripes_.empty()) {
    if (ports->count != any_.count)
      return session.close(Session::Cause::failed, "the publisher has other stripes than it lists");
    start(session, *ports, placement.kept());
  }
  for (; finished_below_ < given_below_; ++finished_below_) {
    const std::optional<bool> whole = targets_.whole(finished_below_);
    if (!whole) break;
    lead.on_parts(finished_below_, *whole, now);
  }
  heed_troubles(session);
  if (session.state() != Session::State::running) return;
  if (stripes_.empty())
    return session.close(Session::Cause::failed, "the publisher has started with no stripes");

  const std::uint64_t before = given_below_;
  if (finished_below_ == given_below_)
    finished_below_ = given_below_ = std::max(given_below_, lead.next_lane_sequence());
  for (; const std::optional<SlotId> slot = lead.await_parts(given_below_); ++given_below_) {
    const FrameInfo& frame = lead.record(*slot).info;
    targets_.put(given_below_, {placement.place(*slot, frame), frame.bytes});
  }
  if (given_below_ == before) return;
  targets_.show({finished_below_, given_below_});
  wake_all();
}

// The lead's connection stays until a new one has started, so that the publisher keeps the frames. At the
// end, a stripe closes only because the publisher has gone.
void StripeReceivers::heed_troubles(Session& lead) {
  for (std::uint32_t number = 0; number < stripes_.size(); ++number) {
    const std::unique_ptr<One>& stripe = stripes_[number];
    if (stripe->trouble != nullptr || stripe->quiet) lead.blame(taken_.first + number);
    if (stripe->needs_tcp != nullptr) lead.complain(stripe->needs_tcp.exchange(nullptr));
    if (const char* trouble = stripe->trouble) lead.on_deafness(trouble);
    if (!stripe->quiet) continue;
    if (!lead.start()) return lead.close(Session::Cause::failed, "on a stripe, " + stripe->why);
    if (stripe->fault) std::rethrow_exception(stripe->fault);
    lead.on_deafness("one of its stripes has broken");
  }
}

void StripeReceivers::stop() {
  if (stopping_.exchange(true)) return;
  for (const std::unique_ptr<One>& stripe : stripes_) stripe->begun = true;
  wake_all();
}

bool StripeReceivers::quiet() const {
  return std::ranges::all_of(stripes_,
                             [](const std::unique_ptr<One>& stripe) { return stripe->quiet.load(); });
}

void StripeReceivers::add_to(ReceiverCounters& counters) const {
  for (const std::unique_ptr<One>& stripe : stripes_) stripe->counters.add_to(counters);
}

}  // namespace framecast::mcast
