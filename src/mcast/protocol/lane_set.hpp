#pragma once

#include "mcast/protocol/lanes.hpp"

namespace framecast::mcast {

/// Decides which of the dispatcher's frames enter a lane, and when a lane gives their slots back.
class LaneSet final : public Lanes {
 public:
  LaneSet(const SenderConfig& config, Dispatcher& dispatcher, SenderPort& port);

  bool exchange(std::uint64_t finished_batches, Time now) override;
  void on_sent() override { show_stripes(); }

 private:
  void greet(PeerId id, const Hello& hello) override;
  bool may_admit(PeerId id) override;
  [[nodiscard]] bool own_cursor(Delivery delivery) const override;
  void admit(PeerId id, Reader& reader, Start& start, Time now) override;
  [[nodiscard]] Standing standing(PeerId id) const override;
  void dismiss(PeerId id) override;
  void forget(PeerId id) override;
  [[nodiscard]] std::uint64_t lossy_depth(const Interest& interest) const override;
  void part_stripes(const Peer& peer);
  void show_stripes();
  bool afford(SlotId slot);
  [[nodiscard]] bool link_is_idle(const Peer& peer, Time now) const;
  void feed_own(Peer& peer, Time now);
  bool revoke_contested(Time now);
  void tend_own(std::uint64_t finished_batches, Time now);
  void gather_tree(Time now);
  void tend_tree();
  void tend_shared(Time now);
  void choose_cursor(Cursor::Kind kind, std::uint64_t first, Time now);

  Dispatcher& dispatcher_;
  std::unique_ptr<Cursor> shared_cursor_;   // While the shared lane has a subscriber.
  std::vector<std::uint64_t> afforded_at_;  // By slot: the round in which a lossy lane last had it.
  std::vector<int> borrowers_;              // By slot: the lossy lanes that have it. Zeros between calls.
  std::uint64_t round_ = 0;
  std::uint32_t afforded_ = 0;
  PeerId last_fed_ = kEveryone;
};

}  // namespace framecast::mcast
