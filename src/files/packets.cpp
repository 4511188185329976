#include "files/packets.hpp"

#include <fmt/format.h>
#include <net/ethernet.h>
#include <netinet/in.h>

#include <bit>

namespace framecast::files {
namespace {

constexpr int kMaxWrappers = 16;

// ARP and its reverse, Wake-on-LAN, AppleTalk, IPX, flow control, LACP, PPPoE discovery, EAPOL, PROFINET,
// EtherCAT, GOOSE, LLDP, HomePlug, MRP, MVRP, PTP, CFM, FCoE, RoCE v1 and loop detection.
constexpr auto kNeverIp = std::to_array<std::uint16_t>(
    {0x0806, 0x8035, 0x0842, 0x809b, 0x80f3, 0x8137, 0x8808, 0x8809, 0x8863, 0x888e, 0x8892,
     0x88a4, 0x88b8, 0x88cc, 0x88e1, 0x88e3, 0x88f5, 0x88f7, 0x8902, 0x8906, 0x8915, 0x9000});

// EtherIP, IPComp, L2TP, UDP-Lite, MPLS and Ethernet.
constexpr auto kUnreadProtocols = std::to_array<std::size_t>({97, 108, 115, 136, 137, 143});

std::string link_name(std::uint32_t link) {
  switch (link) {
    case 105:
    case 119:
    case 127:
    case 163:
    case 192: return fmt::format("{} (802.11)", link);
    case 189:
    case 220:
    case 249: return fmt::format("{} (USB)", link);
    case 187:
    case 201:
    case 251: return fmt::format("{} (Bluetooth)", link);
    case 227: return fmt::format("{} (CAN)", link);
    default: return std::to_string(link);
  }
}

/// Walks down one packet's headers. Each step is named for what comes next.
class Walk {
 public:
  explicit Walk(const CapturedPacket& packet)
      : rest_(packet.bytes), snapped_(packet.snapped), network_(packet.interface) {}

  Finding link(std::uint32_t type) {
    switch (type) {
      case 1: return ethernet();
      case 113: return cooked(word(14), 16);
      case 276: return enter(word(4)).enter(word(6)).cooked(word(0), 20);
      case 0:
      case 108: return skip(4).ip();  // Loopback.
      case 12:
      case 14:
      case 101:
      case 228:
      case 229: return ip();
      case 9:
      case 50: return skip(word(0) == 0xff03 ? 2 : 0).ppp();
      case 51: return skip(6).ppp();
      case 104: return ethertype(word(2), 4);  // Cisco HDLC.
      case 274: return skip(8).ethernet();     // With its preamble.
      default: return Unreadable{"of link type " + link_name(type)};
    }
  }

 private:
  [[nodiscard]] std::uint16_t word(std::size_t offset) const { return word_at(rest_, offset); }
  [[nodiscard]] std::size_t octet(std::size_t offset) const { return word(offset) >> 8U; }

  Walk& skip(std::size_t bytes) {
    rest_ = rest_.subspan(std::min(bytes, rest_.size()));
    return *this;
  }

  Walk& enter(std::uint64_t network) {
    network_ = network_ * 65537 + network + 1;
    return *this;
  }

  [[nodiscard]] Finding too_short() const {
    return Unreadable{snapped_ ? "that the snap length cut inside their headers"
                               : "whose IP or UDP lengths are wrong"};
  }

  Finding ethernet() { return ethertype(word(12), 14); }

  // Linux's own protocol numbers lie where Ethernet has lengths.
  Finding cooked(std::uint16_t type, std::size_t header) {
    return type < ETH_P_802_3_MIN && type != ETH_P_802_2 ? Finding() : ethertype(type, header);
  }

  Finding ethertype(std::uint16_t type, std::size_t header) {
    if (rest_.size() < header) return too_short();
    if (++wrappers_ > kMaxWrappers) return Unreadable{"that are wrapped too deeply"};
    skip(header);
    if (type < ETH_P_802_3_MIN)
      return word(0) == 0xaaaa && word(2) == 0x0300 && word(4) == 0 ? ethertype(word(6), 8)
                                                                    : Finding();  // LLC.
    switch (type) {
      case ETH_P_IP:
      case ETH_P_IPV6: return ip();
      case ETH_P_8021Q:
      case ETH_P_8021AD:
      case ETH_P_QINQ1:
      case ETH_P_QINQ2: return enter(word(0) & 0xfffU).ethertype(word(2), 4);
      case ETH_P_PPP_SES: return skip(6).ppp();
      case ETH_P_MPLS_UC:
      case ETH_P_MPLS_MC: return mpls();
      case ETH_P_TEB: return ethernet();
      case ETH_P_8021AH: return skip(4).ethernet();
      case ETH_P_ERSPAN: return skip(8).ethernet();
      case ETH_P_ERSPAN2: return skip((word(10) & 1U) != 0 ? 20 : 12).ethernet();
      default: break;
    }
    return std::ranges::count(kNeverIp, type) > 0 ? Finding()
                                                  : Unreadable{fmt::format("of EtherType {:#06x}", type)};
  }

