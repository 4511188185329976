#include "control/access.hpp"

#include <algorithm>

#include "control/rules.hpp"
#include "engine/fail.hpp"

namespace framecast::control {
namespace {

// Takes as long however much of a guess is right.
bool same_secret(std::string_view secret, std::string_view guess) {
  std::size_t difference = secret.size() ^ guess.size();
  for (std::size_t i = 0; i < guess.size(); ++i) {
    difference |= static_cast<unsigned char>(secret[i % secret.size()] ^ guess[i]);
  }
  return difference == 0;
}

}  // namespace

bool Principal::may(Right right, const std::string& record) const {
  const std::size_t colon = record.find(':');
  if (colon == std::string::npos) {
    if (right != Right::observe) return matches_any(right == Right::publish ? publish : subscribe, record);
    return matches_any(observe, record) || matches_any(subscribe, record) || matches_any(publish, record);
  }
  const std::string opener = record.substr(0, colon);
  const std::string joiner = record.substr(colon + 1);
  if (right == Right::observe) return may(right, opener) && may(right, joiner);
  const bool opens = right == Right::publish;
  return matches_any(publish, opens ? opener : joiner) && matches_any(subscribe, opens ? joiner : opener);
}

void Principal::demand(Right right, const std::string& record) const {
  if (record.empty() && right == Right::observe) {
    if (!publish.empty() || !subscribe.empty() || !observe.empty()) return;
    engine::fail(ErrorCode::denied, "client {} has no right on any stream", engine::quote(name));
  }
  check_record_name(record);
  if (may(right, record)) return;
  if (is_channel_record(record) && right != Right::observe) {
    engine::fail(
        ErrorCode::denied,
        "client {} may not use the channel {}: it needs the rights to publish its own end's name, and "
        "to subscribe to the other's",
        engine::quote(name), record);
  }
  const char* action = right == Right::publish     ? "publish"
                       : right == Right::subscribe ? "subscribe to"
                                                   : "observe";
  engine::fail(ErrorCode::denied, "client {} may not {} {}; its rights are in the daemon's configuration",
               engine::quote(name), action, record);
}

bool Access::allows(const std::string& client, Right right, const std::string& record) const {
  const auto found = std::ranges::find(clients, client, &Principal::name);
  return found != clients.end() ? found->may(right, record) : open_to_all();
}

const Principal& Access::identify(std::string_view token, const std::vector<std::string>& certified) const {
  static const Principal anyone{.publish = {"*"}, .subscribe = {"*"}};
  if (open_to_all() && (!checks_certificates || !certified.empty())) return anyone;
  for (const Principal& client : clients) {
    if (!client.token.empty() && same_secret(client.token, token)) return client;
  }
  if (!token.empty() && !open_to_all())
    engine::fail(ErrorCode::denied, "the daemon does not know this token");
  for (const Principal& client : clients) {
    if (client.token.empty() && std::ranges::count(certified, client.name) > 0) return client;
  }
  if (!certified.empty()) {
    engine::fail(ErrorCode::denied, "the daemon has no client with the certificate's name, {}",
                 engine::quote(certified.front()));
  }
  engine::fail(ErrorCode::denied,
               "the daemon needs credentials: set FRAMECAST_TOKEN_FILE, or FRAMECAST_TLS_CERTIFICATE and "
               "FRAMECAST_TLS_KEY");
}

}  // namespace framecast::control
