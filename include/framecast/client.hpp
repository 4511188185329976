#pragma once

#include "framecast/channel.hpp"
#include "framecast/core/stream_info.hpp"
#include "framecast/publisher.hpp"
#include "framecast/subscriber.hpp"

namespace framecast {

namespace pipeline {
class Runtime;
}

/// Options for `Client::connect`. All but `timeout` default to the variable of their name, such as
/// FRAMECAST_TLS_CA.
struct ClientOptions {
  /// The daemon's HOST:PORT, several with commas between, or "embedded". Empty means FRAMECAST_CONTROL, or
  /// else the embedded registry, which this user's processes on this host share with no daemon.
  std::string control{};
  /// The network interface for frames, or several with commas between, of which each stream takes the nearest
  /// to its GPU. Empty means FRAMECAST_INTERFACE, or else the nearest RDMA card and, for sockets, the route.
  std::string interface{};
  Timeout timeout = std::chrono::seconds(4);  ///< For a late link, and each call to the registry.

  std::string tls_ca{};           ///< A PEM file that vouches for the daemon. With it, calls use TLS.
  std::string tls_certificate{};  ///< A PEM file by which the daemon knows this client.
  std::string tls_key{};          ///< Its private key.
  /// A secret by which the daemon knows this client. It crosses a network only with TLS.
  std::string token{};
  std::string token_file{};  ///< A file that holds the token.
  /// The largest frame, in bytes, that is sent by GPUDirect rather than through pinned memory. By default it
  /// follows from what lies between the GPU and the card.
  std::optional<std::size_t> gpu_direct_send_limit{};
  std::optional<std::size_t> gpu_direct_receive_limit{};  ///< The largest that is received so.
  /// Such as "7500-7599": the TCP and UDP ports on which to take peers' traffic. By default, any.
  std::string ports{};
  /// The host or address that peers are told to call, where NAT forwards those ports from it.
  std::string advertise{};
};

/// A connection to the registry, and the I/O threads that move its streams' frames. Copies share them, and
/// publishers and subscribers keep them alive. Thread-safe. Calls block unless they say otherwise, and throw
/// Error on failure.
class Client {
 public:
  /// Connects to the daemon, or to the embedded registry.
  static Client connect(const ClientOptions& options = {});

  /// Opens a stream, or joins its publishers. Its subscribers get up to 5 s to join before this returns.
  [[nodiscard]] Publisher publisher(const std::string& stream, const PublisherOptions& options) const;

  /// Joins the stream's publishers before returning, and throws if it has some and none can be joined. Later
  /// ones are joined in the background, and a failure to do so is that publisher's `failed` event.
  /// A pattern, such as "camera/*", joins each stream that it matches, and those that appear later.
  [[nodiscard]] Subscriber subscriber(const std::string& stream, const SubscriberOptions& options = {}) const;

  /// One end, called `name`, of a channel to the end called `peer`. They connect in the background.
  [[nodiscard]] Channel channel(const std::string& name, const std::string& peer,
                                const ChannelOptions& options = {}) const;

  /// Returns one stream that waits for the work now on all of `streams`. Release or publish on it a frame,
  /// slot or message that they all use. Never blocks.
  [[nodiscard]] CudaStream join_streams(Memory memory, std::span<const CudaStream> streams) const;

  /// Every stream that the registry knows, by name. Counters are up to a second old.
  [[nodiscard]] std::vector<StreamInfo> streams() const;

 private:
  friend class pipeline::Runtime;
  explicit Client(std::shared_ptr<pipeline::Runtime> runtime) : runtime_(std::move(runtime)) {}

  std::shared_ptr<pipeline::Runtime> runtime_;
};

}  // namespace framecast
