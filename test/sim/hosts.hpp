#pragma once

// The processes of a simulation. They stand in for threads, sockets and the user's programs, around the real
// protocol, connections and sequencers.

#include <list>
#include <set>

#include "engine/loop.hpp"
#include "mcast/pool.hpp"
#include "pipeline/subscribe/sequencer.hpp"
#include "sim/tree.hpp"

namespace framecast::test::sim {

class Attachment;
class Run;

/// A publisher's end of one transport: multicast, or tcp if it is `reliable`. With a hub it is a lead, or one
/// of its stripes.
class Port final : public mcast::SenderPort {
 public:
  Port(Run& owner, bool reliable, mcast::StripeHub* hub = nullptr,
       std::optional<mcast::Stripe> its_stripe = {});

  mcast::PeerId accept(End& caller);
  void hang_up(mcast::PeerId peer, mcast::Hangup hangup);
  void crash();
  /// Returns for how long its packets keep the wire busy.
  Duration transmit(mcast::PacketBatch& batch);
  [[nodiscard]] bool connected(mcast::PeerId peer) const;

  bool tell(mcast::PeerId peer, ConstBytes message) override;
  void route(mcast::PeerId /*peer*/, std::uint32_t /*repair_port*/, std::size_t /*bytes*/) override {}
  void close(mcast::PeerId peer) override;
  [[nodiscard]] std::optional<Duration> unanswered(mcast::PeerId peer) const override;
  void feed(mcast::PeerId peer, std::optional<std::uint32_t> next_packet) override;
  [[nodiscard]] mcast::HostAddress host_of(mcast::PeerId peer) const override;

  Run& run;
  World& world;
  const std::optional<mcast::Stripe> stripe;
  const mcast::Layout layout;
  const std::uint32_t group;  ///< Stands for its multicast group's port.
  mcast::Dispatcher roll{{.slots = 1, .stall_limit = Duration::max()}};  ///< A stripe's.
  mcast::Sender sender;

 private:
  std::map<mcast::PeerId, End*> peers_;
  mcast::PeerId last_peer_ = 0;
  std::optional<mcast::Position> drop_;
  std::optional<mcast::PacketRing> ring_;  // On tcp.
  std::map<mcast::PeerId, std::shared_ptr<Outlet>> fed_;
};

/// A lead and its stripes.
class StripedPorts final : public mcast::StripeHub {
 public:
  StripedPorts(Run& owner, bool reliable);

  std::optional<mcast::StripePorts> ports() override {
    return {{static_cast<std::uint16_t>(stripes.size())}};
  }
  void wake_stripes() override { wake_lead(); }
  void wake_lead() override;

  Port lead;
  std::deque<Port> stripes;
};

/// One run of the publisher.
class Run final : public Host {
 public:
  Run(World& given, std::deque<Reader>& its_readers, std::uint64_t its_epoch, bool last);

  void crash();
  /// Once the world has stopped.
  void check_all_is_returned();
  [[nodiscard]] mcast::SenderCounters counters() const;
  [[nodiscard]] mcast::Identity identity() const { return {11, epoch}; }

  const std::uint64_t epoch;
  std::deque<Reader>& readers;
  mcast::Dispatcher dispatcher;
  Port multicast{*this, false};
  Port tcp{*this, true};
  std::deque<StripedPorts> striped;  ///< The same two, if the scenario has stripes.
  std::vector<Port*> ports{&multicast, &tcp};
  Egress egress{world.scenario.send_time};
  std::vector<TreeEnd*> forwarders;  ///< Each one's pass is its index.
  bool woken = false;                ///< One of its threads has news for another.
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

  bool last_;
  std::vector<Packet> slots_;
  std::vector<mcast::SlotId> free_;
  Packet headers_;
  Packet packs_;
  Time first_frame_ = kNever;
  Time next_frame_;
  Time wire_free_;
};

/// The sockets of one of a subscriber's links, and the thread that reads them.
class End : public Host {
 public:
  End(Reader& owner, Port& to, bool by_tcp);

  void on_packet(const std::shared_ptr<Packet>& packet);
  void on_message(ConstBytes message);
  void on_close(mcast::Hangup hangup);
  /// Its end of the reliable connection closes, as it does when the process dies.
  virtual void hang_up();
  /// Whether a reliable connection still waits to repeat what a partition swallowed.
  [[nodiscard]] virtual bool backed_off() const {
    return down.backed_off() || packets.backed_off() || up_.backed_off();
  }
  /// Calls the publisher.
  std::unique_ptr<mcast::ReceiveLink> open_link(std::shared_ptr<mcast::Placement> placement);

