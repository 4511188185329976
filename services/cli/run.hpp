#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "cli/loss.hpp"
#include "control/client.hpp"
#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "engine/log.hpp"
#include "engine/notifier.hpp"
#include "engine/text.hpp"

namespace framecast::cli {

// Before any library's constructor, as gRPC's opens a descriptor.
[[gnu::section(".preinit_array"), gnu::used]] static constexpr auto kBeforeLibraries =
    &engine::fill_standard_streams;

/// Parses the arguments and runs `work`. Any failure becomes one line on standard error, and the exit
/// status 2 for wrong usage, 3 for a Loss, or 1 for anything else.
inline int run(CLI::App& app, int argc, char** argv, const std::function<int()>& work) {
  const auto complain = [&](const std::string& text, int status) {
    engine::flush_log();
    pollfd room{STDERR_FILENO, POLLOUT, 0};  // A pipe that nobody reads must not keep it from ending.
    engine::poll_until({&room, 1}, Clock::now() + std::chrono::seconds(5));
    if (room.revents != 0)
      std::ignore = std::fputs(fmt::format("{}: {}\n", app.get_name(), text).c_str(), stderr);
    return status;
  };
  try {
    app.set_version_flag("--version", FRAMECAST_VERSION);
    app.parse(argc, argv);
    control::adopt_grpc();
    const int status = work();
    engine::check(std::fflush(stdout), "write the report");
    return status;
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::Error& error) {
    // It repeats the user's arguments.
    return complain(engine::printable(error.what()) + " (see --help)", 2);
  } catch (const Loss& loss) {
    return complain(loss.what(), 3);
  } catch (const std::exception& error) {
    return complain(error.what(), 1);
  }
}

}  // namespace framecast::cli
