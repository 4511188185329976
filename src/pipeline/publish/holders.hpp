#pragma once

#include <fmt/ranges.h>

#include "engine/fail.hpp"
#include "mcast/delivery/dispatcher.hpp"

namespace framecast::pipeline {

/// The subscribers that a publisher waits for.
struct Holders {
  std::vector<std::string> names{};
  std::uint64_t lag = 0;  ///< Zero if they are required, and missing.

  /// Those that lag by `least_lag` frames or more, unless a required one is missing.
  static Holders of(const mcast::Dispatcher& dispatcher, std::uint64_t least_lag) {
    Holders holders{dispatcher.absent()};
    if (!holders.names.empty()) return holders;
    for (const mcast::Reader* reader : dispatcher.laggards(least_lag)) {
      holders.names.push_back(reader->name);
      holders.lag = std::max(holders.lag, reader->lag);
    }
    return holders;
  }

  /// Such as: held back by "disk", 1024 frames behind.
  [[nodiscard]] std::string text() const {
    if (names.empty()) return {};
    const char* missing =
        names.size() == 1 ? "which is required and missing" : "which are required and missing";
    return fmt::format("held back by {}, {}", quoted(names),
                       lag > 0 ? fmt::format("{} frames behind", lag) : missing);
  }

  static std::string quoted(std::vector<std::string> names) {
    for (std::string& name : names) name = engine::quote(name);
    return fmt::to_string(fmt::join(names, " and "));
  }
};

}  // namespace framecast::pipeline
