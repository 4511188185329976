// The `framecast` command: its arguments.
#include <charconv>

#include "cli/commands.hpp"
#include "cli/report.hpp"
#include "cli/run.hpp"

namespace framecast::cli {
namespace {

using Text = const std::string&;

template <class Number>
bool parse_whole(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

/// An option whose value `parse` turns into `target`, or refuses as not being `expected`.
template <class Target, class Parse>
CLI::Option* add_parsed(CLI::App& app, Text name, Target& target, Text expected, Text help, Parse parse) {
  return app.add_option_function<std::string>(
      name,
      [=, &target](Text text) {
        const auto value = parse(text);
        if (!value) throw CLI::ValidationError(name, fmt::format("'{}' is not {}", text, expected));
        target = *value;  // NOLINT(bugprone-optional-value-conversion): only some targets are optional.
      },
      help);
}

// CLI11's own conversion would read 010 as eight, and -1 as the largest count.
template <class Target>
void add_count(CLI::App& app, Text name, Target& target, Text help) {
  add_parsed(app, name, target, "a whole number", help, [](Text text) {
    std::uint64_t count = 0;
    return parse_whole(text, count) ? std::optional(count) : std::nullopt;
  })->type_name("N");
}

std::optional<double> parse_positive(Text text) {
  double number = 0;
  return parse_whole(text, number) && number >= 1e-6 && number <= 1e9 ? std::optional(number) : std::nullopt;
}

void add_rate(CLI::App& app, double& target, Text help) {
  add_parsed(app, "--rate", target, "a rate above zero", help, parse_positive)->type_name("HZ");
}

void add_seconds(CLI::App& app, Text name, Timeout& target, Text help) {
  add_parsed(app, name, target, "a time above zero", help, [](Text text) -> std::optional<Timeout> {
    const std::optional<double> seconds = parse_positive(text);
    if (!seconds) return std::nullopt;
    return std::chrono::duration_cast<Timeout>(std::chrono::duration<double>(*seconds));
  })->type_name("SECONDS");
}

std::optional<Memory> parse_memory(Text text) {
  const std::size_t colon = text.find(':');
  const std::string kind = text.substr(0, colon);
  int device = 0;
  if (colon != std::string::npos && !parse_whole(text.substr(colon + 1), device)) return std::nullopt;
  if (kind == "cuda") return Memory::cuda(device);
  if (kind == "pinned") return Memory::pinned(device);
  return text == "host" ? std::optional(Memory::host()) : std::nullopt;
}

template <class Target>
void add_memory(CLI::App& app, Target& target, Text help) {
  add_parsed(app, "--memory", target, "host, pinned[:N] or cuda[:N]", help, parse_memory)
      ->type_name("host|pinned[:N]|cuda[:N]");
}

std::optional<Transport> parse_transport(Text text) {
  for (const Transport transport : {Transport::automatic, Transport::rdma, Transport::udp}) {
    if (text == to_string(transport)) return transport;
  }
  return std::nullopt;
}

void add_control(CLI::App& app, ClientOptions& client) {
  app.add_option("--control", client.control, "The daemon (default: $FRAMECAST_CONTROL, or 127.0.0.1:7461)")
      ->type_name("HOST:PORT");
}

void add_stream_options(CLI::App& app, StreamArguments& arguments) {
  app.add_option("STREAM", arguments.stream, "The stream's name, such as camera/front")->required();
  add_memory(app, arguments.memory, "Where frames live (default: host)");
  add_parsed(app, "--transport", arguments.transport, "a transport that this version has: auto, rdma or udp",
             "How frames travel (default: auto)", parse_transport)
      ->type_name("auto|rdma|udp");
  app.add_option("--interface", arguments.client.interface,
                 "The network interface (default: follow the route)")
      ->type_name("NAME");
  add_control(app, arguments.client);
  add_count(app, "--slots", arguments.slots, "Frames in the window (default: about 64 MiB of them)");
  app.add_option("--name", arguments.name, "What ls calls this process");
  app.add_flag("--require-gpu-direct", arguments.require_gpu_direct,
               "Fail rather than stage through the host");
  app.add_flag("--json", arguments.json, "End with the counters, as one line of JSON");
}

CLI::App* add_pub(CLI::App& parent, PubArguments& arguments) {
  CLI::App& app = *parent.add_subcommand("pub", "Publish the frames of a file or a pipe");
  add_stream_options(app, arguments);
  app.add_option("FILE", arguments.file, "A .npy array, raw records, or - for standard input")->required();
  add_count(app, "--frame-bytes", arguments.frame_bytes, "The size of a raw record");
  add_rate(app, arguments.rate_hz, "Frames a second (default: as fast as subscribers take them)");
  add_count(app, "--loop", arguments.passes, "Send the file this many times; 0 means until interrupted");
  add_count(app, "--wait-for", arguments.wait_for, "Wait for this many subscribers first");
  add_seconds(app, "--timeout", arguments.timeout, "Fail if they have not joined by then");
  add_seconds(app, "--stall-limit", arguments.stall_limit,
              "Drop a subscriber that stalls this long (default: 10)");
  add_count(app, "--mtu", arguments.mtu, "Keep packets within this MTU (default: the interface's)");
  return &app;
}

CLI::App* add_sub(CLI::App& parent, SubArguments& arguments) {
  CLI::App& app = *parent.add_subcommand("sub", "Receive a stream's frames");
  add_stream_options(app, arguments);
  app.add_option("--out", arguments.out, "Write x.npy as an array, any other name or - as raw bytes")
      ->type_name("FILE");
  add_count(app, "--count", arguments.count, "Stop after this many frames");
  add_seconds(app, "--timeout", arguments.timeout, "Fail after this long with no publisher, or no frame");
  add_parsed(app, "--delivery", arguments.delivery, "a delivery that this version has: lossless",
             "Which frames to get (default: lossless)",
             [](Text text) { return text == "lossless" ? std::optional(Delivery::lossless) : std::nullopt; })
      ->type_name("lossless");
  return &app;
}

void add_demo(CLI::App& parent, DemoArguments& arguments) {
  CLI::App& app =
      *parent.add_subcommand("demo", "Broadcast to three processes, in a private network on this host");
  app.add_option("FILE", arguments.file, "A .npy array or raw records (default: a synthetic camera)");
  add_count(app, "--frame-bytes", arguments.frame_bytes, "The size of a raw record");
  add_memory(app, arguments.memory, "Where frames live (default: a GPU if there is one)");
  add_rate(app, arguments.rate_hz, "Frames a second (default: 60)");
}

int run_command(int argc, char** argv) {
  CLI::App app("Broadcasts sensor frames from one GPU to many.", "framecast");
  app.require_subcommand(0, 1);
  PubArguments pub_arguments;
  SubArguments sub_arguments;
  DemoArguments demo_arguments;
  ClientOptions ls_client;
  bool ls_json = false;
  const CLI::App* pub_command = add_pub(app, pub_arguments);
  const CLI::App* sub_command = add_sub(app, sub_arguments);
  CLI::App* ls_command = app.add_subcommand("ls", "List streams, publishers and subscribers");
  add_control(*ls_command, ls_client);
  ls_command->add_flag("--json", ls_json, "Print one line of JSON");
  add_demo(app, demo_arguments);

  return run(app, argc, argv, [&] {
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command (pub, sub, ls or demo)");
    if (pub_command->parsed()) return pub(pub_arguments);
    if (sub_command->parsed()) return sub(sub_arguments);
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
