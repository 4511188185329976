#include "sim/simulator.hpp"

#include <deque>

#include "sim/world.hpp"

namespace framecast::test {
namespace {

using namespace mcast;
using namespace sim;

constexpr Identity kIdentity{11, 22};
constexpr Duration kPacketTime = microseconds(1);

class SubscriberHost;

class PublisherHost final : public Host, public SenderPort {
 public:
  PublisherHost(World& world, std::deque<SubscriberHost>& subscribers)
      : Host(world),
        subscribers_(subscribers),
        dispatcher({world.scenario.slots, world.scenario.history, kSimStallLimit}),
        sender({{kIdentity, 0, world.scenario.layout, {.slots = world.scenario.slots}},
                true,
                false,
                world.scenario.first_packet},
               dispatcher, *this),
        slots_(world.scenario.slots, Packet(world.scenario.layout.frame_bytes + 1)),
        headers_(8 * world.scenario.layout.header_bytes()),
        drop_(world.scenario.drop_once) {}

  bool tell(PeerId peer, ConstBytes message) override;
  void route(PeerId /*peer*/, std::uint32_t /*repair_port*/, std::size_t /*bytes_in_flight*/) override {}
  void close(PeerId peer) override;

 private:
  Time run() override;
  Time publish();
  void transmit(PacketBatch& batch);

  std::deque<SubscriberHost>& subscribers_;

 public:
  Dispatcher dispatcher;
  Sender sender;
  Time last_published;

 private:
  std::vector<Packet> slots_;
  std::vector<SlotId> free_;
  Packet headers_;
  std::optional<Position> drop_;
  std::uint64_t published_ = 0;
  Time next_frame_;
  Time wire_free_;
};

class SubscriberHost final : public Host, public ReceiverPort {
 public:
  SubscriberHost(World& world, PublisherHost& publisher, PeerId id, const SimSubscriber& plan)
      : Host(world),
        down(world),
        publisher_(publisher),
        id_(id),
        plan_(plan),
        up_(world),
        slots_(plan.slots, Packet(world.scenario.layout.frame_bytes)),
        receiver_({.identity = kIdentity,
                   .layout = world.scenario.layout,
                   .interest = {id, plan.delivery, plan.slots, 20'000'000, UINT32_MAX, kSimAttempts},
                   .silence_limit = kSimStallLimit,
                   .ring_entries = plan.ring_entries,
                   .can_read = plan.reads,
                   .own_lane = plan.delivery == Delivery::worker,
                   .outlasts = is_lossy(plan.delivery)},
                  *this, Time(plan.joins_at)) {
    world.at(Time(plan.joins_at), [this] {
      joined_ = connected = true;
      publisher_.sender.on_connect(id_, this->world().now);
      receiver_.session().on_connect();
      wake();
    });
  }

  bool tell(ConstBytes message) override {
    up_.send_reliably([this, bytes = Packet(message.begin(), message.end())] {
      if (connected) publisher_.sender.on_message(id_, bytes);
      publisher_.wake();
    });
    return true;
  }

  bool feed_back(std::uint32_t /*port*/, ConstBytes message) override {
    if (plan_.reads) return !world().happens(world().scenario.loss) && tell(message);  // A full send queue.
    up_.send_datagram([this, bytes = Packet(message.begin(), message.end())] {
      publisher_.sender.on_datagram(bytes);
      publisher_.wake();
    });
    return true;
  }

  // A READ is no snapshot: it takes whatever is in the window when it finally runs.
  bool read(const Fetch& fetch) override {
    if (world().happens(world().scenario.loss)) return false;
    up_.send_reliably([this, fetch] {
      if (!connected) return;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      std::copy_n(reinterpret_cast<const std::byte*>(fetch.address), fetch.bytes,
                  &slots_[fetch.slot][fetch.offset]);
      receiver_.on_read(fetch.turn);
      wake();
    });
    return true;
  }

  void on_packet(const Packet& packet) {
    if (!joined_) return;
    if (ring_.size() >= plan_.ring_entries + kReserve) {
      ++result_.ring_overruns;
      return;
    }
    ring_.push_back(packet);
    wake_at(world().now + world().up_to(microseconds(100)));
  }

