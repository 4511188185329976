#include "engine/net/udp.hpp"

#include <netinet/udp.h>

#include <cstring>

#include "engine/log.hpp"
#include "engine/net/socket.hpp"

namespace framecast::engine {
namespace {

constexpr std::size_t kMaxSegments = 64;  // Newer kernels allow 128.
constexpr std::size_t kMaxOffloadBytes = 65535 - 48;

// A privileged process may exceed the system's cap; any other gets the cap, and less credit with it.
void grow_buffer(const Fd& socket, int forced, int capped) {
  if (!try_option(socket, SOL_SOCKET, forced, kSocketBufferBytes)) {
    try_option(socket, SOL_SOCKET, capped, kSocketBufferBytes);
  }
}

int level_of(const Address& address) {
  return address.is_ipv6() ? int{IPPROTO_IPV6} : IPPROTO_IP;
}

void set_membership(const Fd& socket, int change, const Interface& interface, Address group) {
  group_req request{.gr_interface = static_cast<std::uint32_t>(interface.index), .gr_group = {}};
  const NativeAddress native = group.native();
  std::memcpy(&request.gr_group, &native.storage, native.size);
  if (try_option(socket, level_of(group), change, request) || change == MCAST_LEAVE_GROUP) return;
  const std::string why = error_text();
  fail(ErrorCode::system, "cannot join the group {} on {}: {}", group.host(), interface.name, why);
}

Fd open_sending_socket(const Interface& interface) {
  const bool six = interface.address.is_ipv6();
  const int level = level_of(interface.address);
  Fd socket = open_udp_socket(interface.address.family(), Merging::on);
  grow_buffer(socket, SO_SNDBUFFORCE, SO_SNDBUF);
  constexpr const char* kChoose = "choose the multicast interface";
  if (six) {
    set_option(socket, level, IPV6_MULTICAST_IF, interface.index, kChoose);
  } else {
    set_option(socket, level, IP_MULTICAST_IF,
               ip_mreqn{{}, {htonl(interface.address.ipv4())}, interface.index}, kChoose);
  }
  static_assert(IP_PMTUDISC_DO == IPV6_PMTUDISC_DO);
  set_option(socket, level, six ? IPV6_MTU_DISCOVER : IP_MTU_DISCOVER, IP_PMTUDISC_DO,
             "forbid IP fragmentation");
  set_option(socket, level, six ? IPV6_MULTICAST_HOPS : IP_MULTICAST_TTL, int{interface.marking.ttl},
             "set the multicast TTL");
  mark(socket, interface);
  return socket;
}

Fd connect_to_group(const Interface& interface, Address group) {
  Fd socket = open_unicast_socket(interface.at_port(0));
  check(try_connect(socket, group) ? 0 : -1, "address the multicast group");
  return socket;
}

Fd open_multicast_listener(Address address, Merging merging) {
  Fd socket = open_udp_socket(address.family(), merging);
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1, "share the group's port");
  try_option(socket, level_of(address), address.is_ipv6() ? IPV6_MULTICAST_ALL : IP_MULTICAST_ALL, 0);
  if (address.is_ipv6()) try_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  bind_to(socket, address);
  return socket;
}

}  // namespace

Fd open_udp_socket(int family, Merging merging) {
  Fd socket = open_socket(SOCK_DGRAM, family);
  grow_buffer(socket, SO_RCVBUFFORCE, SO_RCVBUF);
  if (merging == Merging::on) try_option(socket, SOL_UDP, UDP_GRO, 1);
  return socket;
}

Fd open_unicast_socket(const Interface& interface) {
  return on_free_port(interface, [&] { return open_sending_socket(interface); }, try_bind);
}

Fd open_group_socket(const Interface& interface, Address group, Merging merging) {
  group.scope = static_cast<std::uint32_t>(interface.index);
  Fd socket = open_multicast_listener(group, merging);
  join_group(socket, interface, group);
  return socket;
}

Fd open_socket_for_groups(Address group) {
  return open_multicast_listener(Address(group.is_ipv6() ? Address::Ip{} : Address().ip, group.port),
                                 Merging::on);
}

void join_group(const Fd& socket, const Interface& interface, Address group) {
  set_membership(socket, MCAST_JOIN_GROUP, interface, group);
}

void leave_group(const Fd& socket, const Interface& interface, Address group) {
  set_membership(socket, MCAST_LEAVE_GROUP, interface, group);
}

void renew_membership(const Fd& socket, const Interface& interface, Address group) {
  leave_group(socket, interface, group);
  join_group(socket, interface, group);
}

bool send_datagram(const Fd& socket, Address to, ConstBytes datagram) {
  NativeAddress native = to.native();
  return sendto(socket.get(), datagram.data(), datagram.size(), 0, native.get(), native.size) >= 0;
}

std::size_t datagram_capacity(const Fd& socket, std::size_t datagram_bytes) {
  // The kernel charges for whole allocations and their bookkeeping, and refunds a quarter of the buffer late.
  const auto buffer = static_cast<std::size_t>(get_option(socket, SOL_SOCKET, SO_RCVBUF));
  return std::max<std::size_t>(1, buffer * 3 / 4 / (2 * datagram_bytes + 512));
}

DatagramReader::DatagramReader()
    : storage_(std::make_unique_for_overwrite<std::array<std::byte, kMaxBytes>>()) {
  datagrams_.reserve(kMessages * 2 * kMaxSegments);
  for (std::size_t i = 0; i < kMessages; ++i) {
    parts_[i] = {storage_->data() + i * kMessageBytes, kMessageBytes};
    messages_[i].msg_hdr.msg_iov = &parts_[i];
    messages_[i].msg_hdr.msg_iovlen = 1;
    messages_[i].msg_hdr.msg_control = &ancillary_[i];
    messages_[i].msg_hdr.msg_name = senders_[i].get();
  }
}

