// Whether the settings, taken together, can work and are safe.
#include <openssl/pem.h>

#include "control/grpc/dialler.hpp"
#include "daemon/settings.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"

namespace framecast::daemon {
namespace {

template <class Object>
std::unique_ptr<Object, void (*)(Object*)> parse_pem(const std::string& text,
                                                     Object* (*read)(BIO*, Object**, pem_password_cb*, void*),
                                                     void (*destroy)(Object*)) {
  const std::unique_ptr<BIO, int (*)(BIO*)> input(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())),
                                                  BIO_free);
  return {read(input.get(), nullptr, nullptr, nullptr), destroy};
}

bool key_fits(const control::Tls& tls) {
  const auto certificate = parse_pem(tls.certificate, PEM_read_bio_X509, X509_free);
  const auto key = parse_pem(tls.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  return certificate && key && X509_check_private_key(certificate.get(), key.get()) == 1;
}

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
  if (has("tls.key") && !key_fits(settings.server.tls))
    settings.refuse("tls.key", "it is not the key of tls.certificate");
  if (has("etcd.key") && !key_fits(settings.etcd.tls))
    settings.refuse("etcd.key", "it is not the key of etcd.certificate");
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
