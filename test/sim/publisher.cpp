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

Run::Run(World& given, std::deque<Reader>& its_readers, std::uint64_t its_epoch, bool last)
    : Host(given, given.scenario.outages),
      epoch(its_epoch),
      readers(its_readers),
      dispatcher(terms_of(world.scenario)),
      last_(last),
      slots_(world.scenario.slots, Packet(world.scenario.layout.frame_bytes + 1)),
      headers_(8 * world.scenario.layout.header_bytes()),
      packs_(world.scenario.packs ? 3 * world.scenario.layout.fragment_bytes : 0) {
  for (const bool reliable : {false, true}) {
    if (world.scenario.stripes > 0) striped.emplace_back(*this, reliable);
  }
  post_stream_event({.kind = StreamEvent::kDropped, .count = world.scenario.first_sequence});
  wake_at(world.now);
}

// Each says which it is, in place of a source.
void Run::post_stream_event(StreamEvent stream_event) {
  stream_event.source = stream_events++;
  dispatcher.post(std::make_shared<EventLog::Content>(EventLog::Content{stream_event, {}}));
}

void Run::crash() {
  dead = true;
  for (Packet& slot : slots_) std::ranges::fill(slot, std::byte{0xCC});
  std::ranges::for_each(ports, &Port::crash);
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
    return std::ranges::any_of(readers, [&](Reader& reader) { return reader.awaited_by(*this, at_start); });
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

Time Run::run() {
  const Time now = world.now;
  if (now < wire_free_) return wire_free_;
  const Time next_frame = publish();
  // A stripe has a thread of its own, which may be late.
  std::vector<Port*> running = ports;
  woken = std::erase_if(running, [&](const Port* port) { return port->stripe && world.happens(0.1); }) > 0;
  Time timers = kNever;
  for (Port* port : running) timers = std::min(timers, port->sender.exchange(0, now));
  timers = std::min(timers, dispatcher.advance(now));
  bool sent = false;
  wire_free_ = now;
  for (Port* port : running) {
    for (const Departure& departure : port->sender.membership().take_departures()) {
      if (port->stripe) continue;
      result.departures.push_back(departure);
      readers[std::stoul(departure.name)].result.dropped = true;
    }
    if (!port->stripe && !port->sender.done()) result.elapsed = now - world.zero;
    const bool packs = world.scenario.packs && port->layout.stripes == 0;
    PacketBatch batch(headers_, port->layout.header_bytes(),
                      {packs_, packs ? port->layout.largest_payload() : 0});
    port->sender.fill(batch, now);
    for (const auto& [to, from, bytes] : batch.copies()) copy_bytes({from, bytes}, to);
    wire_free_ += port->transmit(batch);
    sent = sent || !batch.packets().empty();
    timers = std::min(timers, port->sender.fill_due());
  }
  if (sent || (dispatcher.slot_table().free() > 0 && (!world.scenario.live || free_.empty())))
    return wire_free_;
  return std::min({next_frame, timers, woken ? now + world.up_to(30us) : kNever});
}

SenderCounters Run::counters() const {
  SenderCounters sum = multicast.sender.counters();
  for (const Port* port : std::span(ports).subspan(1)) {
    const SenderCounters& more = port->sender.counters();
    sum.fragments += more.fragments;
    sum.repair_fragments += more.repair_fragments;
    sum.sent_bytes += more.sent_bytes;
    sum.rejected += more.rejected;
  }
  return sum;
}

void Run::check_all_is_returned() {
  for (const Port* port : ports) {
    world.require(port->stripe || port->sender.done(), "the publisher is still waiting");
    world.require(port->sender.idle() && dispatcher.subscribers() == 0, "a peer was never given back");
  }
  for (const std::string& name : dispatcher.config().required)
    world.require(released[name].size() == published, "a required subscriber never released some frame");
  world.require(free_.size() + dispatcher.slot_table().free() +
                        std::min<std::uint64_t>(world.scenario.history, published) ==
                    slots_.size(),
                "a slot was never given back");
}

}  // namespace framecast::test::sim
