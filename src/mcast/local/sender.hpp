#pragma once

#include "engine/net/acceptor.hpp"
#include "engine/net/unix.hpp"
#include "engine/poller.hpp"
#include "mcast/local/loans.hpp"
#include "mcast/local/mirror.hpp"
#include "mcast/transport_sender.hpp"

namespace framecast::mcast::local {

/// Lends the window itself to subscribers on this host. Frames pass through shared memory alone, from
/// whichever thread calls `pump`; a Unix socket carries the rest, and its closing reports a death.
class LocalSender final : public TransportSender, MembershipPort, Carrier {
 public:
  struct Setup {
    engine::Device* device;
    int gpu;
    int window_file;  ///< Negative if the window cannot be shared. It outlives the sender.
    std::size_t stride;
    std::size_t frame_bytes;
    std::size_t control_bytes;
    /// Set if the window has a spare place after its last slot. It is to move that slot there.
    std::function<void(SlotId)> move_slot{};
    EarlyRows* early = nullptr;  ///< Set if the window has a tail. It outlives the sender.
  };

  /// A slot that the user has given back, and that the dispatcher has yet to get.
  struct Upcoming {
    OutFrame frame;
    bool published;  ///< Otherwise the user dropped the slot.
    EarlyRows::Mask signalled = 0;
  };

  LocalSender(const Setup& setup, const MembershipConfig& config, Dispatcher& dispatcher);
  ~LocalSender() override;

  [[nodiscard]] int fd() const override { return poller_.fd(); }
  [[nodiscard]] Path path() const override;
  [[nodiscard]] Endpoint endpoint() const override { return {}; }
  [[nodiscard]] bool wants_polls() const override { return false; }
  [[nodiscard]] bool done() const override { return dispatcher_.ending() && membership_.done(); }
  Membership& membership() override { return membership_; }

  Time receive(Time now) override;
  Time exchange(Time now) override;
  Time send(Time now) override;

  // For any thread that has the dispatcher's lock.

  /// Whether the frame may be dispatched. If not, its copy for subscribers is under way: ask again.
  bool prepare(const OutFrame& frame);
  /// Takes back returned slots, and offers new frames.
  void pump(Time now);
  /// The same, but returned slots may wait until there are more of them.
  void pump_lazily(Time now);
  [[nodiscard]] bool has_subscribers() const { return !peers_.empty(); }
  [[nodiscard]] bool has_early_subscribers() const { return !early_peers_.empty(); }
  /// Offers upcoming frames to early subscribers. `at` gives each from the position `first`
  /// on, until it gives null.
  void announce(std::uint64_t first, const std::function<const Upcoming*(std::uint64_t)>& at);
  /// No frame from this position on has been announced.
  [[nodiscard]] std::uint64_t announced() const { return announced_; }
  /// Gives the verdict on a frame. They go in order, and may be repeated.
  void confirm(std::uint64_t sequence, bool whole);
  /// Throws if some subscriber's kernels take turns with this process's.
  void begin_resident();
  void end_resident() { directory_.head().traits &= ~SlotDirectory::kResident; }
  /// While the publisher sleeps for want of a slot, subscribers that return one make `fd` readable.
  void set_dozing(bool dozing) { dozing_ = dozing; }
  /// Empties a free slot, unless a lossy subscriber has it pinned.
  bool retire(SlotId slot);

 private:
  struct Caller {
    engine::UnixConnection connection;
    std::shared_ptr<Loans> loans{};
    bool welcomed = false;
    bool admitted = false;
  };

  struct Peer {
    std::shared_ptr<Loans> loans;
    Reader* reader;  ///< Null once it has left or been dropped, though it may still hold frames.
    bool pins;
    std::uint64_t next_upcoming = 0;
    /// Its row's last owner may have raised the signals of earlier frames, when it gave up.
    std::uint64_t first_upcoming = 0;
  };

  bool tell(PeerId peer, ConstBytes message) override;
  void close(PeerId peer) override;
  void greet(PeerId id, const Hello& hello) override;
  [[nodiscard]] bool own_cursor(Delivery delivery) const override { return !is_lossy(delivery); }
  void admit(PeerId id, Reader& reader, Start& start, Time now) override;
  [[nodiscard]] Standing standing(PeerId id) const override;
  void dismiss(PeerId id) override;
  void forget(PeerId id) override;

  void accept(Time now);
  void listen_to(PeerId peer, Time now);
  void make_mirror();
  void share();
  void mirror_for(const Reader& reader);
  bool post_new_frames();
  void offer_to_all(bool posted, Time now);
  Time watch_for_jam(Time now);
  [[nodiscard]] std::optional<SlotId> slot_to_move() const;

  Setup setup_;
  std::uint64_t announced_ = 0;
  Dispatcher& dispatcher_;
  Membership membership_;
  SlotDirectory directory_;
  engine::SharedBuffer
      directory_memory_;  // It has no file, and there are no pins and no notifier, until `share`.
  Pins pins_;
  engine::SharedBuffer pin_memory_;
  std::uint32_t pin_cells_;
  std::size_t lazy_frames_;  // `pump_lazily` looks for returns after so many.
  std::unique_ptr<engine::Notifier> notifier_;
  std::unique_ptr<Mirror> mirror_;  // Made before anyone is admitted.

  // The loop's.
  engine::Poller poller_{engine::Poller::Opening::late};
  engine::Acceptor listener_;
  std::map<PeerId, Caller> callers_;
  std::map<PeerId, std::uint32_t> pin_owners_;
  std::vector<PeerId> refused_;
  PeerId last_peer_ = kEveryone;

  // Under the dispatcher's lock.
  std::map<PeerId, Peer> peers_;
  std::size_t pinners_ = 0;  // Of those.
  std::vector<Peer*> early_peers_;
  std::uint64_t posted_ = 0;
  std::vector<bool> unmirrored_;  // By slot: its frame passed while nobody needed a copy.
  bool copying_ = false;
  Time jammed_since_ = kNever;
  std::optional<SlotId> moved_;
  bool dozing_ = false;
  bool workers_ = false;      // At the last `pump`.
  std::uint64_t pumped_ = 0;  // `posted_` then.
};

}  // namespace framecast::mcast::local
