#include "mcast/local/receiver.hpp"

#include "engine/net/unix.hpp"
#include "engine/notifier.hpp"
#include "engine/shared_memory.hpp"
#include "mcast/delivery/freshness.hpp"
#include "mcast/local/early_row.hpp"

namespace framecast::mcast::local {
namespace {

using engine::Access;
using engine::fail;

constexpr int kReadsPerPoll = 256;

// Before anything is believed about the other parts, or their sizes.
void check_version(const engine::Fd& directory_file) {
  const engine::Buffer start =
      engine::map_shared_host(directory_file, offsetof(SlotDirectory::Head, stride), Access::read);
  const auto& head = *reinterpret_cast<const SlotDirectory::Head*>(start.data());
  check_dialect("shared memory", "publisher", {head.version, head.features},
                {kSharedVersion, kSharedFeatures});
}

/// What the publisher shares, mapped.
struct Shared {
  Shared(const ReceiverSetup& setup, std::uint32_t window_slots, std::vector<engine::Fd>& files)
      : slots(window_slots),
        directory(slots, setup.control_bytes),
        mailbox(slots),
        directory_memory(engine::map_shared_host(files[kDirectoryFile], directory.bytes(), Access::read)),
        mailbox_memory(engine::map_shared_host(files[kMailboxFile], mailbox.bytes(), Access::write)),
        pin_memory(engine::map_shared_host(files[kPinsFile], Pins::kBytes, Access::write)),
        notifier(std::move(files[kNotifierFile])) {
    directory.place(directory_memory.data());
    mailbox.place(mailbox_memory.data());
    pins.place(pin_memory.data());
    pin_owner = mailbox.head().pin_owner;
    view = std::make_unique<View>(setup, directory.head(), slots, files[kWindowFile]);
    const bool time_sliced = view->time_sliced();
    if (time_sliced && has_trait(SlotDirectory::kResident))
      fail(ErrorCode::unavailable, "its publisher has a resident kernel on the same GPU{}", kNeedsMps);
    if (setup.early && view->in_place() && view->tail().data != nullptr && files.size() > kSignalsFile) {
      early = std::make_unique<EarlyRow>(
          EarlyRow::Setup{view->tail(), setup.same_process, setup.device->under_mps() && !time_sliced},
          *setup.device, files[kSignalsFile]);
    }
    mailbox.head().traits =
        (early && early->pinned() ? Mailbox::kWantsEarly : 0) | (time_sliced ? Mailbox::kTimeSliced : 0);
  }

  [[nodiscard]] bool has_trait(std::uint32_t trait) const { return (directory.head().traits & trait) != 0; }

  std::uint32_t slots;
  SlotDirectory directory;
  Mailbox mailbox;
  Pins pins;
  engine::Buffer directory_memory;
  engine::Buffer mailbox_memory;
  engine::Buffer pin_memory;
  engine::Notifier notifier;
  std::uint32_t pin_owner = 0;
  std::unique_ptr<View> view;
  std::unique_ptr<EarlyRow> early;  ///< If it has asked for a row.
};

class LocalReceiver final : public TransportReceiver, ReceiverPort {
 public:
  LocalReceiver(const ReceiverSetup& setup, ReceiverConfig config, engine::Fd socket)
      : setup_(setup),
        config_(std::move(config)),
        connection_(std::move(socket), kMaxMessageBytes),
        session_(config_, *this, Clock::now()),
        handles_(config_.interest.slots),
        controls_(handles_.size() * setup.control_bytes) {
    for (auto id = static_cast<SlotId>(handles_.size()); id > 0; --id) free_.push_back(id - 1);
  }