  Finding ppp() {
    const bool compressed = (octet(0) & 1U) != 0;
    const std::size_t protocol = compressed ? octet(0) : word(0);
    skip(compressed ? 1 : 2);
    if (protocol == 0x21 || protocol == 0x57) return ip();
    return protocol >= 0x8000 ? Finding()
                              : Unreadable{fmt::format("of PPP protocol {:#06x}", protocol)};  // Control.
  }

  // Labels do not say what they carry: IP, or Ethernet after a control word that starts with zeros, or with
  // none.
  Finding mpls() {
    while (!rest_.empty() && (octet(2) & 1U) == 0) skip(4);
    const std::size_t first = skip(4).octet(0) >> 4U;
    wrappers_ += kMaxWrappers / 4;  // As it forks.
    const Finding bare = Walk(*this).ethernet();
    const Finding marked = first == 0 ? skip(4).ethernet() : first == 4 || first == 6 ? ip() : bare;
    return std::holds_alternative<UdpPiece>(marked) || !std::holds_alternative<UdpPiece>(bare) ? marked
                                                                                               : bare;
  }

  Finding ip() {
    if (rest_.size() < 20) return too_short();
    if (++wrappers_ > kMaxWrappers) return Unreadable{"that are wrapped too deeply"};
    UdpPiece piece{.captured = {}, .network = network_};
    if (octet(0) >> 4U == 6) return ipv6(piece);
    if (octet(0) >> 4U != 4) return Unreadable{"that are neither IPv4 nor IPv6"};
    const std::size_t header = (octet(0) & 15U) * 4;
    if (header < 20) return too_short();
    piece.offset = (word(6) & 0x1fffU) * 8;
    piece.more = (word(6) & 0x2000U) != 0;
    piece.identification = word(4);
    copy_bytes(rest_.subspan(12, 8), piece.addresses.data());
    return transport(octet(9), header, word(2), piece);
  }

  Finding ipv6(UdpPiece& piece) {
    constexpr std::size_t kHeader = 40;
    if (rest_.size() < kHeader) return too_short();
    copy_bytes(rest_.subspan(8, 32), piece.addresses.data());
    return transport(octet(6), kHeader, word(4) == 0 ? 0 : kHeader + word(4), piece);
  }

  // `total` is zero where the card was to fill it in.
  Finding transport(std::size_t protocol, std::size_t header, std::size_t total, UdpPiece& piece) {
    while (piece.offset == 0 && header < rest_.size()) {
      std::size_t extension = (octet(header + 1) + 1) * 8;
      if (protocol == IPPROTO_FRAGMENT) {
        extension = 8;
        piece.offset = word(header + 2) & 0xfff8U;
        piece.more = (word(header + 2) & 1U) != 0;
        piece.identification = std::uint32_t{word(header + 4)} << 16U | word(header + 6);
      } else if (protocol == IPPROTO_AH) {
        extension = (octet(header + 1) + 2) * 4;
      } else if (protocol != IPPROTO_HOPOPTS && protocol != IPPROTO_ROUTING && protocol != IPPROTO_DSTOPTS) {
        break;
      }
      protocol = octet(header);
      header += extension;
    }
    const bool fragment = piece.offset != 0 || piece.more;
    const bool tunnel = protocol == IPPROTO_IPIP || protocol == IPPROTO_IPV6 || protocol == IPPROTO_GRE;
    if (protocol == IPPROTO_ESP) return Unreadable{"that IPsec has encrypted"};
    if (std::ranges::count(kUnreadProtocols, protocol) > 0)
      return Unreadable{fmt::format("of IP protocol {}", protocol)};
    if (protocol != IPPROTO_UDP && !tunnel) return {};
    if (header > rest_.size() || (total != 0 && header > total)) return too_short();
    if (tunnel && fragment) return Unreadable{"that are fragments of a tunnel's"};
    skip(header);
    if (tunnel) return protocol == IPPROTO_GRE ? gre() : ip();
    return udp(fragment, total == 0 ? SIZE_MAX : total - header, piece);
  }

  // A mirror port sends ERSPAN in this. Its first type has no header, and so no sequence number.
  Finding gre() {
    const std::uint16_t flags = word(0);
    const std::size_t header = 4 + 4 * static_cast<std::size_t>(std::popcount(flags & 0xb000U));
    return ethertype(word(2) == ETH_P_ERSPAN && (flags & 0x1000U) == 0 ? ETH_P_TEB : word(2), header);
  }

  // UDP's own length decides, as some sensors overstate IP's.
  Finding udp(bool fragment, std::size_t room, UdpPiece& piece) const {
    if (!fragment && rest_.size() < (snapped_ ? 6 : kUdpHeaderBytes)) return too_short();
    piece.bytes = fragment ? room : word(4);
    piece.captured = rest_.first(std::min(rest_.size(), piece.bytes));
    if (piece.bytes > room || (piece.cut() && !snapped_) || (!fragment && piece.bytes < kUdpHeaderBytes))
      return Unreadable{"whose IP or UDP lengths are wrong"};
    return piece;
  }

  ConstBytes rest_;
  bool snapped_;
  std::uint64_t network_;
  int wrappers_ = 0;
};

}  // namespace

Finding find_udp(const CapturedPacket& packet) {
  return Walk(packet).link(packet.link);
}

}  // namespace framecast::files
