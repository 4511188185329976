// Runs the checks, and prints their findings.
#include "doctor/checks.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "files/json.hpp"
#include "pipeline/client_settings.hpp"

namespace framecast {
namespace doctor {
namespace {

constexpr std::array kStatusNames{"ok", "note", "warning", "failure"};

/// For people, each finding as it comes. As JSON, all at the end.
class Printer {
 public:
  explicit Printer(bool json) : json_(json) {}

  void add(const Finding& finding) {
    const char* status = kStatusNames.at(static_cast<std::size_t>(finding.status));
    failures_ += finding.status == Status::failure ? 1 : 0;
    warnings_ += finding.status == Status::warning ? 1 : 0;
    findings_.push_back({{"check", finding.check},
                         {"status", status},
                         {"finding", finding.text},
                         {"fix", finding.fix.empty() ? files::Json() : files::Json(finding.fix)},
                         {"facts", finding.facts}});
    // A log that is kept shows how far it came, if a card or a driver ends it.
    if (json_) return engine::log_info(fmt::format("{} {}: {}", status, finding.check, finding.text));
    fmt::print("{:<8}{:<15}{}\n", status, finding.check, finding.text);
    if (!finding.fix.empty()) fmt::print("{:<23}fix: {}\n", "", finding.fix);
    std::ignore = std::fflush(stdout);
  }

  /// Returns the exit status.
  [[nodiscard]] int conclude() const {
    fmt::print("{}\n", json_ ? files::to_text({{"ok", failures_ == 0}, {"findings", findings_}})
                             : fmt::format("failures: {}, warnings: {}", failures_, warnings_));
    std::ignore = std::fflush(stdout);
    return failures_ == 0 ? 0 : 1;
  }

 private:
  bool json_;
  files::Json findings_ = files::Json::array();
  int failures_ = 0;
  int warnings_ = 0;
};

// Returns whether a client could connect with these options.
bool check_host(const ClientOptions& options, const Report& report) {
  const Ports ports = engine::verbs::list_ports();
  const std::vector<engine::Gpu> gpus = check_gpus(!ports.empty(), report);
  check_ports(ports, report);
  check_limits(!ports.empty(), report);
  std::optional<pipeline::Routing> routing;
  try {
    routing = pipeline::routing_of(options);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    report({"interface", Status::failure, fmt::format("wrong interface: {}", error.what()),
            "name one of those in FRAMECAST_INTERFACE or --interface, or none"});
  }
  check_topology(gpus, ports, routing.value_or(pipeline::Routing()), report);
  const std::shared_ptr<control::Control> control = check_daemon(options, report);
  if (control) check_sealing(*control, report);
  if (control) check_trees(*control, report);
  if (control && routing) check_interface(*routing, *control, report);
  if (control && routing && !ports.empty()) check_cards(gpus, *routing, *control, report);
  return routing && (control || pipeline::daemons_of(options).empty());
}

}  // namespace
}  // namespace doctor

int cli::doctor(const DoctorArguments& arguments) {
  doctor::Printer printer(arguments.json);
  const doctor::Report report = [&](const doctor::Finding& finding) { printer.add(finding); };
  const bool connects = doctor::check_host(arguments.client, report);
  if (connects && !arguments.peer.empty()) doctor::check_peer(arguments, report);
  if (!connects || !arguments.serve) return printer.conclude();
  int status = 0;
  doctor::serve(arguments, report, [&] { status = printer.conclude(); });
  return status;
}

}  // namespace framecast
