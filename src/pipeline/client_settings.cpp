#include "pipeline/client_settings.hpp"

#include <filesystem>

#include "control/control.hpp"
#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "engine/log.hpp"
#include "engine/text.hpp"

namespace framecast::pipeline {
namespace {

std::string setting(const std::string& given, const char* variable) {
  return given.empty() ? engine::environment(variable, "") : given;
}

std::optional<std::size_t> limit_of(std::optional<std::size_t> given, const char* variable) {
  const std::string text = engine::environment(variable, "");
  if (given || text.empty()) return given;
  const std::optional<std::size_t> bytes = engine::parse_bytes(text);
  if (!bytes) {
    engine::fail(ErrorCode::invalid_argument, "{} is {}, and must be a number of bytes or inf", variable,
                 engine::quote(text));
  }
  return bytes;
}

engine::PortRange ports_of(const std::string& text) {
  engine::PortRange ports;
  const std::size_t dash = std::min(text.find('-'), text.size());
  if (!text.empty() && (dash == text.size() || !engine::parse_whole(text.substr(0, dash), ports.first) ||
                        !engine::parse_whole(text.substr(dash + 1), ports.last) || ports.first == 0 ||
                        ports.first > ports.last)) {
    engine::fail(ErrorCode::invalid_argument, "the ports {} are not a range, such as 7500-7599",
                 engine::quote(text));
  }
  return ports;
}

std::optional<engine::Address> advertised_of(const std::string& host) {
  if (host.empty()) return std::nullopt;
  const auto colons = std::ranges::count(host, ':');
  if (colons == 1 || (host.starts_with('[') && !host.ends_with(']')))
    engine::fail(ErrorCode::invalid_argument, "the address to advertise, {}, takes no port",
                 engine::quote(host));
  return engine::Address::resolve((colons > 0 && !host.starts_with('[') ? '[' + host + ']' : host) + ":0");
}

}  // namespace

std::string daemons_of(const ClientOptions& options) {
  const std::string daemons = setting(options.control, "FRAMECAST_CONTROL");
  const bool has_credentials = !setting(options.tls_ca, "FRAMECAST_TLS_CA").empty() ||
                               !setting(options.token, "FRAMECAST_TOKEN").empty() ||
                               !setting(options.token_file, "FRAMECAST_TOKEN_FILE").empty();
  if (daemons.empty() && has_credentials) {
    engine::log_warning(
        "there are credentials but no daemon, so only this user's streams on this host are seen; "
        "set FRAMECAST_CONTROL to HOST:PORT, or to embedded");
  }
  return daemons == control::kEmbedded ? "" : daemons;
}

control::Credentials credentials_of(const ClientOptions& options) {
  const std::string authority = setting(options.tls_ca, "FRAMECAST_TLS_CA");
  const std::string certificate = setting(options.tls_certificate, "FRAMECAST_TLS_CERTIFICATE");
  const std::string key = setting(options.tls_key, "FRAMECAST_TLS_KEY");
  if (certificate.empty() != key.empty() || (!key.empty() && authority.empty())) {
    engine::fail(ErrorCode::invalid_argument,
                 "a client certificate needs all of FRAMECAST_TLS_CA, FRAMECAST_TLS_CERTIFICATE and "
                 "FRAMECAST_TLS_KEY, or their options");
  }
  control::Credentials credentials;
  if (!authority.empty()) credentials.tls.read_authority(authority);
  if (!key.empty()) {
    credentials.tls.read_certificate(certificate);
    credentials.tls.read_key(key);
    control::check_identity(credentials.tls);
  }
  const bool given = !options.token.empty() || !options.token_file.empty();
  const std::string token = given ? options.token : engine::environment("FRAMECAST_TOKEN", "");
  const std::string token_file = given ? options.token_file : engine::environment("FRAMECAST_TOKEN_FILE", "");
  if (!token.empty() && !token_file.empty()) {
    engine::fail(ErrorCode::invalid_argument, "there is both a token and a token file; give one");
  }
  if (!token.empty()) credentials.token = control::checked_token(token, "a token");
  if (!token_file.empty()) {
    credentials.token = control::read_token(token_file);
    credentials.token_file = std::filesystem::absolute(token_file);
  }
  return credentials;
}

Routing routing_of(const ClientOptions& options) {
  Routing routing{
      .send_limit = limit_of(options.gpu_direct_send_limit, "FRAMECAST_GPU_DIRECT_SEND_LIMIT"),
      .receive_limit = limit_of(options.gpu_direct_receive_limit, "FRAMECAST_GPU_DIRECT_RECEIVE_LIMIT"),
      .ports = ports_of(setting(options.ports, "FRAMECAST_PORTS")),
      .advertised = advertised_of(setting(options.advertise, "FRAMECAST_ADVERTISE"))};
  for (const std::string& name : engine::split_list(setting(options.interface, "FRAMECAST_INTERFACE"))) {
    routing.interfaces.push_back(engine::interface_named(name));
  }
  return routing;
}

}  // namespace framecast::pipeline
