#pragma once

#include "pipeline/publish/reachability.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::pipeline {

/// Opens a publisher's senders on the network: for each transport the plain one, and a lead for each spread
/// of its stripes.
class NetworkOpener {
 public:
  using Senders = std::vector<std::unique_ptr<mcast::TransportSender>>;

  struct Parts {
    Runtime& runtime;
    const std::string& stream;
    const PublisherOptions& options;
    mcast::LinkSetup setup;  ///< With no transport, interface or group.
    mcast::Dispatcher& dispatcher;
    Reachability& reach;
    std::function<void()> wake;  ///< Runs the publisher's task.
  };

  explicit NetworkOpener(Parts parts) : parts_(std::move(parts)) {}

  /// How many further groups to ask the registry for.
  [[nodiscard]] std::uint32_t stripe_groups() const;
  void seal_with(std::shared_ptr<engine::Keyring> keys) { parts_.setup.keys = std::move(keys); }
  /// Appends the transport's senders. Throws if it cannot have any.
  Path open(Transport transport, const control::Grant& grant, const mcast::MembershipConfig& config,
            Senders& senders);

 private:
  /// One transport's, as it is being opened.
  struct Opening {
    const control::Grant& grant;
    const mcast::MembershipConfig& config;
    Senders& senders;
    std::vector<Locality> localities;  ///< By rail.
    std::vector<std::shared_ptr<Rail>> rails{};
  };

  [[nodiscard]] std::vector<Locality> localities_for(Transport transport) const;
  [[nodiscard]] bool partitioned() const { return parts_.setup.partition_bytes != 0; }
  [[nodiscard]] std::uint32_t stripes_for(Transport transport, std::size_t rails) const;
  void add_rail(Transport transport, Opening& opening) const;
  Path add_multicast_or_tcp(Transport transport, Opening& opening);
  Path add_rc(Opening& opening);
  Path add_rdma(Opening& opening);
  std::vector<mcast::TransportSender*> add_leads(Transport transport, std::uint32_t count,
                                                 std::size_t packet_bytes, Opening& opening);

  Parts parts_;
};

}  // namespace framecast::pipeline
