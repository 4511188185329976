#pragma once

#include <memory>

#include "daemon/settings.hpp"

class CivetServer;

namespace framecast::daemon {

/// Serves /metrics and /healthz over HTTP, from threads of its own, until it is destroyed.
class Metrics : Immovable {
 public:
  /// Throws if it cannot listen.
  Metrics(engine::Address listen, std::shared_ptr<control::Store> store);
  ~Metrics();

  [[nodiscard]] engine::Address address() const { return address_; }
  /// These two are thread-safe.
  void count_call(const char* call, const char* status);
  /// The settings in force, which are `outdated` if their files have changed and cannot be used.
  void show(const Settings& settings, bool outdated);

 private:
  class Page;

  engine::Address address_;
  std::unique_ptr<Page> page_;
  std::unique_ptr<CivetServer> server_;
};

}  // namespace framecast::daemon
