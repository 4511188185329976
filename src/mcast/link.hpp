#pragma once

// What a transport provides. It moves packets and messages; the protocol decides which.

#include "engine/net/interface.hpp"
#include "framecast/core/path.hpp"
#include "mcast/placement.hpp"
#include "mcast/protocol/receiver.hpp"
#include "mcast/sealing.hpp"
#include "mcast/send_queue.hpp"
#include "mcast/spread.hpp"

namespace framecast::engine {
class Loop;
}

namespace framecast::mcast {

class Pool;
namespace rdma {
class RegisteredPools;
class RegisteredWindow;
}  // namespace rdma
namespace tcp {
struct Calls;
}
namespace udp {
class SocketPool;
}

/// What both ends of a link start from.
struct LinkSetup {
  Transport transport = Transport::udp;
  engine::Interface interface{};
  engine::Address group{};
  engine::Device* device = nullptr;  ///< The device and the slots outlive the link.
  SlotArray slots{};                 ///< A subscriber's. With no data, frames land in `pool`.
  std::vector<Bytes> regions{};      ///< A publisher's window, in order of address.
  Kept kept{};                       ///< Of the frames that land in `pool`.
  std::size_t frame_bytes = 0;
  std::size_t control_bytes = 0;
  std::size_t extension_bytes = 0;    ///< As in `Layout`. A subscriber has it from the publisher's endpoint.
  std::uint32_t stripes = 0;          ///< As in `Layout`.
  std::optional<Stripe> stripe{};     ///< If the link is one.
  std::uint32_t partition_bytes = 0;  ///< If its publisher's stripes are partitions: `Stripe::length`.
  bool require_gpu_direct = false;
  bool own_lane = false;     ///< A subscriber that takes nothing from the group.
  bool in_slots = false;     ///< A subscriber whose frames must lie in its slots.
  bool everywhere = false;   ///< A publisher on tcp that listens at all of its host's addresses.
  bool unicast = false;      ///< On rdma: all goes over RC queue pairs.
  bool readable = false;     ///< With `unicast`: the subscriber READs each frame from the window.
  std::uint64_t ticket = 0;  ///< That an RC connection request shows, in the clear.
  std::shared_ptr<engine::Keyring> keys{};  ///< If the stream is sealed.
  std::string staging{};   ///< Why GPU payloads should be staged, even if the card can reach them.
  std::string distance{};  ///< From the card to the GPU, if it is known.
  std::shared_ptr<tcp::Calls> calls{};  ///< A subscriber's connections, if its publisher has opened them.
  std::shared_ptr<rdma::RegisteredWindow> window{};           ///< A publisher's, on rdma.
  std::shared_ptr<Pool> pool{};                               ///< A subscriber's.
  std::shared_ptr<rdma::RegisteredPools> registered_pools{};  ///< A subscriber's.
  std::shared_ptr<Placement> placement{};  ///< A stripe's, in place of the slots and the pool's blocks.
  std::size_t publishers = 1;              ///< How many a subscriber has, or expects.

  engine::Loop* loop = nullptr;  ///< The one that runs a subscriber's link.
  bool forwards = false;         ///< A subscriber on tcp that will pass packets on, if it is in a tree.

  // For a subscriber on udp that shares its sockets among publishers.
  std::shared_ptr<udp::SocketPool> sockets{};
  std::uint64_t epoch = 0;
  std::function<void()> wake{};  ///< Has the link polled soon.

