#pragma once

#include <sys/socket.h>

#include <array>
#include <vector>

#include "engine/basics.hpp"
#include "engine/fd.hpp"
#include "engine/net/interface.hpp"

namespace framecast::engine {

inline constexpr std::size_t kUdpOverheadBytes = 28;  ///< The IPv4 and UDP headers.

inline constexpr int kSocketBufferBytes = 4 << 20;  ///< What each socket asks for.

/// Whether receive offload may join datagrams, which only a DatagramReader splits again.
enum class Merging : std::uint8_t { off, on };

/// A socket on a free port of `interface`. It multicasts through that interface and never IP-fragments.
Fd open_unicast_socket(const Interface& interface);

/// A socket that hears what is sent to `address`, which is one of this host's. It merges nothing.
Fd open_port_socket(Address address);

/// A socket that hears `group` on `interface`, and no other group.
Fd open_group_socket(const Interface& interface, Address group, Merging merging = Merging::on);

/// How many datagrams of this size the socket can surely hold unread.
std::size_t datagram_capacity(const Fd& socket, std::size_t datagram_bytes);

/// Reads many datagrams a call, and splits those that receive offload has merged.
class DatagramReader : Immovable {
 public:
  static constexpr std::size_t kMessages = 4;  // Few enough to stay in cache until they are copied out.
  static constexpr std::size_t kMessageBytes = 65536;
  static constexpr std::size_t kMostBytes = kMessages * kMessageBytes;

  DatagramReader();

  /// The datagrams are valid until the next call. Never blocks.
  std::span<const ConstBytes> read(const Fd& socket);
  /// Whether the last `read` emptied its socket.
  [[nodiscard]] bool drained() const { return drained_; }

 private:
  struct alignas(cmsghdr) Ancillary {
    std::array<std::byte, CMSG_SPACE(sizeof(int))> bytes;
  };

  std::vector<std::byte> storage_;
  std::array<mmsghdr, kMessages> messages_{};
  std::array<iovec, kMessages> parts_{};
  std::array<Ancillary, kMessages> ancillary_{};
  std::vector<ConstBytes> datagrams_;
  bool drained_ = true;
};

/// Sends many two-part datagrams a call. Runs of one size to one address use segmentation offload.
class DatagramWriter : Immovable {
 public:
  /// Sends to `group`, which its socket is connected to, cost no route lookup.
  DatagramWriter(const Interface& interface, Address group, std::size_t most_datagrams);

  [[nodiscard]] int fd() const { return socket_.get(); }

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
    sockaddr_in to;
  };

  [[nodiscard]] std::size_t run_length(std::size_t first) const;
  std::size_t pack();

  Fd socket_;
  Address group_;
  std::vector<Datagram> datagrams_;
  std::vector<iovec> parts_;
  std::vector<mmsghdr> messages_;
  std::vector<Envelope> envelopes_;
  std::size_t written_ = 0;
  bool offload_ = true;
};

}  // namespace framecast::engine
