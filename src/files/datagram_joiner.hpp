#pragma once

#include <bitset>
#include <deque>
#include <list>
#include <map>
#include <tuple>

#include "engine/net/address.hpp"
#include "files/packets.hpp"

namespace framecast::files {

/// Joins IP fragments, and gives datagrams in the order in which they became whole.
///
/// Many sensors give every datagram the same identification, and no checksum. So fragments that fit together
/// may be of two datagrams, if they came out of order or fail a checksum, which may also just have been
/// rewritten. Such a result is held, with all behind it, until later packets have had the chance to
/// contradict it.
class DatagramJoiner {
 public:
  struct Datagram {
    std::uint16_t port;  ///< Its destination's.
    ConstBytes payload;
    bool cut;  ///< The capture holds only its start, and `payload` is empty.
    std::chrono::nanoseconds time;
    engine::Address sender;  ///< Without its port.
  };

  /// Call `next` until it gives nothing, before adding another.
  void add(const UdpPiece& piece, std::chrono::nanoseconds time);
  /// No more will come.
  void finish();
  /// Valid until the next call, and as long as the last piece.
  std::optional<Datagram> next();

  struct Omitted {
    std::uint64_t incomplete = 0;
    std::uint64_t mismatched = 0;  ///< They had all their fragments, and failed their checksums.
  };
  /// The datagrams so far that were left out, and may have been to this port.
  [[nodiscard]] Omitted omitted(std::optional<std::uint16_t> port) const;

 private:
  static constexpr std::size_t kMaxBytes = 65535;
  static constexpr std::size_t kUnit = 8;

  using Key = std::tuple<decltype(UdpPiece::addresses), std::uint32_t, std::uint64_t>;

  struct Partial {
    Key key;
    std::uint64_t number;
    std::vector<std::byte> bytes{};
    std::bitset<kMaxBytes / kUnit + 1> units{};
    std::optional<std::size_t> total{};
    std::size_t run = 0;  ///< So much has come in order, from the first fragment.
    bool run_broken = false;
    bool headless_start = false;
    bool cut = false;
    bool mismatched = false;
    std::chrono::nanoseconds time{};            ///< Of its last fragment.
    std::optional<std::uint64_t> doubted_at{};  ///< The number of the piece that made it whole.

    [[nodiscard]] std::optional<std::uint16_t> port() const;
    [[nodiscard]] bool contradicts(const UdpPiece& piece) const;
    void add(const UdpPiece& piece);
    void keep_only_run();
  };
  using Partials = std::list<Partial>;

  struct Whole {
    std::uint64_t piece;  ///< The number of its last.
    std::chrono::nanoseconds time;
    engine::Address sender;
    ConstBytes bytes;
    bool cut;
    std::vector<std::byte> storage{};
    bool doubted = false;
  };

  bool repeats_last(const UdpPiece& piece);
  void join(const UdpPiece& piece, std::chrono::nanoseconds time);
  void judge(Partials::iterator partial, std::chrono::nanoseconds time);
  void withdraw(Partial& partial);
  Partials::iterator retire(Partials::iterator partial);
  Partials::iterator forget(Partials::iterator partial);
  [[nodiscard]] bool reused(const Key& key) const { return std::ranges::count(past_keys_, key) > 0; }

  Partials partials_;
  std::deque<Whole> wholes_;
  std::vector<std::byte> given_;
  std::uint64_t pieces_ = 0;
  std::uint64_t begun_ = 0;
  std::pair<Key, std::size_t> last_place_{};
  std::vector<std::byte> last_fragment_;
  std::deque<Key> past_keys_;                                // Of the last few that are over.
  std::map<std::optional<std::uint16_t>, Omitted> omitted_;  // By port.
};

}  // namespace framecast::files
