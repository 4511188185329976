#include "engine/host_device.hpp"
#include "mcast/stripes/receivers.hpp"
#include "sim/hosts.hpp"

namespace framecast::test::sim {

using namespace mcast;

namespace {

engine::Device& host_memory() {
  static engine::HostDevice device;
  return device;
}

Port& port_for(const Reader& reader, Run& run, bool by_tcp) {
  const SimSubscriber& plan = reader.plan;
  const bool declines = plan.unstriped != (plan.fickle && reader.attachments.size() % 2 == 1);
  if (!run.striped.empty() && !declines && !plan.reads) return run.striped.at(by_tcp ? 1 : 0).lead;
  return by_tcp ? run.tcp : run.multicast;
}

}  // namespace

class End::Link final : public ReceiveLink {
 public:
  Link(End& owner, std::shared_ptr<Placement> placement)
      : end_(owner), world_(owner.world), layout_(owner.port.layout), placement_(std::move(placement)) {}

  [[nodiscard]] int fd() const override { return -1; }
  [[nodiscard]] Path path() const override { return {end_.reliable ? Transport::tcp : Transport::udp}; }
  [[nodiscard]] std::uint32_t free_entries() const override { return end_.reader.plan.ring_entries; }
  [[nodiscard]] Time time() const override { return world_.now; }
  [[nodiscard]] Duration spin_time() const override { return {}; }
  engine::CopyBatcher& batcher() override { return batcher_; }
  Placement& placement() override { return *placement_; }

  void configure(ReceiverConfig& config) const override {
    config.layout = layout_;
    config.ring_entries = free_entries();
    config.can_read = end_.reads;
    config.attaches = end_.reliable;
    config.own_lane = config.own_lane || end_.reliable;
  }

  bool tell(ConstBytes message) override {
    end_.up_.send([&end = end_, bytes = Packet(message.begin(), message.end())] {
      if (!end.port.connected(end.id))
        end.world.at(end.world.now + 1s, [&end] { end.on_close(Hangup::cut_off); });
      end.port.run.post([&end, bytes] {
        if (end.port.connected(end.id)) end.port.sender.on_message(end.id, bytes, end.world.now);
      });
    });
    return true;
  }

  bool feed_back(std::uint32_t /*port*/, ConstBytes message) override {
    if (end_.reads) return !world_.happens(world_.scenario.loss) && tell(message);  // A full send queue.
    const auto arrive = [&port = end_.port, bytes = Packet(message.begin(), message.end())] {
      port.run.post([&port, bytes] { port.sender.on_datagram(bytes, port.world.now); });
    };
    if (!end_.reliable) {
      end_.reader.up.send(arrive);
    } else if (!world_.happens(world_.scenario.loss)) {
      end_.up_.send(arrive);
    }
    return true;
  }

  // A READ is no snapshot: it takes whatever is in the window when it finally runs.
  bool read(const Fetch& fetch) override {
    if (world_.happens(world_.scenario.loss)) return false;
    end_.up_.send([this, fetch] {
      if (!end_.port.connected(end_.id) || !end_.open_ || end_.closed_) return;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      std::copy_n(reinterpret_cast<const std::byte*>(fetch.address), fetch.bytes,
                  slot(fetch.slot) + fetch.offset);
      end_.port.run.result.wire_bytes += fetch.bytes;
      end_.take_in([fetch](Receiver& receiver) { receiver.on_read(fetch.lane_sequence); });
    });
    return true;
  }

  bool poll(Receiver& receiver, Time now) override {
    receiver.session().on_connect();
    if (!end_.reader.rivals.empty() && world_.happens(0.05))
      end_.reader.rivals.front().set_waiting(world_.below(2 * std::uint64_t{end_.reader.plan.slots}));
    for (; !end_.inputs_.empty(); end_.inputs_.pop_front()) end_.inputs_.front()(receiver);
    for (; !end_.ring_.empty(); end_.ring_.pop_front()) {
      end_.tree.keep(*end_.ring_.front());
      receiver.on_whole_packet(*end_.ring_.front(), now, [this](const Landing& landing, ConstBytes payload) {
        const engine::Move move = placement_->move(landing.slot, {}, landing.offset, payload);
        std::copy_n(move.from, move.bytes, move.to);
      });
    }
    end_.tree.tend(receiver);
    return false;
  }

