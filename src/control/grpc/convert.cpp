#include "control/grpc/convert.hpp"

#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::control {
namespace {

static_assert(static_cast<int>(DType::cf128) == v1::ELEMENT_TYPE_CF128);
static_assert(static_cast<int>(Transport::rdma) == v1::TRANSPORT_RDMA);
static_assert(static_cast<int>(Transport::local) == v1::TRANSPORT_LOCAL);
static_assert(static_cast<int>(Delivery::worker) == v1::DELIVERY_WORKER);

bool is_known(int transport) {
  return transport != v1::TRANSPORT_UNSPECIFIED && v1::Transport_IsValid(transport);
}

template <class Message>
bool has_known_description(const Message& message) {
  return message.has_description() && v1::ElementType_IsValid(message.description().element_type());
}

}  // namespace

void pack(engine::Address from, v1::Address& to) {
  if (from.is_ipv6()) {
    to.set_ipv6(from.ip.data(), from.ip.size());
  } else {
    to.set_ipv4(from.ipv4());
  }
  to.set_port(from.port);
}

engine::Address unpack(const v1::Address& from) {
  engine::Address address(from.ipv4(), static_cast<std::uint16_t>(from.port()));
  if (from.ipv6().size() == address.ip.size()) std::ranges::copy(from.ipv6(), address.ip.begin());
  return address;
}

void pack(const Description& from, v1::Description& to) {
  to.mutable_shape()->Add(from.shape.begin(), from.shape.end());
  to.set_element_type(static_cast<v1::ElementType>(from.dtype));
  to.mutable_strides()->Add(from.strides.begin(), from.strides.end());
  to.set_format(from.format);
  to.set_frame_bytes(from.frame_bytes);
  to.set_control_bytes(static_cast<std::uint32_t>(from.control_bytes));
  to.mutable_attributes()->insert(from.attributes.begin(), from.attributes.end());
}

Description unpack(const v1::Description& from) {
  if (!v1::ElementType_IsValid(from.element_type())) {
    engine::fail(ErrorCode::invalid_argument, "unknown element type {}",
                 static_cast<int>(from.element_type()));
  }
  return {.shape = {from.shape().begin(), from.shape().end()},
          .dtype = static_cast<DType>(from.element_type()),
          .strides = {from.strides().begin(), from.strides().end()},
          .format = from.format(),
          .frame_bytes = from.frame_bytes(),
          .control_bytes = from.control_bytes(),
          .attributes = {from.attributes().begin(), from.attributes().end()}};
}

void pack(const Counters& from, v1::Counters& to) {
  to.set_frames(from.frames);
  to.set_bytes(from.bytes);
  to.set_backlog(from.backlog);
  to.set_skipped(from.skipped);
  to.set_delivery(static_cast<v1::Delivery>(from.delivery));
  if (!from.holders.empty()) to.set_held_back_by(from.holders.front());
  to.mutable_holders()->Add(from.holders.begin(), from.holders.end());
  to.set_lag(from.lag);
  to.set_reported_ns(from.reported_ns);
  to.set_fragments(from.fragments);
  to.set_repair_fragments(from.repairs);
  to.set_dropped_subscribers(from.dropped_subscribers);
  to.set_given_up(from.given_up);
  to.set_descriptor_limit(from.descriptor_limit);
  to.mutable_lags()->insert(from.lags.begin(), from.lags.end());
  to.mutable_forwarders()->insert(from.forwarders.begin(), from.forwarders.end());
  if (from.lost.all() > 0) {
    to.mutable_lost()->set_source(from.lost.source);
    to.mutable_lost()->set_network(from.lost.network);
    to.mutable_lost()->set_broken(from.lost.broken);
    to.mutable_lost()->set_lagged(from.lost.lagged);
    to.mutable_lost()->set_attempts(from.lost.attempts);
  }
  if (from.latency.count() > 0) {
    to.mutable_latency()->mutable_counts()->Add(from.latency.counts.begin(), from.latency.counts.end());
    to.mutable_latency()->set_sum_seconds(from.latency.seconds);
  }
  for (const Path& path : from.paths) {
    v1::Path& packed = *to.add_paths();
    packed.set_transport(static_cast<v1::Transport>(path.transport));
    packed.set_interface(path.interface);
    packed.set_staged(path.staged);
    packed.set_stripes(path.stripes);
    packed.set_sealed(path.sealed);
  }
}

