#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "control/client.hpp"
#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::cli {

/// Parses the arguments and runs `work`. Any failure becomes one line on standard error, and the exit
/// status 2 for wrong usage or 1 for anything else.
inline int run(CLI::App& app, int argc, char** argv, const std::function<int()>& work) {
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
    fmt::print(stderr, "{}: {} (see --help)\n", app.get_name(), engine::printable(error.what()));
    return 2;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", app.get_name(), error.what());
    return 1;
  }
}

}  // namespace framecast::cli
