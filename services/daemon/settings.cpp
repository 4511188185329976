#include "daemon/settings.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "engine/log.hpp"
#include "engine/text.hpp"

namespace framecast::daemon {
namespace {

using Kind = Setting::Kind;
using Text = const std::string&;

[[noreturn]] void expected(Text text, std::string_view allowed) {
  engine::fail(ErrorCode::invalid_argument, "{} is not {}", engine::quote(text), allowed);
}

std::optional<unsigned> number_within(std::string_view text, unsigned least, unsigned most) {
  unsigned number = 0;
  return engine::parse_whole(text, number) && number >= least && number <= most ? std::optional(number)
                                                                                : std::nullopt;
}

template <class Number>
void parse_number(Number& target, Text text, unsigned least, unsigned most) {
  const std::optional<unsigned> number = number_within(text, least, most);
  if (!number) expected(text, fmt::format("a whole number from {} to {}", least, most));
  target = static_cast<Number>(*number);
}

void parse_flag(bool& target, Text text) {
  target = text == "true" || text == "1";
  if (!target && text != "false" && text != "0") expected(text, "true or false");
}

void parse_level(Settings& settings, Text text) {
  if (!engine::is_log_level(text)) expected(text, "one of info, warn and off");
  settings.log_level = text;
}

// Past 23 bits, two groups would share a MAC address. 224.0.0.0/8 is the protocols' own.
void parse_groups(Settings& settings, Text text) {
  const std::size_t slash = std::min(text.find('/'), text.size());
  const std::optional<unsigned> bits = number_within(text.substr(std::min(slash + 1, text.size())), 9, 31);
  in_addr native{};
  const bool parsed = inet_pton(AF_INET, text.substr(0, slash).c_str(), &native) == 1;
  const std::uint32_t first = ntohl(native.s_addr);
  const std::uint32_t count = 1U << (32 - bits.value_or(32));
  if (!parsed || !bits || !IN_MULTICAST(first) || first >> 24U == 224 || first % count != 0) {
    expected(text,
             "a block of multicast addresses above 224.0.0.0/8, from a /9 to a /31, such as 239.192.0.0/14");
  }
  if (control::is_flooded(first + count - 1)) {
    expected(
        text,
        "a block that reaches beyond x.0.0.y and x.128.0.y, which switches flood, such as 239.192.0.0/14");
  }
  settings.network.first_group = first;
  settings.network.groups = count;
}

// Names are looked up later, where one that is not found need not be fatal.
void parse_endpoints(Settings& settings, Text text) {
  settings.etcd.endpoints = engine::split_list(text);
  if (settings.etcd.endpoints.empty()) expected(text, "one or more HOST:PORT");
  for (Text endpoint : settings.etcd.endpoints) {
    const std::size_t colon = endpoint.find(':');
    if (colon == 0 || colon == std::string::npos ||
        !number_within(endpoint.substr(colon + 1), 1, UINT16_MAX)) {
      expected(endpoint, "HOST:PORT, with no scheme");
    }
  }
}

}  // namespace

std::string state_of_file(const std::string& path) {
  struct stat file = {};
  stat(path.c_str(), &file);
  return fmt::format("{} {} {}.{}", file.st_ino, file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
}

std::span<const Setting> all_settings() {
  static const std::vector<Setting> settings{
      {"listen", Kind::text, "HOST:PORT", "Where to serve; port 0 takes a free one (default: 127.0.0.1:7461)",
       [](Settings& to, Text text) {
         to.server.listen = engine::Address::resolve(text);
         if (engine::stands_for_this_host(text, to.server.listen)) {
           engine::log_warning(
               fmt::format("{} is {} here, which no other host can reach; for them, listen on 0.0.0.0",
                           engine::quote(engine::host_of(text)), to.server.listen.host()));
         }
       }},
      {"metrics", Kind::text, "HOST:PORT", "Where Prometheus may scrape /metrics (default: nowhere)",
       [](Settings& to, Text text) { to.metrics = engine::Address::resolve(text); }},
      {"public_metrics", Kind::flag, "",
       "Allow other hosts to read the metrics, which have no TLS and no rights",
       [](Settings& to, Text text) { parse_flag(to.public_metrics, text); }},
      {"insecure", Kind::flag, "", "Allow other hosts, and etcd on them, without TLS",
       [](Settings& to, Text text) {
         parse_flag(to.insecure, text);
         to.etcd.in_the_clear = to.insecure;
       }},
      {"log_level", Kind::text, "info|warn|off", "What goes to standard error (default: info)", parse_level},
      {"tls.certificate", Kind::file, "FILE", "The daemon's certificate, with its chain",
       [](Settings& to, Text text) { to.server.tls.read_certificate(text); }},
      {"tls.key", Kind::file, "FILE", "Its private key",
       [](Settings& to, Text text) { to.server.tls.read_key(text); }},
      {"tls.client_ca", Kind::file, "FILE", "What vouches for clients' certificates",
       [](Settings& to, Text text) { to.server.tls.read_authority(text); }},
      {"tls.clear_streams", Kind::list, "PATTERN,...",
       "Streams that are not sealed, for a fabric that you trust (default: none)",
       [](Settings& to, Text text) {
         to.server.clear_streams = engine::split_list(text);
         std::ranges::for_each(to.server.clear_streams, control::check_pattern);
       }},
      {"network.multicast", Kind::flag, "",
       "With =false, nobody tries multicast unless told to (default: true)",
       [](Settings& to, Text text) { parse_flag(to.network.multicast, text); }},
      {"network.groups", Kind::text, "ADDRESS/BITS", "Multicast groups to give out (default: 239.192.0.0/14)",
       parse_groups},
      {"network.port", Kind::number, "N", "The port of udp groups (default: 7462)",
       [](Settings& to, Text text) { parse_number(to.network.port, text, 1, UINT16_MAX); }},
      {"network.ttl", Kind::number, "N", "The TTL of multicast packets (default: 1)",
       [](Settings& to, Text text) { parse_number(to.network.marking.ttl, text, 1, UINT8_MAX); }},
      {"network.traffic_class", Kind::number, "N",
       "The IP header's byte: four times the DSCP, plus ECN (default: 0)",
       [](Settings& to, Text text) { parse_number(to.network.marking.traffic_class, text, 0, UINT8_MAX); }},
      {"network.service_level", Kind::number, "N",
       "The service level of RDMA multicast (default: the group's)",
       [](Settings& to, Text text) { parse_number(to.network.marking.service_level, text, 0, 15); }},
      {"etcd.endpoints", Kind::list, "HOST:PORT,...", "The etcd that several daemons share (default: none)",
       parse_endpoints},
      {"etcd.prefix", Kind::text, "TEXT", "What starts their keys (default: /framecast/)",
       [](Settings& to, Text text) { to.etcd.prefix = text; }},
      {"etcd.ca", Kind::file, "FILE", "What vouches for etcd's certificate",
       [](Settings& to, Text text) { to.etcd.tls.read_authority(text); }},
      {"etcd.certificate", Kind::file, "FILE", "The certificate to show etcd",
       [](Settings& to, Text text) { to.etcd.tls.read_certificate(text); }},
      {"etcd.key", Kind::file, "FILE", "Its private key",
       [](Settings& to, Text text) { to.etcd.tls.read_key(text); }},
  };
  return settings;
}

std::string Setting::flag() const {
  std::string name = "--" + key;
  std::ranges::replace_if(name, [](char letter) { return letter == '.' || letter == '_'; }, '-');
  return name;
}

std::string Setting::variable() const {
  std::string name = "FRAMECASTD_";
  for (const char letter : key) name += letter == '.' ? '_' : static_cast<char>(std::toupper(letter));
  return name;
}

void Setting::apply(Settings& settings, const std::string& text, const std::string& origin) const {
  settings.origins[key] = origin;
  settings.texts[key] = text;
  if (kind == Kind::file) settings.note_file(text);
  try {
    parse(settings, text);
  } catch (const Error& error) {
    settings.refuse(key, error.what());
  }
}

void read_variables(Settings& settings) {
  std::vector<std::string> known{"FRAMECASTD_CONFIG"};
  for (const Setting& setting : all_settings()) {
    const std::string& name = known.emplace_back(setting.variable());
    if (const std::string text = engine::environment(name.c_str(), ""); !text.empty())
      setting.apply(settings, text, name);
  }
  // A misspelt one could leave the daemon open. Kubernetes sets the other two kinds for a service of this
  // name.
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "="));
    if (!name.starts_with("FRAMECASTD_") || name.starts_with("FRAMECASTD_PORT") ||
        name.starts_with("FRAMECASTD_SERVICE_"))
      continue;
    if (std::ranges::count(known, name) > 0) continue;
    engine::fail(ErrorCode::invalid_argument, "{}: unknown variable; those allowed are {}",
                 engine::printable(name), fmt::join(known, ", "));
  }
}

void Settings::refuse(const std::string& key, std::string_view why) const {
  engine::fail(ErrorCode::invalid_argument, "{}: {}", origins.at(key), why);
}

}  // namespace framecast::daemon
