#pragma once

#include "framecast/core/stream_info.hpp"
#include "framecast/publisher.hpp"
#include "framecast/subscriber.hpp"

namespace framecast {

namespace pipeline {
class Runtime;
}

/// Fields are only ever added at the end.
struct ClientOptions {
  /// The daemon's HOST:PORT. Empty means FRAMECAST_CONTROL, or else 127.0.0.1:7461.
  std::string control{};
  /// The network interface for frames. Empty means FRAMECAST_INTERFACE, or else the one that leads to the
  /// daemon (for a publisher) or to the publisher (for a subscriber).
  std::string interface{};
  Timeout timeout = std::chrono::seconds(4);  ///< For each call to the daemon.
};

/// A connection to the daemon, and one thread that moves all of its streams' frames. Copies share both, and
/// publishers and subscribers keep them alive. Thread-safe. Every call blocks, and throws Error on failure.
class Client {
 public:
  static Client connect(const ClientOptions& options = {});

  /// Opens a stream. Subscribers that are already waiting for it get up to 3 s to join before this returns.
  [[nodiscard]] Publisher publisher(const std::string& stream, const PublisherOptions& options) const;

  /// If the stream has a publisher, joins it before returning. If not, joins in the background when one
  /// comes, and any failure to do so is an outcome of `next`.
  [[nodiscard]] Subscriber subscriber(const std::string& stream, const SubscriberOptions& options = {}) const;

  /// Every stream that the daemon knows, by name. Counters are up to a second old.
  [[nodiscard]] std::vector<StreamInfo> streams() const;

 private:
  friend class pipeline::Runtime;
  explicit Client(std::shared_ptr<pipeline::Runtime> runtime) : runtime_(std::move(runtime)) {}

  std::shared_ptr<pipeline::Runtime> runtime_;
};

}  // namespace framecast
