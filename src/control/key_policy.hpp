#pragma once

#include "control/access.hpp"
#include "control/control.hpp"

namespace framecast::control {

/// Which streams a daemon seals, and who may have their keys. A publisher's own ticket is the secret from
/// which each client's is derived.
class KeyPolicy {
 public:
  struct Settings {
    bool tls = false;                          ///< Without it, nothing is sealed.
    std::string client_authority{};            ///< What vouches for clients' certificates.
    std::vector<std::string> clear_streams{};  ///< Patterns. A channel is clear if both its ends' names are.
  };

  /// `access` outlives it.
  KeyPolicy(const Access& access, Settings settings) : access_(access), settings_(std::move(settings)) {}

  /// Fills in the daemon's part of an enrolment.
  void apply(Enrolment& enrolment) const;
  /// Each makes the registry's grant what that member is told.
  void tailor_for_publisher(Grant& grant, const std::string& record) const;
  static void tailor_for_subscriber(Grant& grant, const std::string& record, const std::string& client);

  /// Equal for daemons that give the same keys to the same callers.
  [[nodiscard]] std::uint64_t digest() const;

 private:
  [[nodiscard]] std::vector<const Principal*> subscribers_of(const std::string& record) const;
  [[nodiscard]] std::uint64_t digest_of(std::vector<std::string> lines) const;

  const Access& access_;
  Settings settings_;
};

}  // namespace framecast::control
