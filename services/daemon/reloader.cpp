#include "daemon/reloader.hpp"

#include "engine/fail.hpp"
#include "engine/log.hpp"

namespace framecast::daemon {
namespace {

bool needs_restart(const std::string& key) {
  return !key.starts_with("tls.") && key != "log_level";
}

}  // namespace

// A file that is being written, or a key whose certificate has yet to follow, is given a second.
bool Reloader::poll(bool asked) try {
  std::map<std::string, std::string> files = settings_.files;
  for (auto& [path, state] : files) state = state_of_file(path);
  const bool settled = std::exchange(seen_, files) == files;
  if (!asked && !(settled && (files != settings_.files || failing()))) return false;
  adopt(read_());
  trouble_.clear();
  return true;
} catch (const Error& error) {
  if (std::exchange(trouble_, error.what()) != trouble_ || asked)
    engine::log_warning(fmt::format("the settings stay as they were: {}", trouble_));
  return false;
}

// A file that has been cut short must not open the daemon to all.
void Reloader::adopt(Settings fresh) {
  control::Server::Options& old = settings_.server;
  if (old.tls.certificate.empty() != fresh.server.tls.certificate.empty())
    engine::fail(ErrorCode::invalid_argument, "to turn TLS on or off, restart the daemon");
  fresh.server.closed = old.closed || !old.clients.empty();
  if (!fresh.server.closed && fresh.server.clients.empty() && !old.tls.authority.empty() &&
      fresh.server.tls.authority.empty())
    engine::fail(ErrorCode::invalid_argument, "to do without tls.client_ca, restart the daemon");
  if (fresh.server.closed && fresh.server.clients.empty())
    engine::log_warning(
        "there is no [[client]] now, so nobody has any right; to let all in, restart the daemon");
  for (const Setting& setting : all_settings()) {
    if (needs_restart(setting.key) && settings_.texts[setting.key] != fresh.texts[setting.key])
      engine::log_warning(
          fmt::format("{} has changed, which takes effect when the daemon restarts", setting.key));
  }
  engine::set_log_level(fresh.log_level);
  fresh.server.on_call = old.on_call;
  server_.reload(fresh.server);
  old = std::move(fresh.server);
  settings_.etcd.tls = std::move(fresh.etcd.tls);
  settings_.files = std::move(fresh.files);
}

}  // namespace framecast::daemon