  void on_message(const Packet& message) {
    receiver_.on_message(message, world().now);
    wake();
  }

  void on_close() {
    receiver_.session().on_close("closed");
    wake();
  }

  bool awaited() { return plan_.joins_at == Duration() && !receiver_.session().start(); }

  SimResult::Subscriber result() {
    const Session& session = receiver_.session();
    world().require(session.state() == Session::State::closed, "a subscriber is still waiting");
    result_.first = session.start().value_or(Start()).sequence;
    result_.cause = session.cause();
    result_.why = session.why();
    result_.counters = receiver_.counters();
    return result_;
  }

  Wire down;
  bool connected = false;

 private:
  static constexpr std::uint32_t kReserve = 4;

  Time run() override {
    const std::size_t header_bytes = world().scenario.layout.header_bytes();
    for (; !ring_.empty(); ring_.pop_front()) {
      const ConstBytes packet = ring_.front();
      const auto landing =
          receiver_.on_packet(packet.first(header_bytes), packet.size() - header_bytes, world().now);
      if (landing)
        std::ranges::copy(packet.subspan(header_bytes), slots_[landing->slot].begin() + landing->offset);
    }
    while (const std::optional<Reassembly::Settled> frame = receiver_.pop()) {
      if (frame->whole) {
        deliver(frame->slot);
      } else {
        world().require(is_lossy(plan_.delivery), "a frame was given up");
        receiver_.release(frame->slot);
      }
    }
    if (result_.delivered >= plan_.leaves_after) receiver_.session().close(Session::Cause::left);
    const Time deadline = receiver_.advance(world().now, plan_.ring_entries);
    if (receiver_.session().state() == Session::State::closed && receiver_.session().said_all() &&
        std::exchange(joined_, false))
      hang_up();
    return deadline;
  }

  void hang_up() {
    up_.send_reliably([this] {
      if (std::exchange(connected, false)) publisher_.sender.on_close(id_, "closed");
      publisher_.wake();
    });
  }

  void verify(SlotId slot, std::uint64_t sequence) {
    const FrameRecord& record = receiver_.record(slot);
    world().require(record.info.sequence == sequence, "a frame changed while it was held");
    world().require(
        record.info.index == ~sequence && std::ranges::equal(record.info.control, world().control(sequence)),
        "a frame's control was wrong");
    world().require(
        std::ranges::equal(ConstBytes(slots_[slot]).first(record.info.bytes), world().payload(sequence)),
        "a frame's payload was wrong");
  }

  void deliver(SlotId slot) {
    const std::uint64_t sequence = receiver_.record(slot).info.sequence;
    const std::uint64_t expected =
        std::max(result_.end, receiver_.session().start().value_or(Start()).sequence);
    // A lossy subscriber may be sent frames from just before its join, which the SDK passes over.
    const bool in_order =
        plan_.delivery == Delivery::lossless ? sequence == expected : sequence >= result_.end;
    world().require(in_order || receiver_.record(slot).info.attempt > 1, "a frame was out of order");
    result_.end = std::max(result_.end, sequence + 1);
    ++result_.delivered;
    verify(slot, sequence);
    const Time captured{Duration(receiver_.record(slot).info.capture_ns)};
    result_.longest_latency = std::max(result_.longest_latency, world().now - captured);
    if (result_.delivered > plan_.stalls_after) return;
    world().at(world().now + world().up_to(plan_.longest_hold), [this, slot, sequence] {
      verify(slot, sequence);
      std::ranges::fill(slots_[slot], std::byte{0xAA});
      if (plan_.delivery == Delivery::worker && receiver_.session().state() == Session::State::running) {
        const bool done = !world().happens(plan_.rejections);
        if (done) world().done.insert(sequence);
        receiver_.session().report({sequence, static_cast<std::uint8_t>(done)});
      }
      receiver_.release(slot);
      wake();
    });
  }

