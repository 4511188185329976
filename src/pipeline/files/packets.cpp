#include "pipeline/files/packets.hpp"

#include <net/ethernet.h>
#include <netinet/in.h>

namespace framecast::pipeline {
namespace {

constexpr std::size_t kUdpHeaderBytes = 8;
// The identification is soon used again, so a datagram waits only until so many later ones have begun.
constexpr std::uint64_t kMostOvertaking = 256;
constexpr std::size_t kRememberedKeys = 16;

ConstBytes from(ConstBytes bytes, std::size_t offset) {
  return bytes.subspan(std::min(offset, bytes.size()));
}

/// Zero past the end.
std::size_t octet(ConstBytes bytes, std::size_t offset) {
  return offset < bytes.size() ? std::to_integer<std::size_t>(bytes[offset]) : 0;
}

std::uint16_t word(ConstBytes bytes, std::size_t offset) {
  return static_cast<std::uint16_t>(octet(bytes, offset) << 8U | octet(bytes, offset + 1));
}

ConstBytes past_tags(std::uint16_t type, ConstBytes rest) {
  for (; type == ETH_P_8021Q || type == ETH_P_8021AD || type == ETH_P_QINQ1; rest = from(rest, 4))
    type = word(rest, 2);
  return type == ETH_P_IP || type == ETH_P_IPV6 ? rest : ConstBytes();
}

std::optional<PacketDecoder::Datagram> udp(ConstBytes captured, std::size_t bytes, bool cut) {
  if (captured.size() < 4) return std::nullopt;
  if (cut) return {{word(captured, 2), {}, true}};
  const std::size_t length = word(captured, 4);
  if (length < kUdpHeaderBytes || length > bytes) return std::nullopt;
  return {{word(captured, 2), captured.subspan(kUdpHeaderBytes, length - kUdpHeaderBytes), false}};
}

}  // namespace

ConstBytes PacketDecoder::past_link(ConstBytes packet) const {
  switch (link_) {
    case Link::ethernet: return past_tags(word(packet, 12), from(packet, 14));
    case Link::cooked: return past_tags(word(packet, 14), from(packet, 16));
    case Link::cooked2: return past_tags(word(packet, 0), from(packet, 20));
    case Link::loopback: return from(packet, 4);
    case Link::ip: break;
  }
  return packet;
}

std::optional<PacketDecoder::Piece> PacketDecoder::ipv4(ConstBytes packet) {
  const std::size_t header = (octet(packet, 0) & 15U) * 4;
  const std::size_t total = word(packet, 2);
  if (header < 20 || header > std::min(total, packet.size()) || octet(packet, 9) != IPPROTO_UDP)
    return std::nullopt;
  Piece piece{from(packet, header), total - header, (word(packet, 6) & 0x1fffU) * kUnit,
              (word(packet, 6) & 0x2000U) != 0};
  copy_bytes(packet.subspan(4, 2), copy_bytes(packet.subspan(12, 8), piece.key.data()));
  return piece;
}

std::optional<PacketDecoder::Piece> PacketDecoder::ipv6(ConstBytes packet) {
  std::size_t header = 40;
  const std::size_t total = header + word(packet, 4);
  std::size_t next = octet(packet, 6);
  while ((next == IPPROTO_HOPOPTS || next == IPPROTO_ROUTING || next == IPPROTO_DSTOPTS) &&
         header < packet.size()) {
    next = octet(packet, header);
    header += (octet(packet, header + 1) + 1) * kUnit;
  }
  ConstBytes fragment;
  if (next == IPPROTO_FRAGMENT) {
    fragment = from(packet, header);
    next = octet(fragment, 0);
    header += kUnit;
  }
  if (header > std::min(total, packet.size()) || next != IPPROTO_UDP) return std::nullopt;
  Piece piece{from(packet, header), total - header, word(fragment, 2) & 0xfff8U,
              (word(fragment, 2) & 1U) != 0};
  if (!fragment.empty())
    copy_bytes(fragment.subspan(4, 4), copy_bytes(packet.subspan(8, 32), piece.key.data()));
  return piece;
}

std::optional<PacketDecoder::Datagram> PacketDecoder::decode(ConstBytes packet) {
  const ConstBytes ip = past_link(packet);
  const std::size_t version = octet(ip, 0) >> 4U;
  std::optional<Piece> piece = version == 4 ? ipv4(ip) : version == 6 ? ipv6(ip) : std::nullopt;
  if (!piece) return std::nullopt;
  piece->captured = piece->captured.first(std::min(piece->captured.size(), piece->bytes));  // Less padding.
  if (piece->offset != 0 || piece->more) return join(*piece);
  return udp(piece->captured, piece->bytes, piece->captured.size() < piece->bytes);
}

std::optional<PacketDecoder::Datagram> PacketDecoder::join(const Piece& piece) {
  const std::size_t end = piece.offset + piece.bytes;
  if (end > kMostBytes || (piece.more && piece.bytes % kUnit != 0)) return std::nullopt;
  for (; !partials_.empty() && partials_.front().number + kMostOvertaking < begun_; partials_.pop_front())
    ++abandoned_[partials_.front().port];
  auto partial = std::ranges::find(partials_, piece.key, &Partial::key);
  // Some sensors give every datagram the same identification. Their fragments must come in order.
  if (std::ranges::count(lately_joined_, piece.key) > 0) {
    const std::size_t next = partial == partials_.end() ? 0 : partial->bytes.size();
    if (partial != partials_.end() && (piece.offset == 0 || piece.offset > next)) {
      ++abandoned_[partial->port];
      partials_.erase(std::exchange(partial, partials_.end()));
    } else if (piece.offset != next) {
      abandoned_[std::nullopt] += next == 0 && !piece.more ? 1U : 0U;
    }
    if (piece.offset != 0 && piece.offset != next) return std::nullopt;
  }
  if (partial == partials_.end()) partial = partials_.insert(partial, {piece.key, begun_++});

  partial->bytes.resize(std::max(partial->bytes.size(), end));
  copy_bytes(piece.captured, partial->bytes.data() + piece.offset);
  for (std::size_t unit = piece.offset / kUnit; unit < divide_up(end, kUnit); ++unit)
    partial->units.set(unit);
  partial->cut = partial->cut || piece.captured.size() < piece.bytes;
  if (piece.offset == 0) partial->port = word(piece.captured, 2);
  if (!piece.more) partial->total = end;
  if (partial->total != partial->bytes.size() ||
      partial->units.count() != divide_up(partial->bytes.size(), kUnit))
    return std::nullopt;
  joined_ = std::move(partial->bytes);
  const bool cut = partial->cut;
  partials_.erase(partial);
  lately_joined_.push_back(piece.key);
  if (lately_joined_.size() > kRememberedKeys) lately_joined_.pop_front();
  return udp(joined_, joined_.size(), cut);
}

std::uint64_t PacketDecoder::incomplete(std::optional<std::uint16_t> port) const {
  const auto counts = [&](std::optional<std::uint16_t> to) { return !port || !to || to == port; };
  auto count = static_cast<std::uint64_t>(std::ranges::count_if(partials_, counts, &Partial::port));
  for (const auto& [to, abandoned] : abandoned_) count += counts(to) ? abandoned : 0;
  return count;
}

}  // namespace framecast::pipeline
