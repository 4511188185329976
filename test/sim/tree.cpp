#include "sim/hosts.hpp"

namespace framecast::test::sim {

using namespace mcast;

namespace {

constexpr unsigned kSocketPackets = 4;

}  // namespace

void Outlet::pour(const PacketRing& ring) {
  while (open && unsent_ < kSocketPackets) {
    const std::optional<ConstBytes> packet = ring.next(cursor_);
    if (!packet) return;
    send(*packet);
  }
}

void Outlet::send(ConstBytes bytes) {
  World& world = to_.world;
  Reader& child = to_.reader;
  const double share =
      static_cast<double>(bytes.size()) / static_cast<double>(to_.port.layout.packet_bytes());
  Time left = world.now;
  if (parent_ == nullptr || parent_->host() != child.host()) {
    left = egress_.free_at = std::max(egress_.free_at, world.now) +
                             std::chrono::duration_cast<Duration>(share * egress_.send_time);
    (parent_ != nullptr ? parent_->result.forwarded_bytes : to_.port.run.result.wire_bytes) += bytes.size();
    child.result.from_other_hosts += bytes.size();
  }
  if (parent_ != nullptr) {
    child.result.fed_by_lossy = child.result.fed_by_lossy || is_lossy(parent_->plan.delivery);
  }
  left = child.ingress_free_at =
      std::max(left, child.ingress_free_at +
                         std::chrono::duration_cast<Duration>(share * child.plan.link.packet_time));
  // What a stopped or cut-off child does not read stays in the socket.
  const Time healed =
      parent_ != nullptr ? world.end_of(Outage::Kind::partition, parent_->plan.outages) : left;
  const Time taken = std::max({left, healed, world.end_of(Outage::Kind::pause, child.plan.outages),
                               world.end_of(Outage::Kind::partition, child.plan.outages)});
  ++unsent_;
  world.at(taken, [self = shared_from_this(), &world,
                   packet = std::make_shared<Packet>(bytes.begin(), bytes.end())] {
    --self->unsent_;
    self->owner_.wake_at(world.now);
    if (world.happens(world.scenario.loss)) return;
    self->stream_.send([self, packet] {
      if (self->open) self->to_.on_packet(packet);
    });
  });
}

void TreeEnd::keep(ConstBytes packet) {
  if (ring_) ring_->push(packet);
}

void TreeEnd::tend(Receiver& receiver) {
  Session& session = receiver.session();
  if (!session.in_tree() || !session.start()) return;
  const Layout& layout = end_.port.layout;
  if (!std::exchange(started_, true) && end_.reader.plan.forwards && layout.stripes == 0) {
    ring_.emplace(end_.reader.plan.ring_entries, layout.packet_bytes());
    end_.port.run.forwarders.push_back(this);
    report_ = {.port = 1, .pass = end_.port.run.forwarders.size() - 1};
  }
  if (const std::optional<Parent> parent = session.take_parent()) follow(*parent, receiver.next_packet());
  std::erase_if(children_, [](const Child& child) { return !child.outlet->open; });
  for (const Child& child : children_) {
    if (ring_) child.outlet->pour(*ring_);
  }
  session.report_place(report_);
}

void TreeEnd::follow(const Parent& parent, std::uint32_t next_packet) {
  if (uplink_) std::exchange(uplink_, nullptr)->open = false;
  report_.attached = 0;
  assignment_ = parent.assignment;
  if (parent.port == 0) return;
  TreeEnd& above = *end_.port.run.forwarders.at(parent.pass);
  World& world = end_.world;
  if (above.end_.reader.plan.hidden ||
      world.end_of(Outage::Kind::partition, above.end_.reader.plan.outages) > world.now)
    return;
  world.at(world.now + 3 * world.scenario.latency, [this, &above, parent, next_packet] {
    above.end_.post([this, &above, parent, next_packet] { above.accept(*this, parent, next_packet); });
  });
}

void TreeEnd::accept(TreeEnd& child, const Parent& request, std::uint32_t next_packet) {
  if (closed_) return;
  Stream& stream = child.streams_.emplace_back(end_.world, child.end_.reader.plan);
  const auto outlet =
      std::make_shared<Outlet>(end_, end_.reader.egress, &end_.reader, child.end_, stream, next_packet);
  children_.push_back({&child, outlet});
  stream.send([&child, assignment = request.assignment, outlet] { child.on_answer(assignment, outlet); });
}

void TreeEnd::on_answer(std::uint32_t assignment, const std::shared_ptr<Outlet>& outlet) {
  outlet->open = outlet->open && assignment == assignment_ && !closed_;
  if (!outlet->open) return;
  uplink_ = outlet;
  report_.attached = assignment;
  end_.wake_at(end_.world.now);
}

void TreeEnd::close() {
  closed_ = true;
  if (uplink_) uplink_->open = false;
  for (const auto& [child, outlet] : std::exchange(children_, {})) {
    end_.world.at(end_.world.now + end_.world.scenario.latency, [child, outlet] {
      outlet->open = false;
      if (child->uplink_ == outlet) child->report_.attached = 0;
      child->end_.wake_at(child->end_.world.now);
    });
  }
}

}  // namespace framecast::test::sim
