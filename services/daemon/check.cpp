// Whether the settings, taken together, can work and are safe.
#include "control/grpc/dialler.hpp"
#include "daemon/settings.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"

namespace framecast::daemon {
namespace {

void check_complete(const Settings& settings) {
  const auto has = [&](const char* key) { return settings.origins.contains(key); };
  for (const auto& [key, needed] :
       {std::pair("tls.certificate", "tls.key"), std::pair("tls.key", "tls.certificate"),
        std::pair("tls.client_ca", "tls.certificate"), std::pair("etcd.certificate", "etcd.key"),
        std::pair("etcd.key", "etcd.certificate"), std::pair("etcd.certificate", "etcd.ca"),
        std::pair("etcd.ca", "etcd.endpoints"), std::pair("etcd.prefix", "etcd.endpoints")}) {
    if (has(key) && !has(needed)) settings.refuse(key, fmt::format("it needs {} too", needed));
  }
  if (has("client.name") && !has("tls.client_ca")) {
    settings.refuse("client.name", "a client needs a token_file or, for its certificate, tls.client_ca");
  }
  for (const auto& [key, tls] :
       {std::pair("tls.key", &settings.server.tls), std::pair("etcd.key", &settings.etcd.tls)}) {
    try {
      if (has(key)) control::check_identity(*tls);
    } catch (const Error& error) {
      settings.refuse(key, error.what());
    }
  }
}

}  // namespace

void Settings::check() const {
  check_complete(*this);
  if (!server.listen.is_loopback() && server.tls.certificate.empty() && !insecure) {
    refuse("listen",
           fmt::format("{} is not a loopback address, and without TLS anyone who reaches it could join any "
                       "stream; set tls.certificate and tls.key, or give --insecure to allow that",
                       server.listen.text()));
  }
  if (metrics && !metrics->is_loopback() && !public_metrics && !insecure) {
    refuse(
        "metrics",
        fmt::format("{} is not a loopback address, and anyone who reaches it could read every stream's and "
                    "member's name; give --public-metrics to allow that",
                    metrics->text()));
  }
  try {
    if (!etcd.endpoints.empty()) control::dial_servers(etcd.endpoints, etcd.tls, etcd.in_the_clear);
  } catch (const Error& error) {
    refuse("etcd.endpoints",
           fmt::format("{}{}", error.what(),
                       error.code() == ErrorCode::denied ? "; set etcd.ca, or give --insecure" : ""));
  }
  if (!server.listen.is_loopback() && server.clients.empty() && server.tls.authority.empty() && !insecure) {
    engine::log_warning(
        "anyone who reaches the daemon may publish and subscribe; add [[client]] tables or tls.client_ca");
  }
}

}  // namespace framecast::daemon
