#include "mcast/tcp/tree_links.hpp"

#include "engine/fail.hpp"
#include "engine/fork.hpp"
#include "engine/host.hpp"
#include "engine/log.hpp"
#include "mcast/tree/shape.hpp"

namespace framecast::mcast::tcp {
namespace {

// Children that have stopped may still be here when their successors come.
constexpr std::size_t kMaxConnections = 2 * kMaxChildren;
// In a process, as each has a ring.
constexpr std::size_t kMaxForwarders = 32;
constexpr int kFewestPorts = 32;

// It counts as one of the process's forwarders while it lives.
std::shared_ptr<void> take_licence() {
  struct Forwarders {
    std::atomic<std::size_t> count = 0;
  };
  Forwarders& all = engine::of_process<Forwarders>();
  const bool spare = ++all.count <= kMaxForwarders && engine::has_spare_descriptors(kMaxChildren);
  std::shared_ptr<void> licence(&all, [](Forwarders* forwarders) { --forwarders->count; });
  if (!spare) engine::fail(ErrorCode::exhausted, "its process has too many descriptors or forwarders");
  return licence;
}

// Publishers on this host may need the same range, and cannot do without.
engine::Interface with_spare_ports(engine::Interface interface) {
  auto& [first, last] = interface.ports;
  if (first == 0) return interface;
  if (last - first + 1 < kFewestPorts)
    engine::fail(ErrorCode::exhausted, "to forward takes a range of at least {} ports", kFewestPorts);
  first = static_cast<std::uint16_t>((first + last + 1) / 2);
  return interface;
}

}  // namespace

// What the socket does not take of one write is copied aside.
void pour(const PacketRing& ring, std::uint32_t& cursor, engine::FramedConnection& to) {
  for (std::size_t bytes = kTreeQueueBytes; bytes >= kTreeQueueBytes && to.backlog() == 0;) {
    for (bytes = 0; bytes < kTreeQueueBytes;) {
      const std::optional<ConstBytes> packet = ring.next(cursor);
      if (!packet) break;
      to.add(*packet, {});
      bytes += packet->size();
    }
    if (bytes > 0) to.flush();
  }
}

Uplink::Uplink(const LinkSetup& setup, engine::Poller& poller, std::uint64_t tag, const Parent& parent,
               Identity identity, std::uint32_t next_packet)
    : connection_(for_packets(poller, tag, setup),
                  engine::connect_tcp(setup.interface, {parent.host, parent.port})),
      assignment_(parent.assignment) {
  MessageBuffer buffer;
  connection_.send(encode(identity, 0, Attach{parent.pass, next_packet}, buffer));
}

std::optional<ConstBytes> Uplink::receive() {
  const std::optional<ConstBytes> message = connection_.receive();
  if (!message || accepted_) return message;
  accepted_ = std::holds_alternative<Ready>(decode_message(*message).value_or(Message()).body);
  return accepted_ ? connection_.receive() : std::nullopt;
}

Forwarder::Forwarder(const LinkSetup& setup, const Layout& layout, engine::Poller& poller,
                     std::uint64_t first_tag, Identity identity)
    : setup_(setup),
      poller_(poller),
      identity_(identity),
      pass_(engine::random_id()),
      licence_(take_licence()),
      listener_(engine::listen_tcp(with_spare_ports(setup.interface))),
      ring_(credit_for(layout), layout.packet_bytes()),
      listener_tag_(first_tag) {
  poller_.add(listener_->fd(), listener_tag_);
}

void Forwarder::on_ready(std::uint64_t tag) {
  if (tag == listener_tag_) return accept();
  const auto found = children_.find(tag);
  if (found == children_.end()) return;
  Child& child = found->second;
  child.connection.flush();
  bool welcome = true;
  while (const std::optional<ConstBytes> message = welcome ? child.connection.receive() : std::nullopt)
    welcome = child.cursor || admit(child, *message);
  if (!welcome || !child.connection.fault().empty()) children_.erase(found);
}

void Forwarder::accept() try {
  std::unique_ptr<engine::ByteStream> stream = listener_->accept();
  if (!stream) return;
  stream->keep_to(setup_.interface);
  stream->limit_unsent(kTreeQueueBytes);
  make_way(false);
  ++last_tag_;
  children_.try_emplace(last_tag_, sockets::for_messages(poller_, last_tag_, publishers_terms(setup_.keys)),
                        std::move(stream));
} catch (const Error& error) {
  engine::log_info(std::string("a child in the tree is turned away: ") + error.what());
}

bool Forwarder::admit(Child& child, ConstBytes bytes) {
  const Message message = decode_message(bytes).value_or(Message());
  const auto* request = std::get_if<Attach>(&message.body);
  if (request == nullptr || message.prefix.identity != identity_ || request->pass != pass_) return false;
  make_way(true);
  child.cursor = request->next_packet;
  MessageBuffer buffer;
  return child.connection.send(encode(identity_, 0, Ready{}, buffer));
}

// A stranger can push out only another stranger. The oldest goes first, unless one takes nothing.
void Forwarder::make_way(bool among_admitted) {
  const auto is_rival = [&](const auto& entry) { return entry.second.cursor.has_value() == among_admitted; };
  if (std::cmp_less(std::ranges::count_if(children_, is_rival), kMaxConnections)) return;
  const auto stuck = std::ranges::find_if(
      children_, [&](const auto& entry) { return is_rival(entry) && entry.second.connection.backlog() > 0; });
  children_.erase(stuck != children_.end() ? stuck : std::ranges::find_if(children_, is_rival));
}

// After `flush`, a child that is behind has a backlog.
bool Forwarder::drained() const {
  return std::ranges::none_of(children_,
                              [](const auto& entry) { return entry.second.connection.backlog() > 0; });
}

void Forwarder::flush() {
  for (auto& [tag, child] : children_) {
    if (child.cursor) pour(ring_, *child.cursor, child.connection);
  }
}

}  // namespace framecast::mcast::tcp
