#include "sim/hosts.hpp"

namespace framecast::test::sim {

using namespace mcast;

namespace {

Dispatcher::Config terms_of(const Scenario& scenario) {
  Dispatcher::Config config{scenario.slots, scenario.history, scenario.stall_limit, {},
                            scenario.live,  scenario.patient};
  for (std::size_t number = 0; number < scenario.subscribers.size(); ++number) {
    if (scenario.subscribers[number].required) config.required.insert(std::to_string(number));
  }
  return config;
}

}  // namespace

Run::Run(World& given, std::deque<Reader>& readers, std::uint64_t its_epoch, bool last)
    : Host(given, given.scenario.outages),
      epoch(its_epoch),
      dispatcher(terms_of(world.scenario)),
      sender({{identity(), 0, world.scenario.layout, {.slots = world.scenario.slots}},
              !world.scenario.reliable,
              world.scenario.reliable,
              world.scenario.first_packet},
             dispatcher, *this),
      readers_(readers),
      last_(last),
      slots_(world.scenario.slots, Packet(world.scenario.layout.frame_bytes + 1)),
      headers_(8 * world.scenario.layout.header_bytes()),
      drop_(world.scenario.drop_once) {
  post_stream_event({.kind = StreamEvent::kDropped, .count = world.scenario.first_sequence});
  wake_at(world.now);
}

// Each says which it is, in place of a source.
void Run::post_stream_event(StreamEvent stream_event) {
  stream_event.source = stream_events++;
  dispatcher.post(std::make_shared<EventLog::Content>(EventLog::Content{stream_event, {}}));
}

PeerId Run::accept(Attachment& caller) {
  peers_[++last_peer_] = &caller;
  post([this, peer = last_peer_] { sender.on_connect(peer, world.now); });
  return last_peer_;
}

void Run::hang_up(PeerId peer, Hangup hangup) {
  post([this, peer, hangup] {
    if (peers_.erase(peer) > 0) sender.on_close(peer, "closed", hangup);
  });
}

void Run::crash() {
  dead = true;
  for (Packet& slot : slots_) std::ranges::fill(slot, std::byte{0xCC});
  for (const auto& [peer, caller] : peers_)
    caller->down.send([to = caller] { to->on_close(Hangup::closed); });
}

bool Run::tell(PeerId peer, ConstBytes message) {
  Attachment* to = peers_.at(peer);
  result.wire_bytes += message.size();
  to->down.send([to, bytes = Packet(message.begin(), message.end())] { to->on_message(bytes); });
  return true;
}

void Run::close(PeerId peer) {
  Attachment* to = peers_.at(peer);
  to->down.send([to] { to->on_close(Hangup::closed); });
  world.at(world.now + world.up_to(1ms), [this, peer] { hang_up(peer, Hangup::closed); });
}

// A queue pair gives up by itself.
std::optional<Duration> Run::unanswered(PeerId peer) const {
  const SimSubscriber& plan = peers_.at(peer)->reader.plan;
  return plan.reads ? std::nullopt : std::optional(world.age_of(Outage::Kind::partition, plan.outages));
}

// Every free slot is taken and scribbled on at once, as by a camera's driver. A live source takes one at a
// time, as each that it takes is lost to its guests.
void Run::take_free_slots() {
  while (!world.scenario.live || free_.empty()) {
    const std::optional<SlotId> slot = dispatcher.acquire([](SlotId) { return true; });
    if (!slot) return;
    std::ranges::fill(slots_[*slot], std::byte{0xDD});
    free_.push_back(*slot);
  }
}

Time Run::publish() {
  const Scenario& scenario = world.scenario;
  take_free_slots();
  const auto awaits = [&](bool at_start) {
    return std::ranges::any_of(readers_, [&](Reader& reader) { return reader.awaited_by(*this, at_start); });
  };
  for (; published < scenario.frames && !free_.empty(); ++published, free_.pop_back()) {
    if (world.now < next_frame_) return next_frame_;
    if (!dispatcher.absent().empty()) return kNever;
    if (published == 0 && epoch == 1 && awaits(true)) return world.now + 10ms;
    if (const std::optional<Duration> healed = scenario.healed_at();
        healed && published + 1 == scenario.frames) {
      if (!last_) return kNever;
      if (world.now < world.zero + *healed || awaits(false)) return world.now + 100ms;
    }
    if (published > 0 && published + 1 < scenario.frames)
      result.longest_delay = std::max(result.longest_delay, world.now - next_frame_);
    next_frame_ = world.now + scenario.frame_interval;
    first_frame_ = std::min(first_frame_, world.now);
    result.last_published = world.now - first_frame_;
    const std::uint64_t sequence = scenario.first_sequence + published;
    if (scenario.markers && published % 8 == 7)
      post_stream_event({.kind = static_cast<std::uint8_t>(Marker::Kind::remark), .sequence = sequence});
    Packet& slot = slots_[free_.back()];
    const ConstBytes payload = world.payload(epoch, published);
    copy_bytes(payload, slot.data());
    result.payload_bytes += payload.size();
    dispatcher.dispatch({{static_cast<std::uint32_t>(payload.size()), ~sequence,
                          world.now.time_since_epoch().count(), world.control(published), sequence},
                         slot.data(),
                         free_.back()},
                        world.now);
  }
  if (published == scenario.frames) dispatcher.finish({});
  return kNever;
}

void Run::transmit(PacketBatch& batch) {
  std::size_t index = 0;
  for (const PacketBatch::Packet& sent : batch.packets()) {
    const ConstBytes header = batch.header(index++);
    const auto packet = std::make_shared<Packet>(header.begin(), header.end());
    packet->resize(header.size() + sent.bytes);
    result.wire_bytes += packet->size();
    const double share =
        static_cast<double>(packet->size()) / static_cast<double>(world.scenario.layout.packet_bytes());
    if (sent.payload != nullptr) std::copy_n(sent.payload, sent.bytes, packet->data() + header.size());
    if (sent.payload != nullptr && drop_ == decode_header(header).value_or(Header()).position) {
      drop_.reset();
    } else if (world.happens(world.scenario.shared_loss)) {
      continue;
    } else if (sent.to ==
               kEveryone) {  // Every run has the same group, so an old one's packets reach the new.
      for (Reader& reader : readers_) {
        reader.down.send(
            [&reader, packet] {
              for (Attachment& attachment : reader.attachments) attachment.on_packet(packet);
            },
            share);
      }
    } else if (const auto to = peers_.find(sent.to); to != peers_.end()) {
      const auto arrive = [attachment = to->second, packet] { attachment->on_packet(packet); };
      if (!world.scenario.reliable) {
        to->second->reader.down.send(arrive, share);
      } else if (!world.happens(world.scenario.loss)) {
        to->second->packets.send(arrive);
      }
    }
  }
  wire_free_ = world.now + static_cast<int>(index) * 1us + static_cast<int>(peers_.size()) * 100ns;
}

Time Run::run() {
  const Time now = world.now;
  if (now < wire_free_) return wire_free_;
  const Time next_frame = publish();
  const Time timers = std::min(sender.exchange(0, now), dispatcher.advance(now));
  for (const Departure& departure : sender.membership().take_departures()) {
    result.departures.push_back(departure);
    readers_[std::stoul(departure.name)].result.dropped = true;
  }
  if (!sender.done()) result.elapsed = now - world.zero;
  PacketBatch batch(headers_, world.scenario.layout.header_bytes());
  sender.fill(batch, now);
  transmit(batch);
  if (!batch.packets().empty() ||
      (dispatcher.slot_table().free() > 0 && (!world.scenario.live || free_.empty())))
    return wire_free_;
  return std::min({next_frame, timers, sender.fill_due()});
}

void Run::check_all_is_returned() {
  world.require(sender.done(), "the publisher is still waiting");
  world.require(sender.idle() && dispatcher.subscribers() == 0, "a peer was never given back");
  for (const std::string& name : dispatcher.config().required)
    world.require(released[name].size() == published, "a required subscriber never released some frame");
  world.require(free_.size() + dispatcher.slot_table().free() +
                        std::min<std::uint64_t>(world.scenario.history, published) ==
                    slots_.size(),
                "a slot was never given back");
}

}  // namespace framecast::test::sim
