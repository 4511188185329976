#pragma once

// The stand-in's objects. All are guarded by the card's one mutex.

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <thread>

#include "engine/fd.hpp"
#include "standin/fabric.hpp"

namespace framecast::test::standin {

inline constexpr std::uint32_t kMulticastQueuePair = 0xFFFFFF;
inline constexpr std::uint32_t kQueueKey = 0x01234567;
inline constexpr std::uint32_t kMaxRequests = 32768;
inline constexpr std::uint32_t kMaxSends = 8192;
inline constexpr int kReadDepth = 16;
inline constexpr int kVectors = 4;

using Packet = std::vector<std::byte>;

/// A queue whose descriptor is readable while it holds anything.
template <class T>
struct Events {
  engine::Fd signal{eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};
  std::deque<T> items;

  void push(const T& item) {
    items.push_back(item);
    eventfd_write(signal.get(), 1);
  }

  std::optional<T> pop() {
    if (!items.empty()) {
      const T item = items.front();
      items.pop_front();
      return item;
    }
    eventfd_t count = 0;
    eventfd_read(signal.get(), &count);
    errno = EAGAIN;
    return std::nullopt;
  }
};

struct Region : ibv_mr {
  unsigned access = 0;
  bool on_gpu = false;
};

struct Handle : ibv_ah {
  std::uint32_t group = 0;
  std::uint8_t gid_index = 0;
};

struct Domain : ibv_pd {
  unsigned plugging = 0;
};

struct Cq : ibv_cq {
  struct Entry {
    ibv_wc completion;
    std::uint32_t frees;  ///< Send queue entries that polling it gives back.
  };
  std::deque<Entry> entries;
  std::atomic<bool> has_entries = false;  ///< This alone may be read without the mutex.
  bool armed = false;
  bool ruined = false;
  unsigned unacknowledged = 0;
};

struct CompletionChannel : ibv_comp_channel {
  Events<Cq*> events;
};

struct Request {
  ibv_send_wr header;  ///< Of a receive, only `wr_id`.
  std::vector<ibv_sge> parts;
  Packet inlined{};  ///< In place of the parts.
};

struct Qp : ibv_qp {
  ibv_qp_cap capacity{};
  std::deque<Request> sends;
  std::deque<Request> receives;
  std::uint32_t sends_held = 0;
  std::uint32_t unsignalled = 0;
  std::uint32_t peer = 0;
  std::uint32_t group = 0;
  bool broken = false;
  std::optional<Packet> delayed;
};

struct EventChannel : rdma_event_channel {
  Events<rdma_cm_event> events;
};

struct Id : rdma_cm_id {
  std::uint16_t port = 0;
  std::uint16_t remote_port = 0;
  bool listening = false;
  Id* peer = nullptr;
  std::array<std::byte, 56> private_data{};  ///< Of the request that made it, padded as a card does.
};

struct Card {
  explicit Card(const FabricSettings& initial) : settings(initial), random(initial.seed) {}

  std::mutex mutex;
  std::condition_variable_any work;
  FabricSettings settings;
  FabricCounters counters;
  std::mt19937_64 random;
  std::vector<std::string> faults;
  std::vector<Packet> datagrams;
  std::vector<Packet> sends;
  ibv_device device{};
  ibv_context context{};
  std::uint32_t last_number = 0;
  int open_handles = 0;
  std::map<std::uint32_t, Region*> regions;
  std::map<std::uint32_t, Qp*> queue_pairs;
  std::set<Id*> ids;
  Events<ibv_async_event> events;
  std::uint8_t gid_index = 0;
  unsigned plugging = 0;  ///< Counts the times that it was removed.
  bool plugged_in = true;
  std::size_t reads_allowed = SIZE_MAX;
  bool reads_may_tear = false;
  bool prompt =
      false;  ///< A send is carried out as it is posted, if it can be, and not by the wire's thread.
  std::jthread wire;

  [[nodiscard]] bool infiniband() const { return settings.infiniband; }
  /// As the card reports it of a group or a connection.
  [[nodiscard]] std::uint8_t service_level() const { return infiniband() ? kManagedServiceLevel : 0; }

  /// Notes a broken rule, and returns the errno value to fail with.
  int broke(const std::string& rule) {
    faults.push_back(rule);
    return EINVAL;
  }

  template <class T>
  T* make() {
    ++open_handles;
    return new T();
  }

  template <class T>
  int dispose(T* handle) {
    --open_handles;
    delete handle;
    return 0;
  }

  template <class Predicate>
  [[nodiscard]] bool any_queue_pair(Predicate predicate) const {
    return std::ranges::any_of(queue_pairs, [&](const auto& entry) { return predicate(*entry.second); });
  }
};

/// Null while there is no fabric: the host then has no RDMA device.
extern Card* card;

/// Moves the queue pair to the error state, and flushes its requests.
void break_queue_pair(Qp& qp);
void post_event(Id& id, rdma_cm_event_type type, int status = 0);

/// Whether the CPU cannot reach an address.
bool on_gpu(const void* address);
/// Copies as a card does: to or from any memory, and regardless of the program's CUDA streams.
void dma(void* to, const void* from, std::size_t bytes, bool gpu);
/// The same for the source of a READ, which its owner's CPU may be writing.
void remote_dma(void* to, const void* from, std::size_t bytes, bool gpu);

}  // namespace framecast::test::standin
