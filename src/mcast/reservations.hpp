#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "mcast/wire.hpp"

namespace framecast::mcast {

/// Places that a subscriber has set aside for particular frames, such as the cells of a gather's blocks. A
/// frame that has one lands there, and takes no block of the pool. It is thread-safe.
class Reservations : Immovable {
 public:
  using Holder = std::atomic<std::uint32_t>;
  static constexpr std::uint32_t kVacant = 0;

  /// A connection's right to write one place. It lasts as long as the reservations do, unless it is ended.
  struct Claim {
    std::byte* place = nullptr;
    Holder* holder = nullptr;
    std::uint32_t number = kVacant;

    /// The connection will not touch the place again. If the subscriber has taken the frame, it may have
    /// another use by now.
    void end() const {
      std::uint32_t mine = number;
      holder->compare_exchange_strong(mine, kVacant);
    }
  };

  explicit Reservations(std::size_t lead_bytes) : lead_bytes_(lead_bytes) {}
  virtual ~Reservations() = default;

  /// How much each source should send beyond what has been released. More would find no place.
  [[nodiscard]] std::size_t lead_bytes() const { return lead_bytes_; }

  /// For the `bytes` that are kept of this frame.
  virtual std::optional<Claim> claim(const FrameInfo& frame, std::size_t bytes) = 0;
  /// The allocations that places are cut from, so far.
  [[nodiscard]] virtual std::vector<Bytes> regions() const = 0;

 private:
  std::size_t lead_bytes_;
};

}  // namespace framecast::mcast
