#pragma once

#include <sys/socket.h>

#include <array>
#include <memory>
#include <vector>

#include "engine/basics.hpp"
#include "engine/fd.hpp"
#include "engine/net/interface.hpp"

namespace framecast::engine {

/// The IP and UDP headers.
inline std::size_t udp_overhead_bytes(const Address& address) {
  return address.is_ipv6() ? 48 : 28;
}

inline constexpr int kSocketBufferBytes = 4 << 20;  ///< What each socket asks for.

/// Whether receive offload may join datagrams, which only a DatagramReader splits again.
enum class Merging : std::uint8_t { off, on };

/// A socket on a free one of `interface`'s ports. It multicasts through that interface and never
/// IP-fragments.
Fd open_unicast_socket(const Interface& interface);

/// One that is not yet bound.
Fd open_udp_socket(int family, Merging merging);

/// A socket that hears `group` on `interface`, and no other group.
Fd open_group_socket(const Interface& interface, Address group, Merging merging = Merging::on);

/// A socket for groups with the family and the port of this one. It hears only those that it joins.
Fd open_socket_for_groups(Address group);
void join_group(const Fd& socket, const Interface& interface, Address group);
void leave_group(const Fd& socket, const Interface& interface, Address group);

/// Returns whether the kernel took it.
bool send_datagram(const Fd& socket, Address to, ConstBytes datagram);

/// Leaves the group and joins it again, so that the host reports its membership unasked.
void renew_membership(const Fd& socket, const Interface& interface, Address group);

/// How many datagrams of this size the socket can surely hold unread.
std::size_t datagram_capacity(const Fd& socket, std::size_t datagram_bytes);

/// Reads many datagrams a call, and splits those that receive offload has merged.
class DatagramReader : Immovable {
 public:
  static constexpr std::size_t kMessages = 4;  // Few enough to stay in cache until they are copied out.
  static constexpr std::size_t kMessageBytes = 65536;
  static constexpr std::size_t kMaxBytes = kMessages * kMessageBytes;

  DatagramReader();

  /// The datagrams are valid until the next call. Never blocks.
  std::span<const Bytes> read(const Fd& socket);
  /// For a datagram of the last `read`.
  [[nodiscard]] Address sender_of(ConstBytes datagram);
  /// Whether the last `read` emptied its socket.
  [[nodiscard]] bool drained() const { return drained_; }

 private:
  struct alignas(cmsghdr) Ancillary {
    std::array<std::byte, CMSG_SPACE(sizeof(int))> bytes;
  };

  // Its pages cost nothing until a datagram reaches them.
  std::unique_ptr<std::array<std::byte, kMaxBytes>> storage_;
  std::array<mmsghdr, kMessages> messages_{};
  std::array<iovec, kMessages> parts_{};
  std::array<Ancillary, kMessages> ancillary_{};
  std::array<NativeAddress, kMessages> senders_{};
  std::vector<Bytes> datagrams_;
  bool drained_ = true;
};

/// Sends many two-part datagrams a call. Runs of one size to one address use segmentation offload.
class DatagramWriter : Immovable {
 public:
  DatagramWriter(const Interface& interface, Address group, std::size_t max_datagrams);

  /// How many datagrams of this size one offloaded send can hold.
  static std::size_t segments(std::size_t datagram_bytes);

  /// It is connected to the group, which saves a route lookup for each send.
  [[nodiscard]] const Fd& group_socket() const { return group_socket_; }
  /// All else leaves from this one. Peers should send to it too, so that their firewalls expect its
  /// datagrams.
  [[nodiscard]] const Fd& peer_socket() const { return peer_socket_; }
  /// The one that was full, after `write` has returned false.
  [[nodiscard]] const Fd& next_socket() const {
    return datagrams_[written_].to == group_ ? group_socket_ : peer_socket_;
  }
  /// Goes on through another address or card, with the same port. If it throws, nothing has changed.
  void move_to(const Interface& interface);

  /// The bytes must stay as they are until `write` returns true.
  void add(Address to, ConstBytes head, ConstBytes body);
  /// Returns false if the socket is full: call again when it has room. What the network refuses is dropped.
  bool write();

 private:
  struct Datagram {
    Address to;
    std::size_t bytes;
  };
  struct alignas(cmsghdr) Envelope {
    std::array<std::byte, CMSG_SPACE(sizeof(std::uint16_t))> ancillary;
    NativeAddress to;
  };

  [[nodiscard]] std::size_t run_length(std::size_t first) const;
  std::size_t pack();

  Address group_;
  Fd group_socket_;
  Fd peer_socket_;
  std::vector<Datagram> datagrams_;
  std::vector<iovec> parts_;
  std::vector<mmsghdr> messages_;
  std::vector<Envelope> envelopes_;
  std::size_t written_ = 0;
  bool offload_ = true;
};

}  // namespace framecast::engine
