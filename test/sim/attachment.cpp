#include "sim/hosts.hpp"

namespace framecast::test::sim {

using namespace mcast;

Attachment::Attachment(Reader& owner, Run& to, const Interest& interest)
    : Host(owner.world, owner.plan.outages),
      reader(owner),
      publisher(to),
      down(world, owner.plan, [this] { publisher.hang_up(id, Hangup::cut_off); }),
      packets(world, owner.plan, [] {}),
      receiver({.identity = to.identity(),
                .name = owner.name,
                .layout = world.scenario.layout,
                .interest = interest,
                .silence_limit = 1min,
                .ring_entries = owner.plan.ring_entries,
                .can_read = owner.plan.reads,
                .own_lane = interest.delivery == Delivery::worker || world.scenario.reliable,
                .attaches = world.scenario.reliable,
                .outlasts = is_lossy(interest.delivery)},
               *this, world.now),
      up_(world, owner.plan, [this] { on_close(Hangup::cut_off); }),
      slots_(interest.slots, Packet(world.scenario.layout.frame_bytes)) {
  up_.send([this] {
    if (publisher.dead) {
      down.send([this] { on_close(Hangup::refused); });
    } else {
      id = publisher.accept(*this);
    }
  });
  post([this] { session().on_connect(); });
}

bool Attachment::tell(ConstBytes message) {
  up_.send([this, bytes = Packet(message.begin(), message.end())] {
    if (!publisher.connected(id)) world.at(world.now + 1s, [this] { on_close(Hangup::cut_off); });
    publisher.post([this, bytes] {
      if (publisher.connected(id)) publisher.sender.on_message(id, bytes, world.now);
    });
  });
  return true;
}

bool Attachment::feed_back(std::uint32_t /*port*/, ConstBytes message) {
  if (reader.plan.reads) return !world.happens(world.scenario.loss) && tell(message);  // A full send queue.
  const auto arrive = [this, bytes = Packet(message.begin(), message.end())] {
    publisher.post([this, bytes] { publisher.sender.on_datagram(bytes, world.now); });
  };
  if (!world.scenario.reliable) {
    reader.up.send(arrive);
  } else if (!world.happens(world.scenario.loss)) {
    up_.send(arrive);
  }
  return true;
}

// A READ is no snapshot: it takes whatever is in the window when it finally runs.
bool Attachment::read(const Fetch& fetch) {
  if (world.happens(world.scenario.loss)) return false;
  up_.send([this, fetch] {
    if (!publisher.connected(id) || !open_) return;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    std::copy_n(reinterpret_cast<const std::byte*>(fetch.address), fetch.bytes,
                &slots_[fetch.slot][fetch.offset]);
    publisher.result.wire_bytes += fetch.bytes;
    post([this, fetch] { receiver.on_read(fetch.lane_sequence); });
  });
  return true;
}

void Attachment::on_packet(const std::shared_ptr<Packet>& packet) {
  constexpr std::uint32_t kReserve = 4;
  if (!open_) return;
  if (!world.scenario.reliable && ring_.size() >= reader.plan.ring_entries + kReserve) {
    ++reader.result.ring_overruns;
    return;
  }
  ring_.push_back(packet);
  wake_at(world.now + world.up_to(100us));
}

void Attachment::on_message(ConstBytes message) {
  if (!open_) world.at(world.now + 1s, [this] { publisher.hang_up(id, Hangup::cut_off); });
  post([this, bytes = Packet(message.begin(), message.end())] { receiver.on_message(bytes, world.now); });
}

void Attachment::on_close(Hangup hangup) {
  post([this, hangup] { session().on_close("closed", hangup); });
}

void Attachment::hang_up() {
  if (std::exchange(open_, false)) up_.send([this] { publisher.hang_up(id, Hangup::closed); });
}

void Attachment::land_packets() {
  const std::size_t header_bytes = world.scenario.layout.header_bytes();
  for (; !ring_.empty(); ring_.pop_front()) {
    const ConstBytes packet = *ring_.front();
    const auto landing =
        receiver.on_packet(packet.first(header_bytes), packet.size() - header_bytes, world.now);
    if (landing) copy_bytes(packet.subspan(header_bytes), slots_[landing->slot].data() + landing->offset);
  }
}

Time Attachment::run() {
  if (!open_) return kNever;
  if (const std::optional<Start>& start = session().start(); start && !std::exchange(started_, true)) {
    next_stream_event_ = start->stream_events;
    reader.on_start(*this);
  }
  for (const WholeEvent& whole_event : session().take_whole_events()) {
    world.require(whole_event.stream_event.source == next_stream_event_, "a marker was out of order");
    reader.on_stream_event(next_stream_event_++);
  }
  land_packets();
  while (const std::optional<Reassembly::Settled> frame = receiver.pop()) {
    ++popped_;
    world.require(frame->whole || is_lossy(reader.plan.delivery) || session().welcome().role == Role::guest,
                  "a frame was given up");
    if (frame->whole && reader.on_frame(*this, receiver.record(frame->slot).info)) {
      hold(frame->slot);
    } else {
      receiver.release(frame->slot);
    }
  }
  report_progress();
  if (reader.result.delivered >= reader.plan.leaves_after) session().close(Session::Cause::left);
  const Time deadline = receiver.advance(world.now, reader.plan.ring_entries);
  if (session().take_complaint()) reader.join();
  if (session().state() != Session::State::closed || !session().said_all()) return deadline;
  hang_up();
  reader.on_end(*this);
  return kNever;
}

void Attachment::report_progress() {
  if (!started_) return;
  for (const GroupLoss& loss : session().take_group_losses()) {
    publisher.result.reported += loss.missed.count;
    ++losses_taken_;
  }
  const std::optional<Unreleased>& unreleased = reader.unreleased;
  session().confirm({unreleased ? unreleased->released_below() : 0, losses_taken_});
  const std::optional<End>& end = session().end();
  if (unreleased && unreleased->empty() && end &&
      session().start().value_or(Start()).lane_sequence + popped_ >= end->lane_sequence)
    session().close(Session::Cause::finished);
}

void Attachment::verify(SlotId slot, std::uint64_t sequence) {
  const FrameInfo& info = receiver.record(slot).info;
  const std::uint64_t number = sequence - world.scenario.first_sequence;
  world.require(info.sequence == sequence, "a frame changed while it was held");
  world.require(info.index == ~sequence && std::ranges::equal(info.control, world.control(number)),
                "a frame's control was wrong");
  world.require(
      std::ranges::equal(ConstBytes(slots_[slot]).first(info.bytes), world.payload(publisher.epoch, number)),
      "a frame's payload was wrong");
}

void Attachment::hold(SlotId slot) {
  const SimSubscriber& plan = reader.plan;
  const std::uint64_t sequence = receiver.record(slot).info.sequence;
  verify(slot, sequence);
  if (reader.result.delivered > plan.stalls_after) return;
  const auto release = [this, slot, sequence, &plan] {
    verify(slot, sequence);
    std::ranges::fill(slots_[slot], std::byte{0xAA});
    if (plan.delivery == Delivery::worker && session().state() == Session::State::running) {
      const bool done = !world.happens(plan.rejections);
      if (done) publisher.done.insert(sequence);
      session().report({sequence, static_cast<std::uint8_t>(done)});
    }
    if (plan.required) reader.on_release(*this, sequence);
    receiver.release(slot);
  };
  world.at(world.now + world.up_to(plan.longest_hold), [this, release] { post(release); });
}

}  // namespace framecast::test::sim