  PublisherHost& publisher_;
  PeerId id_;
  SimSubscriber plan_;
  Wire up_;
  std::vector<Packet> slots_;
  Receiver receiver_;
  std::deque<Packet> ring_;
  bool joined_ = false;
  SimResult::Subscriber result_;
};

bool PublisherHost::tell(PeerId peer, ConstBytes message) {
  SubscriberHost& subscriber = subscribers_[peer - 1];
  subscriber.down.send_reliably(
      [&subscriber, bytes = Packet(message.begin(), message.end())] { subscriber.on_message(bytes); });
  return true;
}

void PublisherHost::close(PeerId peer) {
  subscribers_[peer - 1].down.send_reliably([this, peer] {
    SubscriberHost& subscriber = subscribers_[peer - 1];
    if (std::exchange(subscriber.connected, false)) sender.on_close(peer, "closed");
    subscriber.on_close();
    wake();
  });
}

// Every free slot is taken and scribbled on at once, as by a camera's driver.
Time PublisherHost::publish() {
  const Scenario& scenario = world().scenario;
  while (const std::optional<SlotId> slot = dispatcher.shelf().acquire([](SlotId) { return true; })) {
    std::ranges::fill(slots_[*slot], std::byte{0xDD});
    free_.push_back(*slot);
  }
  if (std::ranges::any_of(subscribers_, &SubscriberHost::awaited)) return kNever;
  for (; published_ < scenario.frames && !free_.empty(); ++published_, free_.pop_back()) {
    if (world().now < next_frame_) return next_frame_;
    next_frame_ = world().now + scenario.frame_interval;
    last_published = world().now;
    Packet& slot = slots_[free_.back()];
    const ConstBytes payload = world().payload(published_);
    std::ranges::copy(payload, slot.begin());
    dispatcher.dispatch({{static_cast<std::uint32_t>(payload.size()), ~published_,
                          world().now.time_since_epoch().count(), world().control(published_), published_},
                         slot.data(),
                         free_.back()},
                        world().now);
  }
  if (published_ == scenario.frames) dispatcher.finish("");
  return kNever;
}

void PublisherHost::transmit(PacketBatch& batch) {
  std::size_t index = 0;
  for (const PacketBatch::Packet& sent : batch.packets()) {
    const ConstBytes header = batch.header(index++);
    const auto packet = std::make_shared<Packet>(header.begin(), header.end());
    packet->resize(header.size() + sent.bytes);
    if (sent.payload != nullptr) std::copy_n(sent.payload, sent.bytes, packet->data() + header.size());
    if (sent.payload != nullptr && drop_ == decode_header(header).value_or(Header()).position) {
      drop_.reset();
      continue;
    }
    PeerId id = 0;
    for (SubscriberHost& subscriber : subscribers_) {
      if (++id != sent.to && sent.to != kEveryone) continue;
      subscriber.down.send_datagram([&subscriber, packet] { subscriber.on_packet(*packet); });
    }
  }
  wire_free_ = world().now + static_cast<int>(index) * kPacketTime;
}

Time PublisherHost::run() {
  const Time now = world().now;
  if (now < wire_free_) return wire_free_;
  const Time next_frame = publish();
  const Time timers = std::min(sender.exchange(0, now), dispatcher.advance(now));
  PacketBatch batch(headers_, world().scenario.layout.header_bytes());
  sender.fill(batch, now);
  transmit(batch);
  if (!batch.packets().empty() || dispatcher.shelf().free() > 0) return wire_free_;
  return std::min({next_frame, timers, sender.heartbeat_due()});
}

}  // namespace

SimResult simulate(const Scenario& scenario) {
  World world(scenario);
  std::deque<SubscriberHost> subscribers;
  PublisherHost publisher(world, subscribers);
  for (const SimSubscriber& plan : scenario.subscribers) {
    subscribers.emplace_back(world, publisher, static_cast<PeerId>(subscribers.size() + 1), plan);
  }
  SimResult result;
  while (world.step()) {
    if (!publisher.sender.done()) result.elapsed = world.now.time_since_epoch();
  }
  world.require(publisher.sender.done(), "the publisher is still waiting");
  for (SubscriberHost& subscriber : subscribers) result.subscribers.push_back(subscriber.result());
  result.sender = publisher.sender.counters();
  result.departures = publisher.sender.roster().take_departures();
  result.groups = publisher.dispatcher.group_accounts();
  result.done = world.done.size();
  result.last_published = publisher.last_published.time_since_epoch();
  for (std::uint64_t i = 0; i < scenario.frames; ++i) result.payload_bytes += world.payload(i).size();
  return result;
}

}  // namespace framecast::test
