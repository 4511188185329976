#pragma once

#include <cstdint>

namespace framecast::mcast {

/// One way to lay a lead and its stripes over a publisher's interfaces, its rails. Each has senders and
/// groups of its own. The first uses all rails. Where there are several, one more starts at each rail and
/// leaves out the previous one, so that some spread does without any rail that fails.
struct Spread {
  std::uint32_t number = 0;
  std::uint32_t rails = 1;

  static constexpr std::uint32_t count(std::uint32_t rails) { return rails > 1 ? rails + 1 : 1; }
  /// How many groups all spreads take.
  static constexpr std::uint32_t groups(std::uint32_t rails, std::uint32_t stripes) {
    return count(rails) * (stripes + 1);
  }

  /// How many rails it uses.
  [[nodiscard]] constexpr std::uint32_t width() const { return number == 0 ? rails : rails - 1; }
  [[nodiscard]] constexpr std::uint32_t lead_rail() const { return number == 0 ? 0 : number - 1; }
  [[nodiscard]] constexpr std::uint32_t rail_of(std::uint32_t stripe) const {
    return (lead_rail() + stripe % width()) % rails;
  }
  [[nodiscard]] constexpr bool uses(std::uint32_t rail) const {
    return (rail + rails - lead_rail()) % rails < width();
  }
  /// Which of those groups is its lead's. The stripes' follow.
  [[nodiscard]] constexpr std::uint32_t lead_group(std::uint32_t stripes) const {
    return number * (stripes + 1);
  }
};

}  // namespace framecast::mcast
