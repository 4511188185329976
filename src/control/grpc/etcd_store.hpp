#pragma once

#include <memory>

#include "control/credentials.hpp"
#include "control/store.hpp"

namespace framecast::control {

struct EtcdOptions {
  std::vector<std::string> endpoints{};  ///< Each is HOST:PORT.
  std::string prefix = "/framecast/";
  Tls tls{};
};

/// A store that several daemons share. It waits a moment for etcd, and has an outage until etcd answers.
/// Throws `denied` if tickets would cross a network without TLS, unless that is allowed.
std::shared_ptr<Store> open_etcd_store(const EtcdOptions& options, bool in_the_clear, const Network& network,
                                       Registry::Journal journal);

}  // namespace framecast::control
