#pragma once

// A stand-in for an RDMA card and its fabric, within one process. A program that links it in place of
// libibverbs and librdmacm runs the product's rdma transport unchanged. It keeps mlx5's rules, which are
// stricter than Soft-RoCE's, and moves bytes later, from a thread of its own. It says nothing about speed.

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "engine/basics.hpp"

namespace framecast::test {

/// What the subnet manager gives to groups and connections.
inline constexpr std::uint8_t kManagedServiceLevel = 2;

struct FabricSettings {
  /// The chance of each, for every UD packet and receiver.
  double loss = 0;
  double reordering = 0;
  double duplication = 0;
  std::uint64_t seed = 1;
  std::size_t mtu = 4096;
  bool infiniband = false;  ///< Its groups have kManagedServiceLevel, and their first joiner's MTU.
  std::uint32_t max_receives = 32768;  ///< In one queue. The card reports only the send queue's limit.
  std::uint32_t max_inline = 828;
  bool dmabuf = true;
  bool peermem = true;
  std::size_t bar_bytes = SIZE_MAX;  ///< The most GPU memory that may be registered at once.
  bool send_only_joins = true;
  bool gpu_writes_vanish = false;  ///< As behind ACS or an IOMMU: they complete, but change nothing.
  bool joins = true;
  bool multicast = true;          ///< Without it, as on iWARP, a send that finds no receive breaks a rule.
  unsigned unheard_calls = 0;     ///< So many RC requests get no answer, as from a process that is stopped.
  std::uint32_t vendor = 0x02c9;  ///< Mellanox.
  bool records = false;           ///< See `traffic`.
};

struct FabricCounters {
  std::uint64_t ud_posts = 0;  ///< Calls, each of which may post a chain.
  std::uint64_t ud_sends = 0;
  std::uint64_t ud_signalled = 0;
  std::uint64_t ud_inline = 0;
  std::uint64_t rc_inline = 0;
  std::uint64_t arms = 0;               ///< Of completion queues.
  std::set<int> vectors{};              ///< Those that such queues were given.
  std::uint64_t gathered_from_gpu = 0;  ///< UD sends whose payload entry was in GPU memory.
  std::uint64_t scattered_to_gpu = 0;
  std::uint64_t reads = 0;
  std::uint64_t read_into_gpu = 0;  ///< Bytes.
  std::uint64_t rc_sent = 0;        ///< Bytes.
  std::uint64_t gpu_registrations = 0;
  std::uint64_t receive_overruns = 0;  ///< UD packets that found no receive posted.
  std::uint64_t connections = 0;       ///< RC requests that were accepted.
  std::uint32_t longest_receive_queue = 0;
  std::uint8_t group_service_level = 0;  ///< Of the last such address, as is the next.
  std::uint8_t unicast_service_level = 0;
};

/// The fabric exists while this does. Everything that uses it must be gone first.
class StandInFabric : Immovable {
 public:
  explicit StandInFabric(const FabricSettings& settings);
  ~StandInFabric();

  static void change(const FabricSettings& settings);
  /// Multicasts a packet to every group, as a stranger on the fabric might.
  static void inject(ConstBytes packet);
  /// Tells every member of a group that its join is gone.
  static void revoke_joins();
  /// Puts the publishers' queue pairs of one kind, or else the subscribers', in the error state.
  static void break_queue_pairs(bool datagram, bool of_publishers);

  /// Ruins their completion queues instead. Only an asynchronous event tells of it.
  static void overrun_completion_queues(bool datagram, bool of_publishers);
  /// Gives the port's address another index. Address handles that have the old one then send nothing.
  static void move_gid();
  /// Nothing that was made on the card works again, even once it is back.
  static void unplug();
  static void plug_in();
  /// After so many more, READs wait, as they do on a slow link.
  static void allow_reads(std::size_t count);

  /// Every UD packet, or else RC send, since the fabric began to record.
  static std::vector<std::vector<std::byte>> traffic(bool datagrams);
  static FabricCounters counters();
  /// The rules that were broken, and the handles that are still open.
  static std::vector<std::string> faults();
};

/// For tests that also run on a real card, whose program defines these another way. The fabric lasts as long
/// as the result.
std::shared_ptr<void> open_fabric(const FabricSettings& settings);
std::vector<std::string> fabric_faults();
/// For a test with a lossy subscriber or a guest. Its publisher may overwrite a frame while the card READs
/// it, and the subscriber then discards the frame. In any other test, ThreadSanitizer reports that as a race.
void expect_torn_reads();

}  // namespace framecast::test