Address DatagramReader::sender_of(ConstBytes datagram) {
  return Address::from(
      senders_[static_cast<std::size_t>(datagram.data() - storage_->data()) / kMessageBytes].get());
}

std::span<const Bytes> DatagramReader::read(const Fd& socket) {
  for (mmsghdr& message : messages_) {
    message.msg_hdr.msg_controllen = sizeof(Ancillary);
    message.msg_hdr.msg_namelen = sizeof(sockaddr_in6);
  }
  const int result = recvmmsg(socket.get(), messages_.data(), kMessages, 0, nullptr);
  const auto count = static_cast<std::size_t>(std::max(result, 0));
  drained_ = count < kMessages;
  datagrams_.clear();
  for (std::size_t i = 0; i < count; ++i) {
    Bytes rest(storage_->data() + i * kMessageBytes, messages_[i].msg_len);
    int segment = kMessageBytes;
    const cmsghdr* note = CMSG_FIRSTHDR(&messages_[i].msg_hdr);
    if (note != nullptr && note->cmsg_level == SOL_UDP && note->cmsg_type == UDP_GRO) {
      std::memcpy(&segment, CMSG_DATA(note), sizeof segment);
    }
    do {
      datagrams_.push_back(rest.first(std::min(rest.size(), static_cast<std::size_t>(segment))));
      rest = rest.subspan(datagrams_.back().size());
    } while (!rest.empty());
  }
  return datagrams_;
}

DatagramWriter::DatagramWriter(const Interface& interface, Address group, std::size_t max_datagrams)
    : group_(group),
      group_socket_(connect_to_group(interface, group)),
      peer_socket_(open_unicast_socket(interface)),
      messages_(max_datagrams),
      envelopes_(max_datagrams) {
  datagrams_.reserve(max_datagrams);
  parts_.reserve(2 * max_datagrams);
}

void DatagramWriter::move_to(const Interface& interface) {
  Fd to_group = connect_to_group(interface, group_);
  if (const Address old = local_address(peer_socket_); old.ip != interface.address.ip)
    peer_socket_ = open_unicast_socket(interface.at_port(old.port));
  group_socket_ = std::move(to_group);
}

void DatagramWriter::add(Address to, ConstBytes head, ConstBytes body) {
  datagrams_.push_back({to, head.size() + body.size()});
  for (const ConstBytes part : {head, body})
    parts_.push_back({const_cast<std::byte*>(part.data()), part.size()});
}

std::size_t DatagramWriter::segments(std::size_t datagram_bytes) {
  return std::min(kMaxSegments, kMaxOffloadBytes / datagram_bytes);
}

// Offload cuts a send into equal segments, of which only the last may be short.
std::size_t DatagramWriter::run_length(std::size_t first) const {
  const Datagram& lead = datagrams_[first];
  const std::size_t most = offload_ ? segments(lead.bytes) : 1;
  std::size_t length = 1;
  while (length < most && first + length < datagrams_.size()) {
    const Datagram& next = datagrams_[first + length];
    if (next.to != lead.to || next.bytes > lead.bytes) break;
    ++length;
    if (next.bytes < lead.bytes) break;
  }
  return length;
}

// As many as leave from one socket.
std::size_t DatagramWriter::pack() {
  const bool to_group = datagrams_[written_].to == group_;
  std::size_t count = 0;
  for (std::size_t first = written_;
       first < datagrams_.size() && (datagrams_[first].to == group_) == to_group; ++count) {
    const std::size_t length = run_length(first);
    Envelope& envelope = envelopes_[count];
    msghdr& message = messages_[count].msg_hdr;
    message = {};
    if (!to_group) {
      envelope.to = datagrams_[first].to.native();
      message.msg_name = envelope.to.get();
      message.msg_namelen = envelope.to.size;
    }
    message.msg_iov = &parts_[2 * first];
    message.msg_iovlen = 2 * length;
    if (length > 1) {
      const auto segment = static_cast<std::uint16_t>(datagrams_[first].bytes);
      message.msg_control = envelope.ancillary.data();
      message.msg_controllen = envelope.ancillary.size();
      auto* note = static_cast<cmsghdr*>(message.msg_control);
      note->cmsg_level = SOL_UDP;
      note->cmsg_type = UDP_SEGMENT;
      note->cmsg_len = CMSG_LEN(sizeof segment);
      std::memcpy(CMSG_DATA(note), &segment, sizeof segment);
    }
    first += length;
  }
  return count;
}

bool DatagramWriter::write() {
  while (written_ < datagrams_.size()) {
    int sent = sendmmsg(next_socket().get(), messages_.data(), static_cast<unsigned>(pack()), 0);
    if (sent < 0) {
      if (errno == EAGAIN) return false;
      if ((errno == EIO || errno == EINVAL) && messages_.front().msg_hdr.msg_control != nullptr) {
        log_info("the interface refuses segmentation offload; sending datagrams singly");
        offload_ = false;
        continue;
      }
      sent = 1;  // No route, a firewall or a full queue: to the caller, the same as loss on the wire.
    }
    for (const mmsghdr& message : std::span(messages_).first(static_cast<std::size_t>(sent))) {
      written_ += message.msg_hdr.msg_iovlen / 2;
    }
  }
  datagrams_.clear();
  parts_.clear();
  written_ = 0;
  return true;
}

}  // namespace framecast::engine