  /// Returns false if the publisher has hung up, or does not answer.
  bool await_welcome() {
    session_.on_connect();
    while (session_.state() == Session::State::greeting) {
      pollfd watched{connection_.fd(), POLLIN, 0};
      const Time deadline = session_.advance(Clock::now(), 0);
      if (session_.state() == Session::State::closed) break;
      engine::poll_until({&watched, 1}, deadline);
      read_message(Clock::now());
    }
    if (session_.state() == Session::State::closed) {
      if (session_.cause() == Session::Cause::unanswered) return false;
      throw Error(ErrorCode::unreachable, session_.why());
    }
    if (connection_.files().size() > kDirectoryFile) check_version(connection_.files()[kDirectoryFile]);
    const std::uint32_t slots = session_.welcome().slots;
    if (connection_.files().size() < kSignalsFile || slots == 0 || slots > limits::kSlots) {
      fail(ErrorCode::exhausted, "the publisher's descriptors did not arrive; check `ulimit -n`");
    }
    shared_ = std::make_unique<Shared>(setup_, slots, connection_.files());
    if (lossy()) shared_->view->prepare_copies();
    session_.on_packet(true, Clock::now());
    return true;
  }

  [[nodiscard]] Path path() const override { return shared_->view->path(); }
  [[nodiscard]] int fd() const override { return closed() ? -1 : connection_.fd(); }
  Session& session() override { return session_; }
  [[nodiscard]] std::uint64_t known_below() const override { return shared_->directory.head().next_sequence; }
  [[nodiscard]] bool borrows() const override { return true; }
  void abandon() override {
    abandoned_ = true;
    if (early_ != nullptr) early_->give_up();
  }

  // The connection stays open as long as the receiver: its closing would give up the frames that are held.
  [[nodiscard]] bool closed() const override {
    return abandoned_ || (session_.state() == Session::State::closed && session_.said_all());
  }

  Time run(Time now) override {
    if (closed()) return kNever;
    const bool withdrawn = shared_->mailbox.head().withdrawn != 0;
    const bool given_up = early_ != nullptr && early_->given_up();
    int read = 0;
    while (read < kReadsPerPoll && read_message(now)) ++read;
    if (withdrawn && read < kReadsPerPoll) session_.on_drop();  // The socket had no room for the reason.
    if (given_up && read < kReadsPerPoll && connection_.fault().empty()) session_.on_silence();
    if (const std::uint64_t beats = shared_->directory.head().beats; std::exchange(beats_, beats) != beats) {
      session_.on_packet(true, now);
    }
    const Time deadline = session_.advance(now, 0);
    return std::min(deadline, deadline_after(now, std::clamp<Duration>(config_.silence_limit / 8,
                                                                       kIdleHeartbeat, 4 * kIdleHeartbeat)));
  }

  bool exchange(Time /*now*/) override {
    const std::optional<Start>& start = session_.start();
    if (!start) return false;
    if (!std::exchange(started_, true)) {
      lane_sequence_ = start->lane_sequence;
      open_early_row();
    }
    if (session_.state() == Session::State::closed && last_lane_sequence_ == kNoSequence)
      last_lane_sequence_ = offered();
    return false;
  }

  std::optional<Arrival> take() override {
    if (free_.empty() || empty()) return std::nullopt;
    if (lossy()) return take_fresh();
    while (early_ != nullptr && pass_over_void_offer()) {
      if (empty()) return std::nullopt;
    }
    return take_offer();
  }

  [[nodiscard]] bool delivers_early() const override { return early_ != nullptr; }
  std::optional<Confirmation> next_confirmation() override { return early_->next_verdict(); }

  void promise(SlotId id) override {
    Handle& handle = handles_[id];
    early_->note_promise(handle.slot, handle.value);
    handle.borrowed = false;
    --borrowed_;
    post_return(handle.slot, Mailbox::kPromised | Mailbox::kJudged, false);
  }

  void on_gpu_fault() override {
    if (early_ != nullptr) early_->keep_promises();
  }

  [[nodiscard]] std::optional<KernelRoute> kernel_route() const override {
    const View& view = *shared_->view;
    if (!view.in_place()) return std::nullopt;
    const bool direct = shared_->has_trait(SlotDirectory::kResident) &&
                        config_.interest.delivery == Delivery::lossless && view.tail().data != nullptr;
    return KernelRoute{view.payload(0),
                       view.stride(),
                       view.tail().ring(),
                       view.tail().entries(),
                       direct,
                       view.time_sliced(),
                       shared_->mailbox.head().withdrawn != 0};
  }

