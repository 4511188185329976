#pragma once

#include <set>

#include "engine/net/address.hpp"
#include "files/assembly/assembler.hpp"
#include "files/sender_ids.hpp"

namespace framecast::files {

/// Reads datagrams as pieces of their sources' frames, and counts those that are none. One thread at a time.
class PacketIntake {
 public:
  struct Accepted {
    Piece piece;
    std::uint64_t source;
  };

  /// Source ids count up from `first_source`.
  PacketIntake(PacketFormat& format, std::uint64_t first_source, std::size_t ports)
      : format_(format), first_source_(first_source), ports_(ports), senders_(first_source) {}

  /// Packets that do not name their source have their port's or, with one port, their sender's.
  std::optional<Accepted> read(ConstBytes datagram, std::uint32_t digest, std::size_t port,
                               const engine::Address& sender) {
    std::variant<Piece, Rejection> found = format_.read(datagram, port);
    if (auto* piece = std::get_if<Piece>(&found)) {
      const bool by_sender = !piece->source && ports_ == 1;
      const std::uint64_t source =
          by_sender ? senders_.of(sender) : first_source_ + piece->source.value_or(port);
      piece->digest = digest;
      if (piece->lost && piece->frame_bytes > largest_bytes_)
        warn_once("is part of a frame over --frame-bytes", datagram);
      return Accepted{std::move(*piece), source};
    }
    if (const Rejection why = std::get<Rejection>(found); !why.empty()) {
      ++rejected_;
      warn_once(why, datagram);
    }
    return std::nullopt;
  }

  /// With the datagrams that never reached the assembler.
  [[nodiscard]] Assembler::Counts added_to(Assembler::Counts counts) const {
    counts.unfit += rejected_;
    return counts;
  }

 private:
  void warn_once(Rejection why, ConstBytes datagram) {
    if (warned_.insert(why).second)
      engine::log_warning(fmt::format("a datagram of {} B {}; each such is left out", datagram.size(), why));
  }

  PacketFormat& format_;
  std::size_t largest_bytes_ = format_.description().frame_bytes;
  std::uint64_t first_source_;
  std::size_t ports_;
  SenderIds senders_;
  std::set<Rejection> warned_;
  std::uint64_t rejected_ = 0;
};

}  // namespace framecast::files
