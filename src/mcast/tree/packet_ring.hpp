#pragma once

#include <memory>
#include <vector>

#include "mcast/wire.hpp"

namespace framecast::mcast {

/// The newest packets of a tree's lane, by number. Each child reads them with a cursor of its own, so a slow
/// one delays no other, and one that changes its parent goes on where it was.
class PacketRing {
 public:
  PacketRing(std::size_t packets, std::size_t packet_bytes)
      : packet_bytes_(packet_bytes),
        sizes_(packets),
        storage_(std::make_unique_for_overwrite<Storage>(packets * packet_bytes)) {}

  /// Keeps a numbered packet, unless it has had a later one.
  void push(ConstBytes head, ConstBytes body = {}) {
    const std::optional<Prefix> prefix = decode_prefix(head);
    if (!prefix || head.size() + body.size() > packet_bytes_ ||
        (prefix->type != Type::data && prefix->type != Type::shared_repair))
      return;
    if (count_ == 0) next_ = prefix->number;
    if (next_ - prefix->number - 1 < kHorizon) return;
    for (auto lost = std::min<std::size_t>(prefix->number - next_, sizes_.size()); lost > 0; --lost)
      sizes_[count_++ % sizes_.size()] = 0;
    const std::size_t place = count_++ % sizes_.size();
    copy_bytes(body, copy_bytes(head, &storage_[place * packet_bytes_]));
    sizes_[place] = head.size() + body.size();
    next_ = prefix->number + 1;
  }

  /// The first packet that it has from `cursor` on, which moves past it. It is valid until the next `push`.
  std::optional<ConstBytes> next(std::uint32_t& cursor) const {
    if (count_ == 0 || cursor - next_ < kHorizon) return std::nullopt;
    auto behind = std::min<std::uint64_t>({next_ - cursor, count_, sizes_.size()});
    while (sizes_[(count_ - behind) % sizes_.size()] == 0) --behind;  // The newest is always there.
    cursor = next_ - static_cast<std::uint32_t>(behind) + 1;
    const std::size_t place = (count_ - behind) % sizes_.size();
    return ConstBytes(&storage_[place * packet_bytes_], sizes_[place]);
  }

 private:
  using Storage =
      std::byte[];  // NOLINT(modernize-avoid-c-arrays): its pages stay untouched until they are used.

  /// Numbers wrap. Two that seem further apart than this are from a process that was stopped for long.
  static constexpr std::uint32_t kHorizon = 1U << 20U;

  std::size_t packet_bytes_;
  std::vector<std::size_t> sizes_;  // Zero for a packet that never came.
  std::unique_ptr<Storage> storage_;
  std::uint64_t count_ = 0;
  std::uint32_t next_ = 0;
};

}  // namespace framecast::mcast
