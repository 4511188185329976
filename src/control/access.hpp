#pragma once

// Who a caller is, and what it may do.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "control/rules.hpp"

namespace framecast::control {

enum class Right : std::uint8_t {
  publish,
  subscribe,
  observe,  ///< To list and watch. Either of the others includes it.
};

/// One client of the daemon's. In each pattern, `*` stands for any text, slashes too.
struct Principal {
  std::string name{};
  std::string token{};  ///< With none, it is known by a certificate in its name.
  std::vector<std::string> publish{};
  std::vector<std::string> subscribe{};
  std::vector<std::string> observe{};

  /// `record` is a stream's name, a channel's record, or a pattern, which one of its own must cover.
  [[nodiscard]] bool may(Right right, const std::string& record) const;
  /// Throws `denied` unless it may. An empty `record` stands for any.
  void demand(Right right, const std::string& record) const;
};

struct Access {
  /// With none, every caller has every right.
  std::vector<Principal> clients{};
  /// Even then, a caller needs a certificate.
  bool checks_certificates = false;
  /// It has had clients, so with none, nobody has any right.
  bool closed = false;

  [[nodiscard]] bool open_to_all() const { return clients.empty() && !closed; }
  /// Whether the client of this name has the right.
  [[nodiscard]] bool allows(const std::string& client, Right right, const std::string& record) const;
  /// `certified` is the names in a certificate that has been verified. Throws `denied` for a stranger.
  [[nodiscard]] const Principal& identify(std::string_view token,
                                          const std::vector<std::string>& certified) const;
};

}  // namespace framecast::control