  Reader& reader;
  Port& port;
  const bool reliable;
  const bool reads;
  Stream down;
  Stream packets;  ///< On tcp.
  TreeEnd tree{*this};
  mcast::PeerId id = 0;

 private:
  class Link;
  using Input = std::function<void(mcast::Receiver&)>;

  void take_in(Input input);

  Stream up_;
  std::deque<std::shared_ptr<Packet>> ring_;
  std::deque<Input> inputs_;
  bool open_ = false;
  bool closed_ = false;  // By the receiver.
  bool cut_off_ = false;
};

/// One try of a subscriber to join one run: the real connection, and the sockets and threads under it.
class Attachment final : public End {
 public:
  Attachment(Reader& owner, Run& to, const mcast::Interest& interest, bool by_tcp, bool own_lane = false);

  void hang_up() override;
  void die();
  [[nodiscard]] bool backed_off() const override;
  [[nodiscard]] mcast::Session& session() const { return connection->receiver().session(); }

 private:
  class Driver;
  class Scheduler;

  struct StripeEnd final : End {
    using End::End;
    Time run() override { return task != nullptr ? task->run(world.now) : kNever; }
    engine::Task* task = nullptr;
  };

  Time run() override;
  std::shared_ptr<mcast::Placement> make_placement(std::uint32_t slots);
  std::shared_ptr<pipeline::Connection> make_connection(const mcast::Interest& interest, bool own_lane);

  Packet slots_;
  std::map<std::size_t, StripeEnd> stripes_;

 public:
  const std::shared_ptr<pipeline::Connection> connection;  ///< Last, as it starts to run at once.
};

/// A subscriber, through all its lives: the threads that join, and a program that checks all that it is
/// given.
class Reader final : public Host {
 public:
  Reader(World& given, std::deque<Run>& runs, std::size_t number);

  /// Whether the publisher should wait for it, at the start or before the last frame.
  [[nodiscard]] bool awaited_by(const Run& run, bool at_start);
  /// With no complaint, its connection has broken.
  void rejoin(std::optional<mcast::Complaint> complaint);

  [[nodiscard]] std::uint64_t host() const { return plan.host != 0 ? plan.host : 100'000 + member_ / 1000; }

  const SimSubscriber& plan;
  const std::string name;
  Egress egress{plan.send_time.value_or(world.scenario.send_time)};
  Time ingress_free_at{};  ///< For a tree's packets.
  Wire up;
  Wire down;
  std::shared_ptr<pipeline::Run> shared;  ///< By this life's connections to one run.
  std::shared_ptr<mcast::Pool> pool;      ///< If it has rivals.
  std::deque<mcast::PoolShare> rivals;
  std::vector<End*> listeners;  ///< Those of its ends that take multicast.
  std::list<Attachment> attachments;
  SimResult::Subscriber result;
  bool damages_start = plan.damaged_start;

 private:
  Time run() override;
  void crash();
  void join();
  void settle_try();
  void leave_run();
  void begin(Attachment& attachment);
  void on_frame(const pipeline::Delivered& frame);
  void verify(const pipeline::Connection& connection, mcast::SlotId id, std::uint64_t sequence) const;
  void hold(const pipeline::Delivered& frame, std::uint64_t sequence);
  void on_event(const Event& event);
  void on_end(const Event& event);
  [[nodiscard]] mcast::Interest interest() const;
  [[nodiscard]] bool owed_all() const { return world.scenario.waits_for(plan); }

  std::deque<Run>& runs_;
  std::uint64_t member_;
  std::vector<std::shared_ptr<pipeline::Connection>> retired_;
  std::unique_ptr<pipeline::Sequencer> sequencer_;
  std::unique_ptr<pipeline::RoundRobin<pipeline::Sequencer>>
      round_robin_;                // It asks only after news, as a subscriber does.
  Attachment* current_ = nullptr;  // The last that started.
  Attachment* trying_ = nullptr;
  Time pause_until_{};  // After a try that has failed.
  Time busy_until_{};
  Time last_frame_at_ = kNever;
  bool outage_ = false;  // It is why `trying_` is.
  bool by_tcp_ = false;  // For the next first join.
  std::uint64_t next_sequence_ = 0;
  std::uint64_t next_marker_ = 0;
  bool finished_ = false;  // Its program has been given the end, whatever became of its goodbye.
  bool over_ = false;
};

}  // namespace framecast::test::sim