  // A verdict goes with the end of the loan, if there is one.
  bool give_back(const Return& frame) override {
    Handle& handle = handles_[frame.id];
    if (frame.verdict && (frame.kept || !handle.borrowed))
      post_return(handle.slot, Mailbox::kKept, *frame.verdict);
    if (frame.kept) return false;
    end_loan(handle, frame.verdict);
    free_.push_back(frame.id);
    return false;
  }

  void doze() override { shared_->mailbox.head().subscriber_dozes = 1; }
  [[nodiscard]] std::uint64_t lane_sequence() const override { return lane_sequence_; }
  [[nodiscard]] bool empty() const override {
    if (lossy()) return backlog() == 0;
    return !started_ || lane_sequence_ >= last_lane_sequence_ ||
           shared_->mailbox.offer(lane_sequence_).stamp != lane_sequence_ + 1 ||
           shared_->mailbox.head().withdrawn != 0;
  }

  [[nodiscard]] std::uint64_t backlog() const override {
    if (!started_ || (!lossy() && shared_->mailbox.head().withdrawn != 0)) return 0;
    const std::uint64_t end = std::min(offered(), last_lane_sequence_);
    return std::min<std::uint64_t>(end - std::min(end, lane_sequence_), shared_->slots);
  }

 private:
  struct Handle {
    FrameInfo info;
    SlotId slot = 0;          ///< Of the offer.
    std::uint32_t value = 0;  ///< Of its signals.
    bool borrowed = false;
    std::optional<std::uint32_t> pin;
  };

  bool tell(ConstBytes message) override {
    const bool first = !std::exchange(greeted_, true);
    return connection_.send(message, std::span(&setup_.notifier, first ? 1 : 0));
  }
  bool feed_back(std::uint32_t /*port*/, ConstBytes /*message*/) override { return false; }

  bool read_message(Time now) {
    const std::optional<ConstBytes> bytes = connection_.receive();
    if (!connection_.fault().empty()) session_.on_close(connection_.fault());
    if (bytes) session_.on_message(decode_message(*bytes), now);
    return bytes.has_value();
  }

  [[nodiscard]] bool lossy() const { return is_lossy(config_.interest.delivery); }
  [[nodiscard]] std::uint64_t offered() const {
    return lossy() ? shared_->directory.head().ordinals : shared_->mailbox.head().offered;
  }

  // Into the next free handle. Returns false if the facts make no sense, as while they are being rewritten.
  bool read_control(SlotId slot, Facts facts, std::uint16_t attempt) {
    std::atomic_signal_fence(std::memory_order_seq_cst);  // The copy that is checked is the one that is used.
    if (slot >= shared_->slots || facts.bytes > setup_.frame_bytes ||
        facts.control_bytes > setup_.control_bytes)
      return false;
    const Bytes control = Bytes(controls_).subspan(free_.back() * setup_.control_bytes, facts.control_bytes);
    copy_bytes({shared_->directory.control(slot), control.size()}, control.data());
    handles_[free_.back()].info = {facts.bytes,    facts.index,  facts.capture_ns,    control,
                                   facts.sequence, facts.source, facts.stream_events, attempt};
    return true;
  }

  Arrival hand_out(const std::byte* payload, bool copied) {
    const SlotId id = free_.back();
    free_.pop_back();
    return {id, payload, &handles_[id].info, copied};
  }

  void open_early_row() {
    const std::uint32_t row = shared_->mailbox.head().early_row;
    if (!shared_->early || row == 0 || row > SignalTable::kRows) return;
    const auto silent = [&beats = shared_->directory.head().beats, limit = config_.silence_limit,
                         last = std::uint64_t{0}, since = Clock::now()]() mutable {
      if (const std::uint64_t count = beats; std::exchange(last, count) != count) since = Clock::now();
      return Clock::now() - since > limit;
    };
    shared_->early->open(row - 1, connection_.fd(), silent);
    early_ = shared_->early.get();
  }

