#pragma once

#include <deque>
#include <stop_token>

#include "engine/backoff.hpp"
#include "engine/fork.hpp"
#include "engine/stream_order.hpp"
#include "mcast/spread.hpp"
#include "mcast/transport_receiver.hpp"
#include "pipeline/subscribe/connection_driver.hpp"
#include "pipeline/subscribe/early_loans.hpp"
#include "pipeline/subscribe/run.hpp"
#include "pipeline/subscribe/spare_slots.hpp"
#include "pipeline/window.hpp"

namespace framecast::pipeline {

/// How long a required subscriber has to show that it has failed at its last frame.
inline constexpr Duration kLastReleases = std::chrono::seconds(5);

/// A subscriber's tie to one publisher, over one transport. Its driver runs it, and the user's threads
/// take frames and return them. Each frame keeps it alive. Never destroy it under the inbox's lock.
/// It does no I/O and reads no clock of its own. Its alignment gives the count of its owners a cache line.
class alignas(64) Connection final : Immovable, public engine::ForkStamp {
 public:
  struct Parts {
    std::unique_ptr<ConnectionDriver> driver;  ///< First, as it keeps the device alive.
    engine::Device* device;
    std::uint64_t epoch;
    std::uint32_t slots;
    Window window;  ///< Empty if frames lie in the publisher's, or in the subscriber's pool.
    std::unique_ptr<mcast::TransportReceiver> receiver;
    std::string passed_over;  ///< Why it is not a better transport.
    /// Called under the inbox's lock, until `leave`, if it would do better to join again.
    std::function<void(mcast::Complaint)> on_complaint;
    std::string stream;
    std::shared_ptr<Run> run;
    bool multicast_blocked = false;  ///< That is one reason in `passed_over`.
    Memory memory{};
    bool writable = false;
    mcast::Spread spread{};
    std::string interfaces{};       ///< Of its rails, if it has stripes.
    std::uint32_t spare_slots = 0;  ///< For `set_aside`. Their ids follow those of the slots.
  };

  /// Why a connection has stopped.
  struct Ending {
    mcast::Session::Cause cause;
    std::string why;
    bool dropped = false;  ///< By the publisher.
    bool multicast_blocked = false;
    std::optional<std::uint32_t> culprit{};  ///< As in `Session`.
  };

  /// What the driver's thread has learnt.
  struct News {
    std::optional<mcast::Start> start;
    std::deque<mcast::WholeEvent> whole_events;
    std::size_t whole_event_bytes = 0;  ///< Of their metadata.
    std::deque<mcast::GroupLoss> group_losses;
    std::optional<mcast::End> end;
    std::string source_failure;
    std::optional<Ending> ending;
    std::uint64_t known_below = 0;         ///< Once it has stopped.
    Time alive_until{};                    ///< The source's last sign of life.
    std::optional<std::uint32_t> culprit;  ///< As in `Session`.
  };

  explicit Connection(Parts parts);
  /// Blocks for the goodbye, and for CUDA work on its frames, which includes the publisher's on early ones.
  ~Connection();

  /// Waits for the handshake. Returns why it failed, if it did.
  std::optional<Ending> await_start(const std::stop_token& stop);
  /// Gives frames back, once the work now on `stream` has finished. `id_at` gives each of the `count`.
  void release(std::size_t count, const std::function<mcast::SlotId(std::size_t)>& id_at, CudaStream stream,
               bool done) noexcept;

  /// The same for frames that no stream is reading.
  void release_now(mcast::SlotId id, bool done);
  /// The same in two steps, between which the caller flushes the order. The first has no effect by itself.
  void prepare_release(mcast::SlotId id, engine::StreamOrder& order);
  void commit_release(mcast::SlotId id) noexcept;
  /// Whether a release says no more than that the slot is free.
  [[nodiscard]] bool releases_plainly() const { return !worker_ && !required(); }

