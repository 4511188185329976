#include "cli/parser.hpp"

namespace framecast::cli {

void add_control(CLI::App& app, ClientOptions& client) {
  app.add_option("--control", client.control, "The daemon, or several (default: $FRAMECAST_CONTROL, or none)")
      ->type_name("HOST:PORT,...");
  const auto add_file = [&](const char* name, std::string& target, const char* help) {
    app.add_option(name, target, help)->type_name("FILE")->group("Credentials");
  };
  add_file("--tls-ca", client.tls_ca,
           "What vouches for the daemon's certificate (default: $FRAMECAST_TLS_CA)");
  add_file("--tls-certificate", client.tls_certificate,
           "This client's (default: $FRAMECAST_TLS_CERTIFICATE)");
  add_file("--tls-key", client.tls_key, "Its private key (default: $FRAMECAST_TLS_KEY)");
  add_file("--token-file", client.token_file, "This client's token (default: $FRAMECAST_TOKEN_FILE)");
}

void add_routing(CLI::App& app, ClientOptions& client) {
  app.add_option("--interface", client.interface,
                 "The network interface, or several to choose the nearest of (default: follow the route)")
      ->type_name("NAME,...");
  app.add_option("--ports", client.ports, "The TCP and UDP ports for peers' traffic (default: any)")
      ->type_name("FIRST-LAST");
  app.add_option("--advertise", client.advertise,
                 "The address that peers call, if NAT forwards those ports from it")
      ->type_name("HOST");
  add_bytes(app, "--gpu-direct-send-limit", client.gpu_direct_send_limit,
            "Stage larger frames that are sent (default: by the topology)");
  add_bytes(app, "--gpu-direct-receive-limit", client.gpu_direct_receive_limit,
            "The same for those received");
}

CLI::App* add_view(CLI::App& parent, ViewArguments& arguments) {
  CLI::App& app = *parent.add_subcommand("view", "Serve a web page that shows streams, live");
  app.add_option("STREAM", arguments.streams, "Show only these, by name or by pattern (default: all)");
  app.add_option("--listen", arguments.listen, "Where to serve it (default: 127.0.0.1:7462)")
      ->type_name("HOST:PORT");
  const auto add_file = [&](const char* name, std::string& target, const char* help) {
    return app.add_option(name, target, help)->type_name("FILE")->group("The page's own, beyond loopback");
  };
  CLI::Option* certificate =
      add_file("--page-certificate", arguments.certificate, "Serve it by TLS, with this PEM file");
  certificate->needs(add_file("--page-key", arguments.key, "Its private key")->needs(certificate));
  add_file("--page-token-file", arguments.token_file, "What a browser must give to see anything");
  add_routing(app, arguments.client);
  add_control(app, arguments.client);
  return &app;
}

void add_demo(CLI::App& parent, DemoArguments& arguments) {
  CLI::App& app =
      *parent.add_subcommand("demo", "Broadcast to three processes, in a private network on this host");
  app.add_option("FILE", arguments.file, "A file that pub reads (default: a synthetic camera)");
  add_count(app, "--frame-bytes", arguments.frame_bytes, "The size of a raw record");
  add_memory(app, arguments.memory, "Where frames live (default: a GPU if there is one)");
  add_rate(app, arguments.rate_hz, "Frames a second (default: 60)");
  add_transport(app, "--transport", arguments.transport,
                "How frames travel (default: auto, which here is local)");
}

CLI::App* add_top(CLI::App& parent, TopArguments& arguments) {
  CLI::App& app = *parent.add_subcommand("top", "Watch each stream's rates, and who holds it back");
  add_control(app, arguments.client);
  add_seconds(app, "--interval", arguments.interval, "Between views (default: 2)");
  add_count(app, "--count", arguments.count, "Stop after this many views");
  return &app;
}

CLI::App* add_doctor(CLI::App& parent, DoctorArguments& arguments) {
  CLI::App& app =
      *parent.add_subcommand("doctor", "Check this host's set-up, and the path from another host");
  CLI::Option* serve = app.add_flag("--serve", arguments.serve, "Send test frames to each doctor that asks");
  app.add_option("--name", arguments.name, "What to serve as (default: the host's name)")->needs(serve);
  add_seconds(app, "--timeout", arguments.timeout, "Stop serving after this long (default: 600)");
  app.add_option("--peer", arguments.peer, "Fetch test frames from the doctor that serves under this name")
      ->type_name("NAME")
      ->excludes(serve);
  add_seconds(app, "--duration", arguments.duration, "Fetch for this long on each transport (default: 1)");
  add_memory(app, arguments.memory, "Where test frames live (default: a GPU if there is one)");
  add_routing(app, arguments.client);
  add_control(app, arguments.client);
  app.add_flag("--json", arguments.json, "Print one line of JSON");
  return &app;
}

CLI::App* add_qualify(CLI::App& parent, QualifyArguments& arguments) {
  CLI::App& app = *parent.add_subcommand(
      "qualify", "Check the cards, GPUs and fabric between this host and another, and write a report");
  app.add_option("HOST", arguments.peer, "The other host, as ssh knows it. It needs Framecast too")
      ->required();
  app.add_option("--out", arguments.out, "The report (default: framecast-report.txt)")->type_name("FILE");
  app.add_flag("--force", arguments.force, "Replace the report if it exists");
  add_seconds(app, "--duration", arguments.duration, "Run each trial for this long (default: 2)");
  app.add_option("--interface", arguments.interface, "This host's interface for frames (default: as for pub)")
      ->type_name("NAME,...");
  app.add_option("--peer-interface", arguments.peer_interface, "The other host's")->type_name("NAME,...");
  app.add_option("--peer-programs", arguments.peer_programs,
                 "Where the other host has framecast (default: the same folder as here, or its PATH)")
      ->type_name("FOLDER");
  app.add_option("--ssh", arguments.ssh, "What to log in with, such as 'ssh -p 2222' (default: ssh)")
      ->type_name("COMMAND");
  app.add_option("--control", arguments.control,
                 "The daemon (default: $FRAMECAST_CONTROL, or one that runs here meanwhile)")
      ->type_name("HOST:PORT,...");
  return &app;
}

CLI::App* add_bench(CLI::App& parent, BenchArguments& arguments) {
  CLI::App& app = *parent.add_subcommand("bench", "Measure latency and bandwidth, on this host or to others");
  app.add_option("TEST", arguments.tests, "Which to run (default: all)")
      ->check(CLI::IsMember(arguments.tests));
  add_counts(app, "--sizes", arguments.sizes, "Frame sizes in bytes (default: from 8 B to 8 MiB)");
  add_counts(app, "--subscribers", arguments.subscribers,
             "How many to send to (default: 1, 2, 4 and so on, up to all the peers)");
  add_names(app, "--peer", arguments.peers,
            "Send to the benchmark that serves under this name (default: to processes on this host)");
  CLI::Option* serve =
      app.add_flag("--serve", arguments.serve, "Be a subscriber for each benchmark that asks")
          ->excludes("TEST", "--peer", "--sizes", "--subscribers");
  app.add_option("--name", arguments.name, "What to serve as (default: the host's name)")->needs(serve);
  add_seconds(app, "--timeout", arguments.timeout, "Stop serving after this long (default: 600)");
  add_seconds(app, "--duration", arguments.duration, "Measure each row for this long (default: 0.5)");
  add_memory(app, arguments.memory, "Where frames live in this process and its own (default: host)");
  add_transport(app, "--transport", arguments.transport, "How frames travel (default: auto)");
  add_count(app, "--slots", arguments.slots, "Frames in the window (default: about 64 MiB of them)");
  add_count(app, "--threads", arguments.threads,
            "Stripes on the network (default: by the size and the cores)");
  add_count(app, "--batch", arguments.batch, "Frames a call, when they go back to back (default: 1)");
  app.add_flag("--busy-poll", arguments.busy_poll, "Spin rather than sleep, at the cost of cores");
  add_routing(app, arguments.client);
  add_control(app, arguments.client);
  app.add_flag("--json", arguments.json, "Print one line of JSON");
  return &app;
}

}  // namespace framecast::cli