Counters unpack(const v1::Counters& from) {
  Counters counters{.frames = from.frames(),
                    .bytes = from.bytes(),
                    .lost = {from.lost().source(), from.lost().network(), from.lost().broken(),
                             from.lost().lagged(), from.lost().attempts()},
                    .backlog = from.backlog(),
                    .skipped = from.skipped(),
                    .holders = {from.holders().begin(), from.holders().end()},
                    .lag = from.lag(),
                    .reported_ns = from.reported_ns(),
                    .fragments = from.fragments(),
                    .repairs = from.repair_fragments(),
                    .dropped_subscribers = from.dropped_subscribers(),
                    .given_up = from.given_up(),
                    .descriptor_limit = from.descriptor_limit(),
                    .lags = {from.lags().begin(), from.lags().end()},
                    .latency = {.seconds = from.latency().sum_seconds()},
                    .forwarders = {from.forwarders().begin(), from.forwarders().end()}};
  if (v1::Delivery_IsValid(from.delivery())) counters.delivery = static_cast<Delivery>(from.delivery());
  const auto& counts = from.latency().counts();
  std::copy_n(counts.begin(), std::min<int>(counts.size(), Latency::kBounds.size() + 1),
              counters.latency.counts.begin());
  for (const v1::Path& path : from.paths()) {
    if (!is_known(path.transport())) continue;
    counters.paths.push_back({.transport = static_cast<Transport>(path.transport()),
                              .interface = path.interface(),
                              .staged = path.staged(),
                              .stripes = std::max(path.stripes(), 1U),
                              .sealed = path.sealed()});
  }
  return counters;
}

void pack(const Reports& from, v1::ReportRequest& to) {
  for (const auto& [id, counters] : from) pack(counters, (*to.mutable_members())[id]);
}

Reports unpack(const v1::ReportRequest& from) {
  Reports reports;
  for (const auto& member : from.members()) reports[member.first] = unpack(member.second);
  return reports;
}

void pack(const std::vector<Invitation>& from, google::protobuf::RepeatedPtrField<v1::Invitation>& to) {
  for (const Invitation& invitation : from) {
    v1::Invitation& packed = *to.Add();
    packed.set_publisher(invitation.publisher);
    pack(invitation.address, *packed.mutable_address());
    packed.set_secret(invitation.secret);
  }
}

std::vector<Invitation> unpack(const google::protobuf::RepeatedPtrField<v1::Invitation>& from) {
  std::vector<Invitation> invitations;
  for (const v1::Invitation& one : from)
    invitations.push_back({one.publisher(), unpack(one.address()), one.secret()});
  return invitations;
}

void pack(const PastRun& from, v1::PastRun& to) {
  to.set_publisher(from.publisher);
  to.set_name(from.name);
  to.set_source(from.source);
  to.set_age_ns(std::chrono::nanoseconds(from.age).count());
  to.set_stream(from.stream);
}

PastRun unpack(const v1::PastRun& from) {
  return {from.publisher(), from.name(), from.source(), std::chrono::nanoseconds(from.age_ns()),
          from.stream()};
}

void pack(const Member& from, v1::Member& to) {
  to.set_id(from.id);
  to.set_name(from.name);
  to.set_host(from.host);
  to.set_network_id(from.network);
  for (const Endpoint& endpoint : from.endpoints) {
    v1::Endpoint& packed = *to.add_endpoints();
    packed.set_transport(static_cast<v1::Transport>(endpoint.transport));
    pack(endpoint.address, *packed.mutable_address());
    packed.set_packet_bytes(endpoint.packet_bytes);
    packed.set_unicast(endpoint.unicast);
    packed.set_readable(endpoint.readable);
    packed.set_extension_bytes(endpoint.extension_bytes);
    packed.set_stripes(endpoint.stripes);
    packed.set_sealed(endpoint.sealed);
    packed.set_partition_bytes(endpoint.partition_bytes);
    packed.set_lead_port(endpoint.lead_port);
    for (const engine::Address& address : endpoint.rails) pack(address, *packed.add_rails());
    for (const engine::Address& address : endpoint.alternatives) pack(address, *packed.add_alternatives());
  }
  pack(from.counters, *to.mutable_counters());
  to.set_source(from.source);
  to.set_process(from.process);
  to.set_key_id(from.key_id);
  pack(from.invitations, *to.mutable_invitations());
  if (from.description) pack(*from.description, *to.mutable_description());
}