  /// Whether the frames that it has lent take so many slots that its publisher may be held back.
  [[nodiscard]] bool crowded() const;
  /// Copies a frame that no stream has read to a spare slot, if there is one, and gives the first back.
  /// Blocks.
  std::optional<mcast::SlotId> set_aside(mcast::SlotId id);
  [[nodiscard]] std::uint32_t spare_slots() const { return parts_.spare_slots; }

  /// Waits for the verdict on an early frame.
  Result<> await_confirmation(mcast::SlotId id, Timeout timeout);
  /// Says that something is made of this frame.
  void assign_origin(mcast::SlotId id, Origin& origin) const;

  /// Gives a verdict in the same way, and leaves the frame with the user.
  void judge(mcast::SlotId id, CudaStream stream, bool done);
  /// For a frame that the user holds and has failed at: see `Unreleased::reject`.
  void reject(mcast::SlotId id);
  /// The same if it only may have. Once the user has been given the end, there is no doubt.
  void doubt(mcast::SlotId id);
  /// Tells a publisher that requires this subscriber that frames up to this one are safe, though some are
  /// held.
  void confirm_up_to(std::uint64_t sequence);

  /// Reads the network on this thread, in the loop's place.
  void drive() { driver_.drive(); }
  [[nodiscard]] Time time() const { return driver_.now(); }

  /// These two are for the driver. `run` returns when to call it again, and `fd` is negative if there is
  /// nothing to watch.
  Time run(Time now) noexcept;
  [[nodiscard]] int fd() const { return locked_out_ ? -1 : parts_.receiver->fd(); }

  /// For a frame that the user holds.
  [[nodiscard]] const mcast::TransportReceiver::Arrival& held(mcast::SlotId id) const {
    return arrivals_[id];
  }
  [[nodiscard]] std::uint64_t epoch() const { return parts_.epoch; }
  [[nodiscard]] const std::string& stream() const { return parts_.stream; }
  [[nodiscard]] bool required() const { return welcome_.role == mcast::Role::required; }
  [[nodiscard]] unsigned attempt(mcast::SlotId id) const { return attempts_[id]; }
  [[nodiscard]] const Description& description() const { return parts_.run->shown(); }
  [[nodiscard]] bool sliced() const { return parts_.run->cut.has_value(); }
  /// What the publisher has said of itself and of this subscriber, once the connection has started.
  [[nodiscard]] const mcast::Welcome& welcome() const { return welcome_; }
  [[nodiscard]] std::uint32_t slots() const { return parts_.slots; }
  [[nodiscard]] const std::string& passed_over() const { return parts_.passed_over; }
  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] engine::Device& device() const { return *parts_.device; }
  [[nodiscard]] Memory memory() const { return parts_.memory; }
  [[nodiscard]] bool writable() const { return parts_.writable; }
  [[nodiscard]] const Window& window() const { return parts_.window; }

  // These need the inbox's lock.

