#pragma once

// Who a caller is, and what it may do.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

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

  /// `record` is a stream's name, or a channel's record.
  [[nodiscard]] bool may(Right right, const std::string& record) const;
  /// Throws `denied` unless it may. An empty `record` stands for any.
  void demand(Right right, const std::string& record) const;
};

/// Whether any of the patterns stands for the name.
bool matches(const std::vector<std::string>& patterns, const std::string& name);
/// Throws unless it is a stream's name, but for its stars.
void check_pattern(std::string_view pattern);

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