  void release(SlotId id) override {
    std::fill_n(slot(id), world_.scenario.layout.frame_bytes, std::byte{0xAA});
  }

  // After the network has failed, the real links hang up only when they are destroyed.
  void close() override {
    end_.closed_ = true;
    end_.tree.close();
    if (!end_.cut_off_) end_.End::hang_up();
  }

 private:
  [[nodiscard]] std::byte* slot(SlotId id) const { return placement_->place(id, {}); }

  End& end_;
  World& world_;
  const Layout& layout_;
  engine::CopyBatcher batcher_{host_memory().copy_queue(engine::Device::Route::across_bus), 0};
  std::shared_ptr<Placement> placement_;
};

class Attachment::Driver final : public pipeline::ConnectionDriver {
 public:
  explicit Driver(Attachment& owner) : end_(owner) {}

  void start(pipeline::Connection& /*connection*/) override { wake(); }
  void stop() override {}
  void wake() override { end_.wake_at(now()); }
  [[nodiscard]] Time now() const override { return end_.world.now; }

  Lock lock() override { return Lock(mutex_); }
  Lock try_lock() override { return lock(); }
  void notify() override { end_.reader.wake_at(now()); }
  void notify_all() override { notify(); }
  void wait_aside(Lock& /*lock*/, Duration /*timeout*/, const std::function<bool()>& /*ready*/) override {}

 private:
  Attachment& end_;
  std::mutex mutex_;
};

class Attachment::Scheduler final : public StripeScheduler {
 public:
  explicit Scheduler(Attachment& owner) : lead_(owner) {}

  void add(std::size_t stripe, engine::Task& task) override {
    Port& to = lead_.port.run.striped.at(lead_.reliable ? 1 : 0).stripes.at(stripe);
    lead_.stripes_.try_emplace(stripe, lead_.reader, to, lead_.reliable).first->second.task = &task;
  }
  void remove(std::size_t stripe, engine::Task& /*task*/) override {
    lead_.stripes_.at(stripe).task = nullptr;
  }
  void wake(std::size_t stripe, engine::Task& /*task*/) override {
    lead_.stripes_.at(stripe).wake_at(soon());
  }
  void wake_lead() override { lead_.wake_at(soon()); }

 private:
  Time soon() { return lead_.world.now + lead_.world.up_to(30us); }