Member unpack(const v1::Member& from) {
  Member member{from.id(),     from.name(),   from.host(), from.network_id(), {}, unpack(from.counters()),
                from.source(), from.process()};
  member.key_id = from.key_id();
  member.invitations = unpack(from.invitations());
  if (has_known_description(from)) member.description = unpack(from.description());
  for (const v1::Endpoint& endpoint : from.endpoints()) {
    if (!is_known(endpoint.transport())) continue;
    member.endpoints.push_back({static_cast<Transport>(endpoint.transport()),
                                unpack(endpoint.address()),
                                endpoint.packet_bytes(),
                                endpoint.unicast(),
                                endpoint.readable(),
                                {},
                                endpoint.extension_bytes(),
                                endpoint.stripes(),
                                static_cast<std::uint16_t>(endpoint.lead_port())});
    member.endpoints.back().sealed = endpoint.sealed();
    member.endpoints.back().partition_bytes = endpoint.partition_bytes();
    for (const v1::Address& address : endpoint.alternatives())
      member.endpoints.back().alternatives.push_back(unpack(address));
    for (const v1::Address& address : endpoint.rails())
      member.endpoints.back().rails.push_back(unpack(address));
  }
  return member;
}

void pack(const Stream& from, v1::Stream& to) {
  to.set_name(from.name);
  if (from.description) pack(*from.description, *to.mutable_description());
  for (const Member& member : from.publishers) pack(member, *to.add_publishers());
  for (const Member& member : from.subscribers) pack(member, *to.add_subscribers());
}

Stream unpack(const v1::Stream& from) {
  Stream stream{.name = engine::printable(from.name())};
  if (has_known_description(from)) stream.description = unpack(from.description());
  for (const v1::Member& member : from.publishers()) stream.publishers.push_back(unpack(member));
  for (const v1::Member& member : from.subscribers()) stream.subscribers.push_back(unpack(member));
  return stream;
}

void pack(const Grant& from, v1::Grant& to) {
  to.set_key(from.key);
  to.set_ticket(from.ticket);
  pack(from.rdma_group, *to.mutable_rdma_group());
  pack(from.udp_group, *to.mutable_udp_group());
  to.set_traffic_class(from.marking.traffic_class);
  to.set_service_level(from.marking.service_level);
  to.set_ttl(from.marking.ttl);
  to.set_stripe_groups(from.stripe_groups);
  to.set_key_id(from.key_id);
  for (const engine::Key& key : from.keys) {
    v1::Key& packed = *to.add_keys();
    packed.set_id(key.id);
    packed.set_secret(key.secret.data(), key.secret.size());
  }
  to.set_audience(from.audience);
  to.mutable_tickets()->Add(from.tickets.begin(), from.tickets.end());
  to.set_no_multicast(from.no_multicast);
}

Grant unpack(const v1::Grant& from) {
  const engine::Marking marking{static_cast<std::uint8_t>(from.traffic_class()),
                                static_cast<std::uint8_t>(from.service_level()),
                                static_cast<std::uint8_t>(from.ttl())};
  Grant grant{from.key(),
              from.ticket(),
              unpack(from.rdma_group()),
              unpack(from.udp_group()),
              marking,
              from.stripe_groups(),
              from.key_id(),
              {},
              from.audience(),
              {from.tickets().begin(), from.tickets().end()},
              from.no_multicast()};
  for (const v1::Key& key : from.keys()) {
    if (key.id() == 0 || key.secret().size() != sizeof(engine::Secret))
      engine::fail(ErrorCode::invalid_argument, "a grant's key needs an id, and a secret of 32 B");
    copy_bytes(std::as_bytes(std::span(key.secret())), grant.keys.emplace_back(key.id()).secret.data());
  }
  if (!grant.keys.empty() && grant.keys.back().id != grant.key_id)
    engine::fail(ErrorCode::invalid_argument, "a grant's last key must have its key_id");
  const auto is_group = [](engine::Address address) { return !address.is_ipv6() && address.is_multicast(); };
  if (!is_group(grant.rdma_group) || !is_group(grant.udp_group)) {
    engine::fail(ErrorCode::invalid_argument, "a grant's groups must be IPv4 multicast addresses");
  }
  return grant;
}

void pack(const Enrolment& from, v1::OpenRequest& to) {
  to.set_stream(from.stream);
  pack(from.member, *to.mutable_member());
  if (from.description) pack(*from.description, *to.mutable_description());
  if (from.grant) pack(*from.grant, *to.mutable_grant());
  to.set_stripe_groups(from.stripe_groups);
}

Enrolment unpack(const v1::OpenRequest& from) {
  Enrolment enrolment{from.stream(), unpack(from.member()), unpack(from.description())};
  if (from.has_grant()) enrolment.grant = unpack(from.grant());
  enrolment.stripe_groups = from.stripe_groups();
  return enrolment;
}

}  // namespace framecast::control
