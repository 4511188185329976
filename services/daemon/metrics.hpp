#pragma once

#include <memory>

#include "control/store.hpp"

namespace prometheus {
class Exposer;
}

namespace framecast::daemon {

/// Serves /metrics over HTTP, from threads of its own, until it is destroyed.
class Metrics : Immovable {
 public:
  /// Throws if it cannot listen.
  Metrics(engine::Address listen, std::shared_ptr<control::Store> store);
  ~Metrics();

  [[nodiscard]] engine::Address address() const { return address_; }
  /// Thread-safe.
  void count_call(const char* call, const char* status);

 private:
  class Collector;

  engine::Address address_;
  std::shared_ptr<Collector> collector_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace framecast::daemon