  /// Has `on_news` called, under that lock, whenever any connection of its run needs a `take` or has news.
  /// That includes an earlier one, whose frame the user may yet reject.
  void listen(std::function<void()> on_news) const { parts_.run->on_news = std::move(on_news); }
  void notify();
  /// Null if it has no frame now.
  const mcast::TransportReceiver::Arrival* take();
  /// Gives back a frame that the user never saw.
  void discard(mcast::SlotId id);
  /// The same for one that the user does not want, and so counts as released.
  void pass_over(mcast::SlotId id) { queue({id, true, false}); }
  /// The user gets a frame that was taken.
  void deliver(mcast::SlotId id);
  /// Reads the verdicts on early frames. Returns whether there were any.
  bool take_confirmations();
  [[nodiscard]] bool any_unconfirmed() const { return early_ && early_->any_unconfirmed(); }
  /// The first frames that were delivered and are void.
  std::optional<Missed> take_voided();
  mcast::GroupLoss take_group_loss();
  void leave();
  /// For a connection that has given its last frame. If its subscriber is required, it stays until all are
  /// released.
  void leave_when_released();
  /// The user has been given the stream's end. From `when` on, its last frame counts as released.
  void release_last_at(Time when);
  /// The user closes with no failure. If it has been given the end, every frame counts as released.
  void part_in_good_order();
  /// The user asks for another frame: see `Unreleased::go_on`.
  void go_on();
  /// If it has had trouble, where that most likely lies.
  [[nodiscard]] std::uint32_t suspect_rail() const {
    return parts_.spread.rail_of(news_.culprit.value_or(0));
  }
  News& news() { return news_; }
  [[nodiscard]] mcast::Start start() const { return news_.start.value_or(mcast::Start()); }
  [[nodiscard]] mcast::TransportReceiver& receiver() const { return *parts_.receiver; }
  /// Whether every frame up to the publisher's end has been taken, or passed over.
  [[nodiscard]] bool at_end() const {
    return news_.end && parts_.receiver->lane_sequence() >= news_.end->lane_sequence;
  }
  /// Whether `take` will never give another frame.
  [[nodiscard]] bool exhausted() const;
  /// Whether destroying it would not block.
  [[nodiscard]] bool idle() const { return news_.ending && fenced_.empty() && !any_unconfirmed(); }
  /// Frames that the user has and has not released.
  [[nodiscard]] std::size_t lent() const { return lent_ - (fenced_.size() - fenced_verdicts_); }
  [[nodiscard]] std::uint64_t backlog() const { return lent_ + parts_.receiver->backlog(); }

 private:
  struct Released {
    mcast::SlotId id;
    bool done;
    bool fenced;        ///< The rest of a batch follows its first frame's fence.
    bool kept = false;  ///< It is only a verdict.
  };

  [[nodiscard]] std::size_t ids() const { return parts_.slots + parts_.spare_slots; }
  Time poll(Time now);
  /// Returns whether there is work to wait for.
  bool fence(std::size_t number, CudaStream stream);

  // These need the inbox's lock.
  [[nodiscard]] bool end_given() const { return last_release_at_ != kNever; }
  void queue(const Released& released);
  void give_back(const Released& released, bool seen = true);
  Time tend(Time now);
  Time lapse_doubts(Time now);
  void end_session(Time now);
  bool reclaim();
  void gather_news(Time now);
  void note_void(std::uint64_t sequence);
  void break_down(const std::exception& error);
  void on_stream_error(const Error& error);

  Parts parts_;
  ConnectionDriver& driver_;
  std::string receive_trace_;
  std::string release_trace_;
  Path path_;
  bool worker_;
  std::vector<mcast::TransportReceiver::Arrival> arrivals_;  // By id.
  std::vector<unsigned> attempts_;                           // By id.
  std::vector<Time> taken_at_;                               // By id, once the process has early frames.
  std::vector<mcast::FrameInfo> slices_;                     // By id, if it is sliced.
  SpareSlots spares_;
  // By id, for releases and then for verdicts. Destroyed first, as that waits for the user's kernels.
  std::unique_ptr<engine::Fences> fences_;
  engine::Backoff fence_wait_;
  mcast::Welcome welcome_;
  bool locked_out_ = false;
  Time tend_at_{};
  Time tended_at_{};

  // Under the inbox's lock.
  News news_;
  engine::Fifo<Released> fenced_;
  std::size_t fenced_verdicts_ = 0;
  std::vector<bool> judged_;  // By id.
  std::size_t lent_ = 0;
  std::string fault_;
  Time leave_by_ = kNever;
  Time last_release_at_ = kNever;
  std::uint64_t group_losses_taken_ = 0;
  std::unique_ptr<EarlyLoans> early_;  // From its start on, if its receiver delivers early.
  bool warned_of_void_ = false;        // Since the last frame that was whole.
};

}  // namespace framecast::pipeline
