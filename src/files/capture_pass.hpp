#pragma once

#include <fmt/format.h>

#include "files/datagram_joiner.hpp"

namespace framecast::files {

/// One reading of a capture's UDP datagrams, with an account of what it leaves out.
class CapturePass {
 public:
  using Datagram = DatagramJoiner::Datagram;

  explicit CapturePass(CaptureReader::Fill fill) : reader_(std::move(fill)) {}

  /// Valid until the next call. Gives nothing at the end.
  std::optional<Datagram> next() {
    for (;;) {
      if (const std::optional<Datagram> datagram = joiner_.next(); datagram || over_) return datagram;
      if (const std::optional<CapturedPacket> packet = reader_.next()) {
        take(*packet);
      } else {
        joiner_.finish();
        over_ = true;
      }
    }
  }

  /// What may have been a datagram to this port, and was left out: one phrase for each cause.
  [[nodiscard]] std::vector<std::string> omissions(std::optional<std::uint16_t> port) const {
    std::vector<std::string> phrases;
    phrases.reserve(unreadable_.size() + 2);
    const auto [incomplete, mismatched] = joiner_.omitted(port);
    if (incomplete > 0) phrases.push_back(fmt::format("lacks IP fragments of {} datagrams", incomplete));
    if (mismatched > 0)
      phrases.push_back(fmt::format("has {} datagrams whose IP fragments fail the UDP checksum", mismatched));
    for (const auto& [why, count] : unreadable_)
      phrases.push_back(fmt::format("has {} packets {}", count, why));
    return phrases;
  }

 private:
  void take(const CapturedPacket& packet) {
    constexpr std::size_t kMaxCauses = 8;
    const Finding found = find_udp(packet);
    if (const auto* piece = std::get_if<UdpPiece>(&found)) joiner_.add(*piece, packet.time);
    if (const auto* other = std::get_if<Unreadable>(&found))
      ++unreadable_[unreadable_.size() < kMaxCauses || unreadable_.contains(other->why) ? other->why
                                                                                        : "of other kinds"];
  }

  CaptureReader reader_;
  DatagramJoiner joiner_;
  std::map<std::string, std::uint64_t> unreadable_;  // By cause.
  bool over_ = false;
};

}  // namespace framecast::files
