#pragma once

// The processes of a simulation. They stand in for the SDK and the transports, around the real protocol.

#include <set>

#include "mcast/delivery/unreleased.hpp"
#include "sim/world.hpp"

namespace framecast::test::sim {

class Attachment;
class Reader;

/// One run of the publisher.
class Run final : public Host, public mcast::SenderPort {
 public:
  Run(World& given, std::deque<Reader>& readers, std::uint64_t its_epoch, bool last);

  mcast::PeerId accept(Attachment& caller);
  void hang_up(mcast::PeerId peer, mcast::Hangup hangup);
  void crash();
  /// Once the world has stopped.
  void check_all_is_returned();

  bool tell(mcast::PeerId peer, ConstBytes message) override;
  void route(mcast::PeerId /*peer*/, std::uint32_t /*repair_port*/, std::size_t /*bytes*/) override {}
  void close(mcast::PeerId peer) override;
  [[nodiscard]] std::optional<Duration> unanswered(mcast::PeerId peer) const override;

  [[nodiscard]] mcast::Identity identity() const { return {11, epoch}; }
  [[nodiscard]] bool connected(mcast::PeerId peer) const { return !dead && peers_.contains(peer); }

  const std::uint64_t epoch;
  mcast::Dispatcher dispatcher;
  mcast::Sender sender;
  std::uint64_t published = 0;
  std::uint32_t stream_events = 0;
  std::set<std::uint64_t> done;                          ///< By workers.
  std::map<std::string, std::set<std::uint64_t>> taken;  ///< By each required name, in all its lives.
  std::map<std::string, std::set<std::uint64_t>> released;
  SimResult result;

 private:
  Time run() override;
  Time publish();
  void take_free_slots();
  void post_stream_event(mcast::StreamEvent stream_event);
  void transmit(mcast::PacketBatch& batch);

  std::deque<Reader>& readers_;
  bool last_;
  std::map<mcast::PeerId, Attachment*> peers_;
  mcast::PeerId last_peer_ = 0;
  std::vector<Packet> slots_;
  std::vector<mcast::SlotId> free_;
  Packet headers_;
  std::optional<mcast::Position> drop_;
  Time first_frame_ = kNever;
  Time next_frame_;
  Time wire_free_;
};

/// One try of a subscriber to join one run: a connection, a receiver and its slots.
class Attachment final : public Host, public mcast::ReceiverPort {
 public:
  Attachment(Reader& owner, Run& to, const mcast::Interest& interest);

  bool tell(ConstBytes message) override;
  bool feed_back(std::uint32_t port, ConstBytes message) override;
  bool read(const mcast::Fetch& fetch) override;

  void on_packet(const std::shared_ptr<Packet>& packet);
  void on_message(ConstBytes message);
  void on_close(mcast::Hangup hangup);
  /// Its end of the connection closes, as it does when the process dies.
  void hang_up();
  mcast::Session& session() { return receiver.session(); }

  Reader& reader;
  Run& publisher;
  Stream down;
  Stream packets;  ///< On a reliable link.
  mcast::PeerId id = 0;
  mcast::Receiver receiver;

 private:
  Time run() override;
  void land_packets();
  void report_progress();
  void hold(mcast::SlotId slot);
  void verify(mcast::SlotId slot, std::uint64_t sequence);

  Stream up_;
  std::vector<Packet> slots_;
  std::deque<std::shared_ptr<Packet>> ring_;
  std::uint32_t next_stream_event_ = 0;
  std::uint64_t losses_taken_ = 0;
  std::uint64_t popped_ = 0;
  bool started_ = false;
  bool open_ = true;
};

/// A subscriber, through all its lives: it joins, joins again, and keeps the account.
class Reader : Immovable {
 public:
  Reader(World& given, std::deque<Run>& runs, std::size_t number);

  /// Whether the publisher should wait for it, at the start or before the last frame.
  [[nodiscard]] bool awaited_by(const Run& run, bool at_start);

  void join();
  void on_start(Attachment& attachment);
  /// Returns whether the frame is new.
  bool on_frame(Attachment& attachment, const mcast::FrameInfo& frame);
  void on_stream_event(std::uint32_t number);
  void on_release(Attachment& attachment, std::uint64_t sequence);
  void on_end(Attachment& attachment);

  World& world;
  const SimSubscriber& plan;
  const std::string name;
  Wire up;
  Wire down;
  std::deque<Attachment> attachments;
  SimResult::Subscriber result;
  std::optional<mcast::Unreleased> unreleased;  ///< If it is required: in this life, of this run.

 private:
  void crash();
  void miss_until(std::uint64_t sequence);
  void take_into_custody(Run& run, std::uint64_t sequence);
  [[nodiscard]] bool owed_all() const { return world.scenario.waits_for(plan); }

  std::deque<Run>& runs_;
  std::uint64_t member_;
  Attachment* current_ = nullptr;  // The last that started.
  Attachment* trying_ = nullptr;
  std::optional<mcast::Ledger> ledger_;
  std::uint32_t next_stream_event_ = 0;
  std::uint64_t repeats_below_ = 0;
  bool over_ = false;
};

}  // namespace framecast::test::sim
