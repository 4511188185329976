#pragma once

// Each command's arguments. A function here adds one command to the parser, which then fills `arguments` in.

#include "cli/commands.hpp"
#include "cli/options.hpp"

namespace framecast::cli {

/// The options for the daemon and the credentials.
void add_control(CLI::App& app, ClientOptions& client);
/// Those for interfaces, ports and GPUDirect.
void add_routing(CLI::App& app, ClientOptions& client);

// The commands that carry frames.

CLI::App* add_pub(CLI::App& parent, PubArguments& arguments);
CLI::App* add_sub(CLI::App& parent, SubArguments& arguments);
CLI::App* add_synchronize(CLI::App& parent, SynchronizeArguments& arguments);
CLI::App* add_record(CLI::App& parent, RecordArguments& arguments);
CLI::App* add_replay(CLI::App& parent, ReplayArguments& arguments);
CLI::App* add_info(CLI::App& parent, InfoArguments& arguments);
CLI::App* add_relay(CLI::App& parent, RelayArguments& arguments);

// The tools.

CLI::App* add_view(CLI::App& parent, ViewArguments& arguments);
void add_demo(CLI::App& parent, DemoArguments& arguments);
CLI::App* add_top(CLI::App& parent, TopArguments& arguments);
CLI::App* add_doctor(CLI::App& parent, DoctorArguments& arguments);
CLI::App* add_qualify(CLI::App& parent, QualifyArguments& arguments);
CLI::App* add_bench(CLI::App& parent, BenchArguments& arguments);

}  // namespace framecast::cli
