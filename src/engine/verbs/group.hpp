#pragma once

#include "engine/verbs/port.hpp"

namespace framecast::engine::verbs {

/// Every UD receive starts with this much routing header, which nobody here reads.
inline constexpr std::size_t kGrhBytes = 40;

/// Where a UD send goes.
struct Destination {
  AddressHandle handle;
  std::uint32_t queue_pair = 0;
};

/// A UD queue pair that has joined one multicast group.
class Group : Immovable {
 public:
  /// Blocks until joined. Unless it `listens` to the group, joins as a sender alone where the fabric allows.
  Group(Port& port, Address group, ibv_qp_cap capacity, bool listens);
  ~Group();

  /// Readable when `check_membership` has news.
  [[nodiscard]] int fd() const { return channel_.fd(); }
  void check_membership();
  /// Null until the join is revoked, its GID changes or a request fails. From then on the group does nothing:
  /// make another.
  [[nodiscard]] const char* fault() const { return fault_; }

  [[nodiscard]] std::uint32_t queue_pair_number() const { return id_->qp->qp_num; }
  [[nodiscard]] const Destination& everyone() const { return everyone_; }
  [[nodiscard]] std::uint32_t queue_key() const { return queue_key_; }
  /// The largest send that may go inline.
  [[nodiscard]] std::uint32_t inline_bytes() const { return inline_bytes_; }

  /// Each takes a whole chain of requests, for one doorbell.
  void post(ibv_send_wr& first);
  void post(ibv_recv_wr& first);
  /// Those that succeeded.
  std::span<const ibv_wc> poll();

 private:
  std::optional<CmEvent> join(std::uint32_t flags);
  void leave();
  void check_gid();

  Port& port_;
  Address group_;
  CmChannel channel_;
  CmId id_;
  CompletionQueue completions_;
  Destination everyone_;
  std::uint32_t queue_key_ = 0;
  unsigned gid_changes_;
  std::uint32_t gid_index_ = 0;
  Gid gid_{};
  QueuePair queue_pair_;
  std::uint32_t inline_bytes_;
  const char* fault_ = nullptr;
};

}  // namespace framecast::engine::verbs
