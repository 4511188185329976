#include "cli/parser.hpp"

namespace framecast::cli {
namespace {

template <class Names>
void add_stream(CLI::App& app, Names& names, const std::string& or_else = "") {
  app.add_option("STREAM", names, "A stream's name, such as camera/front" + or_else)->required();
}

void add_stream_options(CLI::App& app, StreamArguments& arguments) {
  add_memory(app, arguments.memory, "Where frames live (default: host)");
  add_transport(app, "--transport", arguments.transport, "How frames travel (default: auto)");
  add_routing(app, arguments.client);
  add_control(app, arguments.client);
  add_count(app, "--slots", arguments.slots, "Frames in the window (default: about 64 MiB of them)");
  add_count(app, "--threads", arguments.threads,
            "Threads that carry the frames over the network (default: by their size and the cores)");
  app.add_option("--name", arguments.name, "What ls calls this process");
  app.add_flag("--require-gpu-direct", arguments.require_gpu_direct,
               "Fail rather than stage through the host");
  app.add_flag("--busy-poll", arguments.busy_poll, "Spin rather than sleep, at the cost of a core");
  app.add_flag("--json", arguments.json, "End with the counters, as one line of JSON");
}

void add_output_options(CLI::App& app, OutputArguments& arguments) {
  add_count(app, "--wait-for", arguments.wait_for,
            "Wait for this many subscribers first (default: 1; for a live source or a relay, 0)");
  add_names(app, "--require", arguments.required,
            "Keep each frame until the subscriber of this name has released it");
  add_count(app, "--history", arguments.history, "Keep this many frames for subscribers that join late");
  add_limit(app, "--stall-limit", arguments.stall_limit,
            "Drop a subscriber that stalls this long (default: 10; but a file waits for a lossless one)");
  add_parsed(app, "--repair-budget", arguments.repair_budget, "a share above zero",
             "Packets that a subscriber may be sent again, for each sent once (default: 0.5)", parse_positive)
      ->type_name("SHARE");
  add_count(app, "--mtu", arguments.mtu, "Keep packets within this MTU (default: the interface's)");
  add_count(app, "--partitions", arguments.partitions,
            "Send each frame as this many equal parts, which can be joined singly");
}

void add_input_options(CLI::App& app, InputArguments& arguments, bool can_work = false) {
  add_stream_options(app, arguments);
  std::vector deliveries{Delivery::lossless, Delivery::best_effort, Delivery::latest};
  if (can_work) deliveries.push_back(Delivery::worker);
  add_choice(app, "--delivery", arguments.delivery, deliveries, "Which frames to get (default: lossless)");
  add_seconds(
      app, "--deadline", arguments.deadline,
      "How long best-effort waits for a frame (default: 0.2), or sub --gather for a source (default: 1)");
  add_count(app, "--publishers", arguments.publishers, "Do not end until this many have come and gone");
  add_limit(app, "--silence-limit", arguments.silence_limit,
            "Give up a publisher that is stopped or cut off for this long (default: 60)");
  add_limit(app, "--restart-limit", arguments.restart_limit,
            "Wait this long for a crashed publisher to start again (default: 10)");
  add_seconds(app, "--timeout", arguments.timeout, "Fail after this long with no publisher, or no frame");
  app.add_flag("--no-forward", arguments.no_forward, "By tcp, pass no frames on to other subscribers");
}

void add_send_options(CLI::App& app, SendArguments& arguments) {
  add_count(app, "--loop", arguments.passes, "Send the file this many times; 0 means until interrupted");
  add_stream_options(app, arguments);
  add_output_options(app, arguments);
  app.add_flag("--live", arguments.live, "Let only required subscribers hold it back (default: for udp://)");
  add_names(app, "--wait-for-name", arguments.awaited, "Wait for the subscriber of this name first");
  add_seconds(app, "--timeout", arguments.timeout, "Fail if they have not joined by then");
}

void add_assembly_options(CLI::App& app, PubArguments& arguments) {
  CLI::Option* layout = app.add_option("--assemble", arguments.assembly.layout,
                                       "Put packets together into frames, by this layout")
                            ->type_name("jungfrau|spead|vdif|FILE.toml");
  const auto keeps = [](Text text) {
    return text == "keep" || text == "drop" ? std::optional(text == "keep") : std::nullopt;
  };
  add_parsed(app, "--incomplete", arguments.keep_incomplete, "drop or keep",
             "Declare a frame that lacks packets dropped (default), or send it with zeros and a mask", keeps)
      ->type_name("drop|keep")
      ->needs(layout);
  add_count(app, "--reorder", arguments.assembly.reorder,
            "Frames that may wait for packets at once (default: about 128 MiB of them)")
      ->needs(layout);
  add_seconds(app, "--deadline", arguments.assembly.deadline,
              "How long a frame waits for its next packet (default: 0.5)")
      ->needs(layout);
  add_count(app, "--frames-per-second", arguments.assembly.frames_per_second,
            "Of each VDIF thread, where its headers do not say")
      ->needs(layout);
}

void add_reading_options(CLI::App& app, files::SourceOptions& reading) {
  add_count(app, "--frame-bytes", reading.frame_bytes,
            "The size of a raw record, or of the largest datagram, SPEAD heap or VDIF payload");
  add_counts(app, "--shape", reading.shape,
             "A raw record's shape, such as 1080,1920,3 for height, width and colours");
  app.add_option_function<std::string>(
         "--dtype",
         [&reading](Text name) {
           try {
             reading.dtype = files::dtype_spelled(name);
           } catch (const Error& error) {
             throw CLI::ValidationError("--dtype", error.what());
           }
         },
         "Its elements' type, such as uint16 or f32 (default: uint8)")
      ->type_name("NAME");
  app.add_option("--format", reading.format,
                 "What else a reader must know of it, such as bgr, nv12 or bayer_rggb")
      ->type_name("NAME");
  add_parsed(app, "--port", reading.ports, "a port, up to 65535, or a range of up to 64",
             "Take a capture's datagrams to this UDP port or, with --assemble, these",
             files::PortRange::parse)
      ->type_name("N|FIRST-LAST");
  app.add_option("--dataset", reading.dataset,
                 "What to read, where an HDF5 file or an archive has several arrays")
      ->type_name("PATH");
}

}  // namespace

CLI::App* add_pub(CLI::App& parent, PubArguments& arguments) {
  CLI::App& app = *parent.add_subcommand("pub", "Publish the frames of a file, a pipe or a UDP sensor");
  add_stream(app, arguments.stream);
  app.add_option("FILE", arguments.file,
                 "A .npy, .npz, HDF5 or TIFF file, a folder of TIFF files, a pcap capture or raw records, "
                 "compressed or not; - for standard "
                 "input; or udp://HOST:PORT to listen on")
      ->required();
  add_reading_options(app, arguments.reading);
  add_assembly_options(app, arguments);
  app.get_option("--assemble")->excludes("--shape", "--dtype", "--format");
  app.add_option("--sensor-interface", arguments.reading.interface,
                 "Where to join a sensor's multicast group")
      ->type_name("NAME");
  add_rate(app, arguments.rate_hz, "Frames a second (default: as fast as subscribers take them)");
  add_speed(app, arguments.speed, "Times a capture's own pace");
  app.get_option("--speed")->excludes("--rate");
  add_count(app, "--count", arguments.count, "Stop after this many frames");
  add_count(app, "--source", arguments.reading.source,
            "A number that tells this source from the stream's others");
  add_send_options(app, arguments);
  return &app;
}

CLI::App* add_sub(CLI::App& parent, SubArguments& arguments) {
  CLI::App& app = *parent.add_subcommand("sub", "Receive a stream's frames");
  add_stream(app, arguments.stream);
  add_input_options(app, arguments, true);
  app.add_option("--out", arguments.out,
                 "Write x.npy, x.h5 or x.tif as an array, x.mcap as a recording, and x.raw or - as bytes")
      ->type_name("FILE");
  app.add_flag("--force", arguments.force, "Replace the file if it exists");
  add_count(app, "--count", arguments.count, "Stop after this many frames");
  app.add_option("--group", arguments.group, "Be a worker: each frame goes to one subscriber of this group")
      ->type_name("NAME");
  add_count(app, "--attempts", arguments.attempts,
            "Give a frame up after this many workers fail (default: 3)");
  CLI::Option* gather =
      add_parsed(app, "--gather", arguments.gathered, "a list of up to 1024 source ids, such as 0-7,12",
                 "Put these sources' frames side by side, aligned by index", parse_sources)
          ->type_name("ID,ID,...");
  add_count(app, "--step", arguments.step,
            "From one gathered index to the next (default: as the first frames show)")
      ->needs(gather);
  add_parsed(app, "--bytes", arguments.bytes, "a range such as 512:1024",
             "Keep this range of each frame, as bytes", parse_range)
      ->type_name("FIRST:END");
  add_parsed(app, "--rows", arguments.rows, "a range such as 512:1024", "Keep these rows of each frame",
             parse_range)
      ->type_name("FIRST:END")
      ->excludes("--bytes");
  app.add_option("--part", arguments.part, "Keep this named part of each frame")
      ->type_name("NAME")
      ->excludes("--gather", "--bytes", "--rows");
  add_parsed(app, "--sources", arguments.sources, "a list of up to 1024 source ids, such as 0-7,12",
             "Keep only these sources' frames", parse_sources)
      ->type_name("ID,ID,...")
      ->excludes(gather);
  CLI::Option* ordered = app.add_flag("--ordered", arguments.ordered,
                                      "Put workers' results in the order of their indices, each once")
                             ->excludes(gather);
  add_seconds(app, "--patience", arguments.patience,
              "How long later results wait for a missing one (default: 20)")
      ->needs(ordered);
  return &app;
}

CLI::App* add_synchronize(CLI::App& parent, SynchronizeArguments& arguments) {
  CLI::App& app =
      *parent.add_subcommand("synchronize", "Keep the frames of several streams that were captured together");
  add_stream(app, arguments.streams);
  add_seconds(app, "--within", arguments.within, "The most by which their capture times differ")->required();
  app.add_option("--out", arguments.outs, "Once for each stream: its file, as for sub")
      ->type_name("FILE")
      ->allow_extra_args(false);
  app.add_flag("--force", arguments.force, "Replace files that exist");
  add_count(app, "--count", arguments.count, "Stop after this many matches");
  add_seconds(app, "--patience", arguments.matching_patience,
              "How long a silent stream may hold up the others (default: 1)");
  add_input_options(app, arguments);
  return &app;
}

CLI::App* add_record(CLI::App& parent, RecordArguments& arguments) {
  CLI::App& app = *parent.add_subcommand("record", "Save streams in an MCAP file");
  add_stream(app, arguments.streams, ", or a pattern, such as 'camera/*'");
  app.add_option("--out", arguments.out, "The recording, or - for standard output")
      ->type_name("FILE.mcap")
      ->required();
  app.add_flag("--force", arguments.force, "Replace the file if it exists");
  add_count(app, "--count", arguments.count, "Stop each stream after this many frames");
  add_seconds(app, "--duration", arguments.duration,
              "Stop this long after the first frame, or after the trigger");
  using Compression = files::mcap::Compression;
  add_choice(app, "--compress", arguments.files.compression,
             {Compression::none, Compression::zstd, Compression::lz4}, "How to compress it (default: none)");
  add_size(app, "--split-size", arguments.files.part_bytes,
           "Go on in a new file after this size, such as 2G");
  add_seconds(app, "--split-duration", arguments.files.part_duration, "Go on in a new file after this long");
  CLI::Option* last = add_seconds(app, "--last", arguments.last,
                                  "Keep only so much, in memory, until SIGUSR1, a trigger or the end")
                          ->excludes("--count");
  app.add_option("--trigger", arguments.trigger, "Start writing at this stream's next frame")
      ->type_name("STREAM")
      ->needs(last);
  add_size(app, "--buffer-size", arguments.buffer_bytes, "The most memory for that (default: 4G)")
      ->needs(last);
  add_input_options(app, arguments);
  return &app;
}

CLI::App* add_replay(CLI::App& parent, ReplayArguments& arguments) {
  CLI::App& app = *parent.add_subcommand("replay", "Publish the streams of an MCAP file");
  app.add_option("FILE", arguments.file,
                 "A recording, compressed or not; a ROS 2 bag's folder; or - for standard input")
      ->required();
  add_speed(app, arguments.speed, "Times the recorded pace, or as fast as subscribers take it (default: 1)");
  add_names(app, "--stream", arguments.streams, "Replay this stream (default: all)");
  add_limit(app, "--from", arguments.from, "Start this long after the recording's first frame");
  add_limit(app, "--to", arguments.to, "Stop this long after it");
  app.add_option("--prefix", arguments.prefix, "Put this before each stream's name, such as replay/");
  add_send_options(app, arguments);
  return &app;
}

CLI::App* add_info(CLI::App& parent, InfoArguments& arguments) {
  CLI::App& app = *parent.add_subcommand("info", "Say what a recording, or a file that pub reads, holds");
  app.add_option("FILE", arguments.file, "As for replay or pub")->required();
  add_reading_options(app, arguments.reading);
  app.add_flag("--check", arguments.check, "Read every frame, and verify the checksums");
  app.add_flag("--json", arguments.json, "Print one line of JSON");
  return &app;
}

CLI::App* add_relay(CLI::App& parent, RelayArguments& arguments) {
  CLI::App& app = *parent.add_subcommand("relay", "Receive a stream once, and publish it again with no copy");
  add_stream(app, arguments.stream);
  add_input_options(app, arguments);
  app.add_option("TO", arguments.to, "The new stream's name (default, with --to-control: the same)");
  app.add_option("--to-control", arguments.to_control, "Its daemon, or 'embedded' (default: the same)")
      ->type_name("HOST:PORT");
  app.add_option("--to-interface", arguments.to_interface,
                 "Its network interface (default: $FRAMECAST_INTERFACE, or follow the route)")
      ->type_name("NAME");
  add_transport(app, "--to-transport", arguments.to_transport, "How its frames travel (default: auto)");
  add_output_options(app, arguments);
  return &app;
}

}  // namespace framecast::cli
