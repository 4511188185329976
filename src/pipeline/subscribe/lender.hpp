#pragma once

#include "engine/stream_order.hpp"
#include "mcast/spread.hpp"
#include "mcast/transport_receiver.hpp"
#include "pipeline/subscribe/connection_driver.hpp"
#include "pipeline/subscribe/early_loans.hpp"
#include "pipeline/subscribe/run.hpp"
#include "pipeline/subscribe/spare_slots.hpp"
#include "pipeline/window.hpp"

namespace framecast::pipeline {

/// The side of a `Connection` that the user's threads see. It lends them a receiver's frames, and gives each
/// back once their CUDA streams have finished with it.
class Lender : Immovable {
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
  /// Tells a publisher that requires this subscriber that frames up to this one are safe, though some are
  /// held.
  void confirm_up_to(std::uint64_t sequence);

  /// For a frame that the user holds.
  [[nodiscard]] const mcast::TransportReceiver::Arrival& held(mcast::SlotId id) const {
    return arrivals_[id];
  }
  [[nodiscard]] Time time() const { return driver_.now(); }
  [[nodiscard]] std::uint64_t epoch() const { return parts_.epoch; }
  [[nodiscard]] const std::string& stream() const { return parts_.stream; }
  [[nodiscard]] bool required() const { return welcome_.role == mcast::Role::required; }
  [[nodiscard]] unsigned attempt(mcast::SlotId id) const { return attempts_[id]; }
  [[nodiscard]] const Description& description() const { return parts_.run->shown(); }
  [[nodiscard]] bool sliced() const { return parts_.run->cut.has_value(); }
  /// What the publisher has said of itself and of this subscriber, once the connection has started.
  [[nodiscard]] const mcast::Welcome& welcome() const { return welcome_; }
  [[nodiscard]] std::uint32_t slots() const { return parts_.slots; }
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
  /// The user asks for another frame: see `Unreleased::go_on`.
  void go_on();
  [[nodiscard]] mcast::TransportReceiver& receiver() const { return *parts_.receiver; }
  /// Frames that the user has and has not released.
  [[nodiscard]] std::size_t lent() const { return lent_ - (fenced_.size() - fenced_verdicts_); }
  [[nodiscard]] std::uint64_t backlog() const { return lent_ + parts_.receiver->backlog(); }

 protected:
  explicit Lender(Parts parts);
  ~Lender() = default;

  [[nodiscard]] const Parts& parts() const { return parts_; }
  [[nodiscard]] ConnectionDriver& driver() const { return driver_; }

  // These need the inbox's lock.

  void begin(const mcast::Welcome& welcome);
  /// The stream's end, or the connection's, is waiting for the user.
  void note_ending() { ending_ = true; }
  /// Gives the receiver the frames that their CUDA streams have finished with. Returns whether there were
  /// any.
  bool reclaim();
  /// Whether some release or verdict is waiting for a CUDA stream.
  [[nodiscard]] bool releasing() const { return !fenced_.empty(); }
  [[nodiscard]] bool settled() const { return !releasing() && !any_unconfirmed(); }
  void abandon_releases();
  /// From now on it lends nothing.
  void break_down(const std::exception& error);
  /// Empty until it breaks down.
  [[nodiscard]] const std::string& fault() const { return fault_; }

 private:
  struct Released {
    mcast::SlotId id;
    bool done;
    bool fenced;        ///< The rest of a batch follows its first frame's fence.
    bool kept = false;  ///< It is only a verdict.
  };

  [[nodiscard]] std::size_t ids() const { return parts_.slots + parts_.spare_slots; }
  /// Returns whether there is work to wait for.
  bool fence(std::size_t number, CudaStream stream);

  // These need the inbox's lock.
  void queue(const Released& released);
  void give_back(const Released& released, bool seen = true);
  void note_void(std::uint64_t sequence);
  void on_stream_error(const Error& error);

  Parts parts_;
  ConnectionDriver& driver_;
  std::string release_trace_;
  bool local_;
  bool worker_;
  std::vector<mcast::TransportReceiver::Arrival> arrivals_;  // By id.
  std::vector<unsigned> attempts_;                           // By id.
  std::vector<Time> taken_at_;                               // By id, once the process has early frames.
  std::vector<mcast::FrameInfo> slices_;                     // By id, if it is sliced.
  SpareSlots spares_;
  // By id, for releases and then for verdicts. Destroyed first, as that waits for the user's kernels.
  std::unique_ptr<engine::Fences> fences_;
  mcast::Welcome welcome_;

  // Under the inbox's lock.
  engine::Fifo<Released> fenced_;
  std::size_t fenced_verdicts_ = 0;
  std::vector<bool> judged_;  // By id.
  std::size_t lent_ = 0;
  std::string fault_;
  std::unique_ptr<EarlyLoans> early_;  // From its start on, if its receiver delivers early.
  bool warned_of_void_ = false;        // Since the last frame that was whole.
  bool ending_ = false;
};

}  // namespace framecast::pipeline