  [[nodiscard]] bool pooled() const { return slots.data == nullptr; }
  [[nodiscard]] Layout layout(std::size_t fragment_bytes = 0) const {
    return {static_cast<std::uint32_t>(frame_bytes), static_cast<std::uint32_t>(control_bytes),
            static_cast<std::uint32_t>(fragment_bytes), static_cast<std::uint32_t>(extension_bytes), stripes};
  }
  /// For packets that are datagrams, and so carry their own seals.
  [[nodiscard]] Layout datagram_layout() const {
    Layout sealed = layout();
    sealed.extension_bytes += keys ? kSealExtensionBytes : 0;
    return sealed;
  }
  [[nodiscard]] bool in_stripes() const { return stripes > 0 || stripe; }
  /// Of the lead for so many stripes, if this is the setup of a link with none.
  [[nodiscard]] LinkSetup for_lead(Spread spread, std::uint32_t count) const;
  /// Likewise.
  [[nodiscard]] LinkSetup for_stripe(Spread spread, Stripe which) const;
};

/// A share of the subscriber's pool, or its own slots if it has any. Blocks.
std::shared_ptr<Placement> make_placement(const LinkSetup& setup);

/// Whether a packet with this verdict may go to the receiver, which otherwise counts it.
inline bool admit(engine::Unsealed verdict, ConstBytes header, Receiver& receiver) {
  if (verdict == engine::Unsealed::good) return true;
  receiver.on_damaged(verdict == engine::Unsealed::forged ? header : ConstBytes());
  return false;
}

/// Where subscribers find a publisher's link.
struct Endpoint {
  engine::Address address{};
  std::size_t packet_bytes = 0;
  bool readable = false;  ///< As in `LinkSetup`.
};

struct CallBack {
  engine::Interface from;
  engine::Address to;
  std::uint64_t secret;
};

class SendLink : public SenderPort, Immovable {
 public:
  /// Readable when `poll` has work.
  [[nodiscard]] virtual int fd() const = 0;
  [[nodiscard]] virtual Path path() const = 0;
  [[nodiscard]] virtual Endpoint endpoint() const = 0;
  /// Fills in the transport's part.
  virtual void configure(SenderConfig& config) const = 0;
  virtual SendQueue& queue() = 0;
  /// Goes on with the same ports at a new address, if it is a link of sockets. If it throws, it can be tried
  /// again.
  virtual void move_to(const engine::Interface& /*interface*/) {}

  /// Connects to a subscriber that cannot, if it is a link of `tcp`.
  virtual void call(const CallBack& /*request*/, Sender& /*sender*/, Time /*now*/) {}

  /// Hands the sender what has arrived. Returns whether there may be more.
  virtual bool poll(Sender& sender, Time now) = 0;
  /// Sends what the queue has ready and completes closings. Returns when to run again.
  virtual Time flush(Sender& sender, Time now) = 0;
};

class ReceiveLink : public ReceiverPort, Immovable {
 public:
  /// Readable when `poll` has work.
  [[nodiscard]] virtual int fd() const = 0;
  [[nodiscard]] virtual Path path() const = 0;
  /// Fills in the transport's part.
  virtual void configure(ReceiverConfig& config) const = 0;
  /// Carries the payloads that `poll` accepted to their slots.
  virtual engine::CopyBatcher& batcher() = 0;
  /// Whether the link itself has work to do once the batcher's copies have finished.
  [[nodiscard]] virtual bool awaits_copies() const { return true; }
  virtual Placement& placement() = 0;

  /// Says whether another `poll` will follow the next, even if `fd` is not readable.
  virtual void set_spinning(bool /*spinning*/) {}
  /// Hands the receiver what has arrived. Returns whether there may be more.
  virtual bool poll(Receiver& receiver, Time now) = 0;
  /// Repeats messages that are overdue, if its transport does not. Returns when to run again.
  virtual Time flush(Time /*now*/) { return kNever; }
  /// How many more packets can arrive without one being dropped for want of room.
  [[nodiscard]] virtual std::uint32_t free_entries() const = 0;

  /// A simulated link has a time of its own, in which nothing comes while its thread spins.
  [[nodiscard]] virtual Time time() const { return Clock::now(); }
  /// In a running stream, the next packet usually comes sooner than a sleeping thread could be woken for it.
  [[nodiscard]] virtual Duration spin_time() const { return std::chrono::microseconds(50); }

  /// Where a complete frame lies if it is not in its slot, else null.
  [[nodiscard]] virtual const std::byte* lent(SlotId /*slot*/) const { return nullptr; }
  virtual void release(SlotId /*slot*/) {}

  /// Whether the last message told has been delivered, or never will be.
  [[nodiscard]] virtual bool flushed() const { return true; }
  /// Leaves the network. Complete frames stay valid; only `batcher`, `placement`, `lent` and `release` may
  /// follow.
  virtual void close() = 0;
};

}  // namespace framecast::mcast
