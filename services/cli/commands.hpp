#pragma once

// The subcommands of `framecast`. Each returns its exit status, or throws Error.

#include "files/assembly/assembly.hpp"
#include "files/recording/recording_files.hpp"
#include "framecast/framecast.hpp"

namespace framecast::cli {

struct StreamArguments {
  ClientOptions client;
  std::string stream;
  std::string name;
  Memory memory;
  Transport transport = Transport::automatic;
  std::size_t slots = 0;
  bool require_gpu_direct = false;
  bool json = false;
  Timeout timeout = kForever;
  bool busy_poll = false;
  std::size_t threads = 0;
};

/// What `pub`, `replay` and `relay` share.
struct OutputArguments {
  std::optional<std::size_t> wait_for;
  std::size_t mtu = 0;
  std::size_t history = 0;
  std::vector<std::string> required;
  std::optional<Timeout> stall_limit;
  double repair_budget = PublisherOptions().repair_budget;
  std::size_t partitions = 0;

  [[nodiscard]] PublisherOptions output_options(const StreamArguments& stream) const {
    return {.memory = stream.memory,
            .slots = stream.slots,
            .transport = stream.transport,
            .name = stream.name,
            .stall_limit = stall_limit.value_or(PublisherOptions().stall_limit),
            .mtu = mtu,
            .require_gpu_direct = stream.require_gpu_direct,
            .history = history,
            .required = required,
            .busy_poll = stream.busy_poll,
            .repair_budget = repair_budget,
            .threads = stream.threads,
            .partitions = partitions};
  }
};

/// What `pub` and `replay` share.
struct SendArguments : StreamArguments, OutputArguments {
  std::string file;
  std::uint64_t passes = 1;
  bool live = false;
  std::vector<std::string> awaited;
  std::optional<double> speed;  ///< Times the recorded pace. Infinite means as fast as possible.
};

struct PubArguments : SendArguments {
  files::SourceOptions reading;
  files::Assembly::Options assembly;
  bool keep_incomplete = false;
  double rate_hz = 0;
  std::optional<std::uint64_t> count;
};

struct ReplayArguments : SendArguments {
  std::vector<std::string> streams;
  std::string prefix;
  Timeout from{};
  Timeout to = kForever;
};

/// What `sub`, `record` and `relay` share.
struct InputArguments : StreamArguments {
  Delivery delivery = Delivery::lossless;
  std::optional<Timeout> deadline;
  std::size_t publishers = 1;
  Timeout silence_limit = SubscriberOptions().silence_limit;
  Timeout restart_limit = SubscriberOptions().restart_limit;
  std::string group;
  std::size_t attempts = SubscriberOptions().attempts;
  bool no_forward = false;

  [[nodiscard]] SubscriberOptions options() const {
    return {.memory = memory,
            .delivery = delivery,
            .slots = slots,
            .transport = transport,
            .name = name,
            .silence_limit = silence_limit,
            .require_gpu_direct = require_gpu_direct,
            .deadline = deadline.value_or(SubscriberOptions().deadline),
            .group = group,
            .attempts = attempts,
            .publishers = publishers,
            .busy_poll = busy_poll,
            .restart_limit = restart_limit,
            .threads = threads,
            .forward = !no_forward};
  }
};

/// What `sub` and `record` share.
struct SubArguments : InputArguments {
  std::string out;
  bool force = false;
  std::optional<std::uint64_t> count;

  // For `sub` alone.
  std::vector<std::uint64_t> gathered;
  std::uint64_t step = 0;
  std::vector<std::uint64_t> sources;
  std::optional<Range> rows;
  std::optional<Range> bytes;
  std::string part;
  bool ordered = false;
  Timeout patience = SubscriberOptions().patience;

  [[nodiscard]] SubscriberOptions sliced_options() const {
    SubscriberOptions made = options();
    made.sources = sources;
    made.rows = rows;
    made.bytes = bytes;
    made.ordered = ordered;
    made.patience = patience;
    return made;
  }
};

struct SynchronizeArguments : SubArguments {
  std::vector<std::string> streams;
  std::vector<std::string> outs;  ///< One for each, or none.
  Timeout within{};
  Timeout matching_patience = SynchronizerOptions().patience;
};

struct RecordArguments : SubArguments {
  std::vector<std::string> streams;  ///< If there is none, it records `stream`, and reports as `sub` does.
  Timeout duration = kForever;
  files::RecordingFiles::Options files{};
  std::optional<Timeout> last{};  ///< With it, nothing is written before a trigger.
  std::size_t buffer_bytes = std::size_t{4} << 30U;
  std::string trigger{};
};

struct InfoArguments {
  std::string file;
  files::SourceOptions reading;
  bool check = false;
  bool json = false;
};

struct ViewArguments {
  ClientOptions client;
  std::vector<std::string> streams;
  std::string listen = "127.0.0.1:7462";
  std::string certificate;
  std::string key;
  std::string token_file;
};

struct RelayArguments : InputArguments, OutputArguments {
  std::string to;
  std::optional<std::string> to_control;
  std::optional<std::string> to_interface;
  Transport to_transport = Transport::automatic;
};

struct DemoArguments {
  std::string file;
  std::optional<std::size_t> frame_bytes;
  std::optional<Memory> memory;
  double rate_hz = 60;
  Transport transport = Transport::automatic;
};

struct TopArguments {
  ClientOptions client;
  Timeout interval = std::chrono::seconds(2);
  std::optional<std::uint64_t> count;
};

struct DoctorArguments {
  ClientOptions client;
  std::optional<Memory> memory;
  bool serve = false;
  std::string name;  ///< To serve under.
  std::string peer;
  Timeout duration = std::chrono::seconds(1);
  Timeout timeout = std::chrono::minutes(10);
  bool json = false;
};

struct QualifyArguments {
  std::string peer;
  std::string out = "framecast-report.txt";
  bool force = false;
  std::string ssh;  ///< Empty for OpenSSH's.
  std::string peer_programs;
  std::string interface;
  std::string peer_interface;
  std::string control;
  Timeout duration = std::chrono::seconds(2);
};

struct BenchArguments {
  ClientOptions client;
  std::vector<std::string> tests{"latency", "streaming", "bandwidth", "pingpong"};
  std::vector<std::size_t> sizes{8, 64, 512, 4U << 10U, 32U << 10U, 256U << 10U, 1U << 20U, 8U << 20U};
  std::vector<std::size_t> subscribers;
  std::vector<std::string> peers;
  Memory memory;
  Transport transport = Transport::automatic;
  std::size_t slots = 0;
  std::size_t threads = 0;
  std::size_t batch = 1;
  Timeout duration = std::chrono::milliseconds(500);
  bool busy_poll = false;
  bool serve = false;
  std::string name;  ///< To serve under.
  Timeout timeout = std::chrono::minutes(10);
  bool json = false;
};

int pub(const PubArguments& arguments);
int pub_assembled(PubArguments arguments);
int sub(const SubArguments& arguments);
int sub_gathered(const SubArguments& arguments);
int synchronize(SynchronizeArguments arguments);
int record(const RecordArguments& arguments);
int replay(const ReplayArguments& arguments);
int info(const InfoArguments& arguments);
int serve_view(const ViewArguments& arguments);
int relay(const RelayArguments& arguments);
int top(const TopArguments& arguments);
int doctor(const DoctorArguments& arguments);
int qualify_hosts(const QualifyArguments& arguments);
int benchmark(const BenchArguments& arguments);
/// Gives the command's exit status.
int mps(const std::vector<std::string>& command);
int demo(const DemoArguments& arguments);

}  // namespace framecast::cli
