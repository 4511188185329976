#pragma once

#include <fmt/ranges.h>

#include <stdexcept>

#include "framecast/framecast.hpp"

namespace framecast::cli {

/// The command ran to its end, and frames that it had promised were lost.
struct Loss : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Throws a Loss that gives each account, unless all are empty.
inline void check_losses(std::vector<std::string> losses) {
  std::erase(losses, "");
  if (!losses.empty()) throw Loss(fmt::to_string(fmt::join(losses, "; ")));
}

/// Why a subscriber's wait has failed, unless that is only a loss.
template <class T>
std::string failure_beyond_loss(const Result<T>& result) {
  return result.outcome() == Outcome::failed && result.cause() != ErrorCause::frames_lost ? result.message()
                                                                                          : "";
}

/// What a publisher has failed to deliver, or empty. `unsent` frames were lost before they could be
/// published.
inline std::string sending_loss(const std::string& stream, const PublisherStats& stats,
                                std::uint64_t unsent = 0) {
  std::vector<std::string> parts;
  if (unsent > 0) parts.push_back(fmt::format("{} of the sensor's datagrams were lost", unsent));
  if (stats.abandoned_subscribers > 0)
    parts.push_back(
        fmt::format("{} of its lossless subscribers had to be dropped", stats.abandoned_subscribers));
  if (stats.given_up > 0)
    parts.push_back(fmt::format("{} frames were given up, as no worker finished them", stats.given_up));
  return parts.empty() ? "" : fmt::format("{}: {}", stream, fmt::join(parts, "; "));
}

}  // namespace framecast::cli