  [[nodiscard]] bool announced(const Mailbox::Offer& offer) const {
    return early_ != nullptr && (offer.value & SignalTable::kAnnounced) != 0;
  }

  // Gives the next offer straight back, if it is known to be void. Returns whether it has.
  bool pass_over_void_offer() {
    const Mailbox::Offer& offer = shared_->mailbox.offer(lane_sequence_);
    if (!announced(offer) || early_->awaits_verdicts() || early_->verdict_on_next() != false) return false;
    const SlotId slot = offer.slot;
    shared_->mailbox.head().taken = ++lane_sequence_;
    early_->skip();
    post_return(slot, Mailbox::kJudged, false);
    return true;
  }

  std::optional<Arrival> take_offer() {
    View& view = *shared_->view;
    // Even if this subscriber is dropped with all that it holds, the publisher keeps a slot.
    // From a window of two, a reader that keeps one frame while it waits for the next gets that as a copy.
    const bool full = borrowed_ >= std::max(shared_->slots - 1, 1U);
    const bool worker = config_.interest.delivery == Delivery::worker;
    if (full && (worker || handles_.size() - free_.size() > 1)) return std::nullopt;
    Mailbox::Head& head = shared_->mailbox.head();
    const Mailbox::Offer& offer = shared_->mailbox.offer(lane_sequence_);
    const SlotId slot = offer.slot;
    const std::uint32_t place = place_of(slot);  // Before `taken`, after which the slot may move.
    // A resident kernel may have found the frame by itself, and be reading it in place.
    const std::uint32_t stranded =
        shared_->has_trait(SlotDirectory::kResident) ? 0 : shared_->directory.head().stranded.load();
    const bool copied = full || place != slot || !view.in_place() ||
                        (stranded > 0 && borrowed_ + 1 + stranded >= shared_->slots);
    const bool early = announced(offer);
    if (early && (early_->full() || (copied && !early_->verdict_on_next()))) return std::nullopt;
    head.taken = lane_sequence_ + 1;
    Handle& handle = handles_[free_.back()];
    handle.slot = slot;
    handle.value = offer.value & ~SignalTable::kAnnounced;
    handle.borrowed = true;
    ++borrowed_;
    if (head.withdrawn != 0) {
      end_loan(handle, std::nullopt, place != slot);
      return std::nullopt;
    }
    if (!read_control(slot, offer.facts, offer.attempt))
      fail(ErrorCode::system, "the publisher's shared memory is damaged");
    const std::byte* payload =
        copied ? view.copy(place, free_.back(), handle.info.bytes) : view.payload(place);
    if (copied) {
      __sync_synchronize();
      const bool torn = place != slot && head.withdrawn != 0;  // The spare place is taken back at once.
      end_loan(handle, std::nullopt, place != slot);
      if (torn) return std::nullopt;
    }
    ++lane_sequence_;
    Arrival arrival = hand_out(payload, copied);
    arrival.early = early;
    if (early) arrival.wait = early_->take(slot, handle.value, handle.info.sequence);
    if (early_ != nullptr && !copied && shared_->has_trait(SlotDirectory::kTakesPromises))
      arrival.read = early_->read_signal(slot, handle.value);
    return arrival;
  }

