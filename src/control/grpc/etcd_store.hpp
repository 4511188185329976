#pragma once

#include <memory>

#include "control/credentials.hpp"
#include "control/store.hpp"

namespace framecast::control {

struct EtcdOptions {
  std::vector<std::string> endpoints{};  ///< Each is HOST:PORT.
  std::string prefix = "/framecast/";
  Tls tls{};
  bool in_the_clear = false;  ///< Whether tickets may cross a network without TLS.
};

/// A store that several daemons share. It waits a moment for etcd, and has an outage until etcd answers.
std::shared_ptr<Store> open_etcd_store(const EtcdOptions& options, const Network& network,
                                       Registry::Journal journal);

}  // namespace framecast::control
