// The `framecast` command.
#include "cli/listing.hpp"
#include "cli/parser.hpp"
#include "cli/run.hpp"

namespace framecast::cli {
namespace {

int run_command(int argc, char** argv) {
  CLI::App app("Broadcasts sensor frames from one GPU to many.", "framecast");
  app.require_subcommand(0, 1);
  PubArguments pub_arguments;
  SubArguments sub_arguments;
  SynchronizeArguments synchronize_arguments;
  RecordArguments record_arguments;
  ReplayArguments replay_arguments;
  InfoArguments info_arguments;
  ViewArguments view_arguments;
  RelayArguments relay_arguments;
  DemoArguments demo_arguments;
  TopArguments top_arguments;
  DoctorArguments doctor_arguments;
  QualifyArguments qualify_arguments;
  BenchArguments bench_arguments;
  ClientOptions ls_client;
  bool ls_json = false;
  const CLI::App* pub_command = add_pub(app, pub_arguments);
  const CLI::App* sub_command = add_sub(app, sub_arguments);
  const CLI::App* synchronize_command = add_synchronize(app, synchronize_arguments);
  const CLI::App* record_command = add_record(app, record_arguments);
  const CLI::App* replay_command = add_replay(app, replay_arguments);
  const CLI::App* info_command = add_info(app, info_arguments);
  const CLI::App* view_command = add_view(app, view_arguments);
  const CLI::App* relay_command = add_relay(app, relay_arguments);
  CLI::App* ls_command = app.add_subcommand("ls", "List streams, publishers and subscribers");
  add_control(*ls_command, ls_client);
  ls_command->add_flag("--json", ls_json, "Print one line of JSON");
  const CLI::App* top_command = add_top(app, top_arguments);
  const CLI::App* doctor_command = add_doctor(app, doctor_arguments);
  const CLI::App* qualify_command = add_qualify(app, qualify_arguments);
  const CLI::App* bench_command = add_bench(app, bench_arguments);
  add_demo(app, demo_arguments);
  CLI::App* mps_command =
      app.add_subcommand("mps", "Run a command under a private MPS server, for fast GPU hops");
  mps_command->footer("The rest is the command, as in: framecast mps ./run.sh");
  // What follows `mps` is another program's, and is not parsed.
  std::vector<std::string> wrapped;
  if (argc > 2 && argv[1] == mps_command->get_name() && (argv[2][0] != '-' || argv[2] == std::string("--"))) {
    wrapped.assign(argv + (argv[2][0] == '-' ? 3 : 2), argv + argc);
    argc = 2;
  }

  return run(app, argc, argv, [&] {
    if (app.get_subcommands().empty())
      throw CLI::RequiredError(
          "A command (pub, sub, synchronize, record, replay, info, view, relay, ls, top, doctor, qualify, "
          "bench, mps "
          "or demo)");
    if (pub_command->parsed()) return pub(pub_arguments);
    if (sub_command->parsed()) return sub(sub_arguments);
    if (synchronize_command->parsed()) return synchronize(synchronize_arguments);
    if (record_command->parsed()) return record(record_arguments);
    if (replay_command->parsed()) return replay(replay_arguments);
    if (info_command->parsed()) return info(info_arguments);
    if (view_command->parsed()) return serve_view(view_arguments);
    if (relay_command->parsed()) return relay(relay_arguments);
    if (top_command->parsed()) return top(top_arguments);
    if (doctor_command->parsed()) return doctor(doctor_arguments);
    if (qualify_command->parsed()) return qualify_hosts(qualify_arguments);
    if (bench_command->parsed()) return benchmark(bench_arguments);
    if (mps_command->parsed()) return mps(wrapped);
    if (!ls_command->parsed()) return demo(demo_arguments);
    report_streams(Client::connect(ls_client).streams(), ls_json);
    return 0;
  });
}

}  // namespace
}  // namespace framecast::cli

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only a mistake in the options throws.
  return framecast::cli::run_command(argc, argv);
}
