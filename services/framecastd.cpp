// The daemon: a registry of streams, served over gRPC.
#include <systemd/sd-daemon.h>

#include <csignal>

#include "cli/run.hpp"
#include "daemon/metrics.hpp"
#include "daemon/reloader.hpp"
#include "engine/host.hpp"
#include "engine/log.hpp"

namespace framecast::daemon {
namespace {

std::shared_ptr<control::Store> open_store(const Settings& settings) {
  if (settings.etcd.endpoints.empty())
    return std::make_shared<control::Store>(settings.network, engine::log_info);
  return control::open_etcd_store(settings.etcd, settings.network, engine::log_info);
}

// Call it before any thread starts, so that all inherit the mask.
sigset_t block_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  return signals;
}

int serve(Settings settings, const std::function<Settings()>& read, const sigset_t& signals) {
  engine::allow_many_descriptors();  // Each client is a connection.
  const std::shared_ptr<control::Store> store = open_store(settings);
  std::optional<Metrics> metrics;
  if (settings.metrics) {
    metrics.emplace(*settings.metrics, store);
    settings.server.on_call = std::bind_front(&Metrics::count_call, &*metrics);
  }
  control::enable_introspection();
  if (metrics) metrics->show(settings, false);
  control::Server server(settings.server, store);
  fmt::print("framecastd: listening on {}\n", server.address().text());
  if (metrics) fmt::print("framecastd: metrics on http://{}/metrics\n", metrics->address().text());
  std::ignore = std::fflush(stdout);
  sd_notify(0, "READY=1");

  Reloader reloader(std::move(settings), read, server);
  constexpr timespec kSecond{1, 0};
  for (int signal = 0; (signal = sigtimedwait(&signals, nullptr, &kSecond)) < 0 || signal == SIGHUP;) {
    const bool failed_before = reloader.failing();
    const bool changed = reloader.poll(signal == SIGHUP);
    if (metrics && (changed || reloader.failing() != failed_before))
      metrics->show(reloader.settings(), reloader.failing());
    if (changed)
      engine::log_info(fmt::format("reloaded the rights and certificates, as {}",
                                   signal == SIGHUP ? "SIGHUP came" : "their files changed"));
  }
  sd_notify(0, "STOPPING=1");
  engine::log_info("stopping; frames keep flowing");
  return 0;
}

int run_daemon(int argc, char** argv) {
  CLI::App app("Introduces Framecast's publishers and subscribers to each other.", "framecastd");
  app.footer(
      "Each setting is also a variable, such as FRAMECASTD_TLS_KEY, and a key of the file, such as key in "
      "[tls].\n"
      "A flag overrides a variable, and that the file. Clients and their rights are in the file alone.");
  std::string config = engine::environment("FRAMECASTD_CONFIG", "");
  bool check = false;
  app.add_option("--config", config, "A TOML file")->type_name("FILE");
  app.add_flag("--check", check, "Only check the settings");
  for (const Setting& setting : all_settings()) {
    const std::string help = setting.help;
    if (setting.kind == Setting::Kind::flag) {
      app.add_flag(setting.flag(), help);
    } else {
      app.add_option(setting.flag(), CLI::callback_t(), help)->type_name(setting.form);
    }
  }
  const auto gather = [&] {
    Settings settings;
    if (!config.empty()) read_config_file(config, settings);
    read_variables(settings);
    for (const Setting& setting : all_settings()) {
      const CLI::results_t& given = app.get_option(setting.flag())->results();
      if (!given.empty()) setting.apply(settings, given.back(), setting.flag());
    }
    return settings;
  };
  const auto read_again = [&] {
    Settings settings = gather();
    settings.check();
    return settings;
  };
  return cli::run(app, argc, argv, [&] {
    Settings settings = gather();
    engine::set_log_level(settings.log_level);
    const sigset_t signals = block_signals();
    settings.check();
    if (!check) return serve(std::move(settings), read_again, signals);
    fmt::print("framecastd: the settings are sound\n");
    return 0;
  });
}

}  // namespace
}  // namespace framecast::daemon

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only a mistake in the options throws.
  return framecast::daemon::run_daemon(argc, argv);
}
