#pragma once

// Where on this host one end of a stream belongs: its card, its NUMA node, and GPUDirect or staging.

#include "engine/net/interface.hpp"
#include "engine/topology.hpp"
#include "framecast/core/path.hpp"

namespace framecast::pipeline {

/// What the user has said.
struct Routing {
  std::vector<engine::Interface> interfaces{};  ///< To choose among. With none, the route decides.
  /// The largest frames that go by GPUDirect. Absent, the topology decides.
  std::optional<std::size_t> send_limit{};
  std::optional<std::size_t> receive_limit{};
  engine::PortRange ports{};
  std::optional<engine::Address> advertised{};

  /// Where peers are told to find a listener.
  [[nodiscard]] engine::Address public_address(Transport transport, engine::Address listener) const {
    const bool sockets = transport == Transport::udp || transport == Transport::tcp;
    return sockets ? advertised.value_or(listener).with_port(listener.port) : listener;
  }
};

enum class Direction : std::uint8_t { send, receive };

struct Locality {
  engine::Interface interface{};
  std::string card{};  ///< The RDMA device behind it, if one was looked for and found.
  bool multicasts = false;
  engine::Distance distance = engine::Distance::unknown;  ///< From the GPU.
  std::optional<unsigned> node{};
};

/// `gpu` is a PCI address, or empty. To send, `peer` is the registry, and to receive the publisher. Throws if
/// no interface is named and none leads there.
Locality choose_locality(const Routing& routing, const std::string& gpu, Direction direction,
                         engine::Address peer, bool rdma);

/// That one, and then the other named interfaces that are as near, and could carry the same packets.
std::vector<Locality> choose_rails(const Routing& routing, const std::string& gpu, Direction direction,
                                   engine::Address peer, bool rdma);

engine::Distance distance_to_card(const std::string& gpu, const std::string& card);

/// For an end that needs no card.
std::optional<unsigned> node_of_gpu(const std::string& gpu);

/// The largest frame that goes by GPUDirect, unless the user says otherwise.
std::size_t default_limit(engine::Distance distance, Direction direction);

/// Why frames of this size should be staged. Empty if they should not. A `strict` end heeds only the user's
/// own limit.
std::string staging_reason(const Routing& routing, engine::Distance distance, Direction direction,
                           std::size_t frame_bytes, bool strict);

}  // namespace framecast::pipeline
