// `framecast qualify`: runs the doctor and the benchmark between this host and another, and writes a report.
#include <fstream>
#include <sstream>

#include "cli/commands.hpp"
#include "cli/signals.hpp"
#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "engine/text.hpp"
#include "pipeline/client_settings.hpp"
#include "qualify/summary.hpp"

namespace framecast {
namespace qualify {
namespace {

constexpr Duration kLoginLimit = std::chrono::minutes(2);  // It may ask for a password.
constexpr Duration kDaemonLimit = std::chrono::hours(2);

// What a bug's reader needs to know of a host. Any of these may be missing.
constexpr const char* kInventory =
    "uname -a; ip -details address; ibv_devinfo -v; nvidia-smi; nvidia-smi topo -m; true";

Words words_of(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

// By default, all commands share one connection, so that it asks for a password once.
Words ssh_to(const cli::QualifyArguments& arguments, const Transcript& transcript) {
  if (arguments.peer.empty() || arguments.peer.starts_with('-'))
    engine::fail(ErrorCode::invalid_argument, "{} is not a host's name", engine::quote(arguments.peer));
  Words words = words_of(arguments.ssh);
  if (words.empty()) {
    words = {"ssh", "-oControlMaster=auto", "-oControlPersist=10",
             "-oControlPath=" + (transcript.folder() / "ssh").string()};
  }
  words.push_back(arguments.peer);
  return words;
}

// Gives this host's address, as the peer sees it.
std::string log_in(Transcript& transcript, const Host& peer) {
  const Output output = transcript.run(
      peer,
      {"sh", "-c",
       R"(command -v framecast >&2 || exit 99; echo "from $SSH_CONNECTION"; framecast --version)"},
      kLoginLimit);
  if (output.status == 99) {
    engine::fail(ErrorCode::unavailable,
                 "{} has no framecast in {} or on its PATH; install it there, or give --peer-programs",
                 engine::quote(peer.name), engine::quote(peer.programs));
  }
  if (output.status != 0)
    engine::fail(ErrorCode::unreachable, "cannot run framecast on {}: {}", engine::quote(peer.name),
                 engine::printable(output.cause()));
  const Words said = words_of(output.out.substr(std::min(output.out.rfind("from "), output.out.size())));
  if (said.empty() || said.back() != FRAMECAST_VERSION) {
    engine::fail(ErrorCode::conflict,
                 "this host has Framecast {}, and {} has {}; install one version on both", FRAMECAST_VERSION,
                 engine::quote(peer.name), engine::quote(said.empty() ? "" : said.back()));
  }
  return said.size() > 2 ? said[1] : "";
}

std::vector<Direction> examine_both(Transcript& transcript, const Host& here, const Host& peer,
                                    const std::string& control, Timeout duration) {
  std::vector<Direction> directions;
  for (const auto& [from, to] : {std::pair(&here, &peer), std::pair(&peer, &here)}) {
    if (cli::stop_signal() != 0) break;
    fmt::print(stderr, "Checking from {} to {}\n", engine::printable(from->name),
               engine::printable(to->name));
    transcript.run(*from, {"sh", "-c", kInventory}, kLoginLimit);
    directions.push_back(examine(transcript, *from, *to, control, duration));
  }
  return directions;
}

// With no daemon of the user's, one runs here meanwhile.
std::vector<Direction> examine_hosts(const cli::QualifyArguments& arguments, Transcript& transcript,
                                     const Host& here, const Host& peer, const std::string& address) {
  if (const std::string daemons = pipeline::daemons_of({.control = arguments.control}); !daemons.empty())
    return examine_both(transcript, here, peer, daemons, arguments.duration);
  if (address.empty())
    engine::fail(ErrorCode::invalid_argument,
                 "the other host has no SSH_CONNECTION to give this one's address; start framecastd, and "
                 "give --control");
  const std::string listen = address.find(':') == std::string::npos ? address + ":0" : "[" + address + "]:0";
  auto daemon = transcript.start(here, {"framecastd", "--listen", listen, "--insecure"}, kDaemonLimit);
  const std::optional<std::string> said = daemon.await_text("\n");
  if (!said) {
    engine::fail(ErrorCode::unavailable,
                 "cannot start a daemon at {}, from which the other host was called: {}; start one, and give "
                 "--control",
                 engine::quote(address), engine::printable(daemon.stop().cause()));
  }
  std::vector<Direction> directions =
      examine_both(transcript, here, peer, words_of(*said).back(), arguments.duration);
  daemon.stop();
  return directions;
}

int run(const cli::QualifyArguments& arguments) {
  if (!arguments.force && std::filesystem::exists(arguments.out))
    engine::fail(ErrorCode::invalid_argument, "{} exists; give --force to replace it",
                 engine::quote(arguments.out));
  cli::catch_signals();
  Transcript transcript;
  const std::string programs = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const Host here{"this host", {}, programs, arguments.interface};
  const Host peer{arguments.peer, ssh_to(arguments, transcript),
                  arguments.peer_programs.empty() ? programs : arguments.peer_programs,
                  arguments.peer_interface};
  const std::string address = log_in(transcript, peer);
  std::ofstream report(arguments.out);
  const auto check_report = [&] {
    if (!report.flush())
      engine::fail(ErrorCode::system, "cannot write {}: {}", engine::quote(arguments.out),
                   engine::error_text());
  };
  check_report();
  Summary summary;
  try {
    summary = summarise(examine_hosts(arguments, transcript, here, peer, address));
  } catch (const std::exception& error) {
    summary = {fmt::format("failure: {}\n", error.what()), true};
  }
  const std::string ending = cli::stop_signal() != 0 ? "It was interrupted."
                             : summary.failed        ? "Something fails."
                                                     : "Nothing that was checked fails.";
  report << fmt::format("Framecast {} on {}\n\n{}{}\n\nWhat was run:\n{}", FRAMECAST_VERSION,
                        engine::host_name(), summary.text, ending, transcript.text());
  check_report();
  fmt::print("{}{} The report is in {}\n", summary.text, ending, engine::printable(arguments.out));
  return cli::stop_signal() == 0 && summary.failed ? 1 : cli::exit_status();
}

}  // namespace
}  // namespace qualify

int cli::qualify_hosts(const QualifyArguments& arguments) {
  return qualify::run(arguments);
}

}  // namespace framecast