  std::optional<Arrival> take_fresh() {
    const SlotDirectory& directory = shared_->directory;
    View& view = *shared_->view;
    const Freshness freshness = Freshness::of(config_.interest);
    const std::uint64_t head = std::min(offered(), last_lane_sequence_);
    const Duration now = Clock::now().time_since_epoch();
    lane_sequence_ = freshness.first(lane_sequence_, head, shared_->slots);
    while (lane_sequence_ < head) {
      const SlotId slot = directory.slot_of(lane_sequence_++);
      const auto intact = [&] { return directory.card(slot).stamp == lane_sequence_; };
      if (slot >= shared_->slots || !intact()) continue;
      if (freshness.stale(now - Duration(directory.card(slot).published_ns), lane_sequence_ == head))
        continue;
      Handle& handle = handles_[free_.back()];
      const std::uint32_t place = place_of(slot);
      if (view.in_place() && place == slot)
        handle.pin = shared_->pins.pin(slot, shared_->pin_owner, directory.head().pin_budget);
      // With no pin the slot may be reused at any time, so only the stamp after the copy proves it whole.
      const bool sound = read_control(slot, directory.card(slot).facts, 1);
      const bool copied = !handle.pin;
      const std::byte* payload =
          sound && copied ? view.copy(place, free_.back(), handle.info.bytes) : view.payload(place);
      __sync_synchronize();  // GCC refuses the standard fence under ThreadSanitizer.
      if (sound && intact()) return hand_out(payload, copied);
      end_loan(handle, std::nullopt);
      if (copied)
        lane_sequence_ =
            std::max(lane_sequence_, head - 1);  // The oldest frames are overwritten too soon to copy.
    }
    return std::nullopt;
  }

  [[nodiscard]] std::uint32_t place_of(SlotId slot) const {
    return shared_->view->has_spare() && shared_->directory.head().moved == slot + 1 ? shared_->slots : slot;
  }

  void end_loan(Handle& handle, std::optional<bool> verdict, bool spare = false) {
    if (const std::optional<std::uint32_t> pin = std::exchange(handle.pin, std::nullopt)) {
      shared_->pins.unpin(*pin, shared_->pin_owner);
      wake_publisher();
    } else if (std::exchange(handle.borrowed, false)) {
      // Or the word could fall so far behind that a later value would seem to have been reached.
      if (early_ != nullptr && handle.slot < shared_->slots && shared_->mailbox.head().withdrawn == 0)
        early_->read_signal(handle.slot, handle.value).word->store(handle.value);
      post_return(handle.slot, (verdict ? 0U : Mailbox::kJudged) | (spare ? Mailbox::kSpare : 0U),
                  verdict == true);
      --borrowed_;
    }
  }

  void post_return(SlotId slot, unsigned flags, bool done) {
    shared_->mailbox.return_at(returned_) = {
        static_cast<std::uint16_t>(slot), static_cast<std::uint16_t>(flags | (done ? Mailbox::kDone : 0U))};
    shared_->mailbox.head().returned = ++returned_;
    wake_publisher();
  }

  void wake_publisher() {
    if (shared_->mailbox.head().publisher_dozes != 0) shared_->notifier.notify();
  }

  ReceiverSetup setup_;
  ReceiverConfig config_;
  engine::UnixConnection connection_;
  Session session_;
  std::unique_ptr<Shared> shared_;
  EarlyRow* early_ = nullptr;  // Once the publisher has given it a row.
  std::uint64_t beats_ = 0;
  bool greeted_ = false;
  bool abandoned_ = false;

  // Under the subscriber's lock.
  std::vector<Handle> handles_;
  std::vector<std::byte> controls_;
  std::vector<SlotId> free_;
  std::uint64_t lane_sequence_ = 0;
  std::uint64_t last_lane_sequence_ = kNoSequence;  // Once the session is over.
  std::uint64_t returned_ = 0;
  std::uint32_t borrowed_ = 0;
  bool started_ = false;
};

}  // namespace

Opening open_receiver(const ReceiverSetup& setup, ReceiverConfig config) {
  engine::Fd socket = engine::connect_unix(socket_name(config.identity.epoch), SOCK_SEQPACKET);
  if (!socket) return {};
  config.layout = whole_frames(setup.frame_bytes, setup.control_bytes);
  config.outlasts = true;
  config.can_move = config.remote = false;
  auto receiver = std::make_unique<LocalReceiver>(setup, std::move(config), std::move(socket));
  return {receiver->await_welcome() ? std::move(receiver) : nullptr, true};
}

}  // namespace framecast::mcast::local