  Attachment& lead_;
};

End::End(Reader& owner, Port& to, bool by_tcp)
    : Host(owner.world, owner.plan.outages),
      reader(owner),
      port(to),
      reliable(by_tcp),
      reads(owner.plan.reads && !by_tcp),
      down(world, owner.plan, reads ? Action([this] { port.hang_up(id, Hangup::cut_off); }) : nullptr),
      packets(world, owner.plan),
      up_(world, owner.plan, reads ? Action([this] { on_close(Hangup::cut_off); }) : nullptr) {}

std::unique_ptr<ReceiveLink> End::open_link(std::shared_ptr<Placement> placement) {
  open_ = true;
  if (!reliable) reader.listeners.push_back(this);
  up_.send([this] {
    if (port.run.dead) {
      down.send([this] { on_close(Hangup::refused); });
    } else {
      id = port.accept(*this);
    }
  });
  return std::make_unique<Link>(*this, std::move(placement));
}

Attachment::Attachment(Reader& owner, Run& to, const Interest& interest, bool by_tcp, bool own_lane)
    : End(owner, port_for(owner, to, by_tcp), by_tcp),
      slots_(std::size_t{interest.slots} * world.scenario.layout.frame_bytes + 1),
      connection(make_connection(interest, own_lane)) {}

std::shared_ptr<Placement> Attachment::make_placement(std::uint32_t slots) {
  const std::size_t frame_bytes = world.scenario.layout.frame_bytes;
  if (reader.plan.rivals == 0)
    return std::make_shared<Placement>(SlotArray{slots_.data(), frame_bytes, slots});
  if (!reader.pool) reader.pool = std::make_shared<Pool>(host_memory(), frame_bytes, slots, nullptr, 0);
  while (reader.rivals.size() < reader.plan.rivals) reader.rivals.emplace_back(reader.pool);
  return std::make_shared<PoolShare>(reader.pool);
}

std::shared_ptr<pipeline::Connection> Attachment::make_connection(const Interest& interest, bool own_lane) {
  pipeline::Connection::Parts parts{};
  parts.driver = std::make_unique<Driver>(*this);
  parts.device = &host_memory();
  parts.epoch = port.run.epoch;
  parts.slots = interest.slots;
  parts.on_complaint = [this](Complaint complaint) { reader.rejoin(complaint); };
  parts.run = reader.shared;
  ReceiverConfig config{.identity = port.run.identity(),
                        .name = reader.name,
                        .interest = interest,
                        .silence_limit = kSimSilenceLimit,
                        .own_lane = interest.delivery == Delivery::worker,
                        .can_move = reader.plan.can_move && !reliable,
                        .outlasts = is_lossy(interest.delivery),
                        .features = reliable && world.scenario.tree && !own_lane ? feature::kTree : 0};
  std::unique_ptr<StripeReceivers> stripes;
  if (port.layout.stripes > 0) {
    const auto open = [this](Stripe stripe, std::uint16_t, std::shared_ptr<Placement> placement) {
      return stripes_.at(stripe.number).open_link(std::move(placement));
    };
    const std::optional<pipeline::Cut>& cut = reader.shared->cut;
    config.stripes = StripeRange::covering(world.scenario.first_stripe(), cut ? cut->offset : 0,
                                           cut ? cut->kept.frame_bytes : 0);
    stripes = std::make_unique<StripeReceivers>(world.scenario.first_stripe(), config, open,
                                                std::make_unique<Scheduler>(*this));
  }
  parts.receiver = make_lead_receiver(open_link(make_placement(interest.slots)), config, std::move(stripes));
  return std::make_shared<pipeline::Connection>(std::move(parts));
}

void End::take_in(Input input) {
  inputs_.push_back(std::move(input));
  wake_at(world.now);
}

void End::on_packet(const std::shared_ptr<Packet>& packet) {
  constexpr std::uint32_t kReserve = 4;
  if (!open_ || closed_) return;
  if (!reliable && ring_.size() >= reader.plan.ring_entries + kReserve) {
    ++reader.result.ring_overruns;
    return;
  }
  ring_.push_back(packet);
  wake_at(world.now + world.up_to(100us));
}

void End::on_message(ConstBytes message) {
  const bool start = std::holds_alternative<Start>(decode_message(message).value_or(Message()).body);
  if (start && std::exchange(reader.damages_start, false)) {
    up_.send([this] { port.hang_up(id, Hangup::cut_off); });
    return on_close(Hangup::cut_off);
  }
  if (!open_) world.at(world.now + 1s, [this] { port.hang_up(id, Hangup::cut_off); });
  take_in([this, bytes = Packet(message.begin(), message.end())](Receiver& receiver) {
    receiver.on_message(bytes, world.now);
  });
}

void End::on_close(Hangup hangup) {
  take_in([this, hangup](Receiver& receiver) {
    cut_off_ = hangup == Hangup::cut_off;
    receiver.session().on_close("closed", hangup);
  });
}

void End::hang_up() {
  tree.close();
  if (std::exchange(open_, false)) up_.send([this] { port.hang_up(id, Hangup::closed); });
}

void Attachment::hang_up() {
  End::hang_up();
  for (auto& [number, stripe] : stripes_) stripe.hang_up();
}

void Attachment::die() {
  hang_up();
  dead = true;
  for (auto& [number, stripe] : stripes_) stripe.dead = true;
}

bool Attachment::backed_off() const {
  return End::backed_off() ||
         std::ranges::any_of(stripes_, [](const auto& one) { return one.second.backed_off(); });
}

Time Attachment::run() {
  return connection->run(world.now);
}

}  // namespace framecast::test::sim
