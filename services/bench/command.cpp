// `framecast bench`: which trials to run, with whom, and their tables.
#include "bench/drive.hpp"
#include "bench/sdk_kit.hpp"
#include "cli/commands.hpp"
#include "control/rules.hpp"
#include "engine/host.hpp"
#include "engine/log.hpp"
#include "engine/text.hpp"

namespace framecast::cli {
namespace {

using bench::Test;

constexpr std::size_t kMaxForks = 64;

std::string follower_name(const std::string& name) {
  control::check_stream_name(name, "benchmark's");
  return "bench/" + name;
}

std::unique_ptr<bench::SdkKit> kit_for(const BenchArguments& arguments) {
  return std::make_unique<bench::SdkKit>([&] { return Client::connect(arguments.client); }, arguments.memory);
}

int serve_leaders(const BenchArguments& arguments) {
  const std::string name = arguments.name.empty() ? engine::host_name() : arguments.name;
  const std::string end = follower_name(name);
  const auto kit = kit_for(arguments);
  engine::open_device(arguments.memory);
  const Time until = deadline_after(Clock::now(), arguments.timeout);
  for (bool first = true; Clock::now() < until; first = false) {
    Channel channel = kit->client().channel(end, end + "/leader");
    if (first) fmt::print("serving; on another host, run: framecast bench --peer {}\n", name);
    engine::check(std::fflush(stdout), "write the report");
    const Result<Path> met = channel.path(until - Clock::now());
    if (met.outcome() == Outcome::timed_out) break;
    const std::string failure = met ? follow(*bench::open_far_line(std::move(channel)), *kit) : met.message();
    if (!failure.empty()) engine::log_warning(failure);
  }
  return 0;
}

bench::Lines call_peers(const BenchArguments& arguments, const Client& client) {
  bench::Lines lines;
  for (const std::string& peer : arguments.peers) {
    const std::string end = follower_name(peer);
    Channel channel = client.channel(end + "/leader", end);
    const Result<Path> met = channel.path(std::min(arguments.timeout, Timeout(std::chrono::seconds(10))));
    if (met.outcome() == Outcome::timed_out) {
      engine::fail(ErrorCode::unreachable,
                   "{} does not answer; there, run `framecast bench --serve` with the same --control",
                   engine::quote(peer));
    }
    std::ignore = *met;
    lines.push_back(bench::open_far_line(std::move(channel)));
  }
  return lines;
}

// 1, 2, 4 and so on, up to all the peers.
std::vector<std::size_t> subscriber_counts(const BenchArguments& arguments) {
  std::vector<std::size_t> counts = arguments.subscribers;
  const std::size_t peers = arguments.peers.size();
  if (counts.empty()) {
    for (std::size_t count = 1; count < peers; count *= 2) counts.push_back(count);
    counts.push_back(std::max<std::size_t>(peers, 1));
  }
  const std::size_t most = std::ranges::max(counts);
  if (peers > 0 && most > peers)
    engine::fail(ErrorCode::invalid_argument, "{0} subscribers need {0} of --peer, not {1}", most, peers);
  for (const std::string& peer : arguments.peers) {
    if (std::ranges::count(arguments.peers, peer) > 1)
      engine::fail(ErrorCode::invalid_argument, "the peer {} is named twice", engine::quote(peer));
  }
  if (peers == 0) control::check_limit("the number of subscribers on one host", most, kMaxForks);
  return counts;
}

void print_heading(const bench::Json& row, Test test) {
  const char* what = test == Test::latency
                         ? "Latency, from a frame's being ready until the last subscriber has it"
                     : test == Test::streaming ? "Streaming, for 1,000 frames back to back"
                     : test == Test::bandwidth ? "Bandwidth, at the slowest subscriber"
                                               : "Channel ping-pong, one way";
  const auto route = row["route"].get<std::string>();
  fmt::print("\n# {}\n# Subscribers: {}, by {}\n", what, row["subscribers"].get<std::size_t>(),
             engine::printable(route));
  if (test == Test::bandwidth && route == "local")
    fmt::print("# Frames are lent in place: these bytes are handed over, not moved\n");
  fmt::print("# {:>10}", "Size (B)");
  if (test == Test::bandwidth) {
    fmt::print(" {:>12} {:>12}", "Gb/s", "Frames/s");
  } else {
    fmt::print(" {:>12} {:>12} {:>12} {:>9}", "p50 (us)", "p99 (us)", "p99.9 (us)", "Samples");
  }
  fmt::print(" {:>8} {:>8}\n", "Pub CPU", "Sub CPU");
}

void print_row(const bench::Json& row, Test test) {
  const auto figure = [&](const char* name) { return row[name].get<double>(); };
  fmt::print("{:12}", row["bytes"].get<std::size_t>());
  if (test == Test::bandwidth) {
    fmt::print(" {:12.3f} {:12.0f}", figure("gigabits_per_second"), figure("frames_per_second"));
  } else {
    fmt::print(" {:12.2f} {:12.2f} {:12.2f} {:9.0f}", figure("p50_us"), figure("p99_us"), figure("p999_us"),
               figure("samples"));
  }
  fmt::print(" {:7.0f}% {:7.0f}%", figure("publisher_cpu_percent"), figure("subscriber_cpu_percent"));
  if (test == Test::latency && figure("clock_error_us") > 0)
    fmt::print("  clocks agree within {:.1f} us", figure("clock_error_us"));
  fmt::print("\n");
  engine::check(std::fflush(stdout), "write the report");
}

bench::Json run_table(const BenchArguments& arguments, bench::Trial trial, bench::Kit& kit,
                      const bench::Lines& lines) {
  bench::Json rows = bench::Json::array();
  for (const std::size_t bytes : arguments.sizes) {
    if (trial.test == Test::pingpong && bytes > limits::kMessageBytes) continue;
    trial.sizes = {bytes};
    bench::Json row = lead(trial, kit, lines);
    row.update({{"test", trial.test}, {"bytes", bytes}, {"subscribers", trial.subscribers}});
    if (!arguments.json && rows.empty()) print_heading(row, trial.test);
    if (!arguments.json) print_row(row, trial.test);
    rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace

int benchmark(const BenchArguments& arguments) {
  if (arguments.serve) return serve_leaders(arguments);
  const std::vector<std::size_t> counts = subscriber_counts(arguments);
  control::check_limit("a frame's size", std::ranges::max(arguments.sizes), limits::kFrameBytes);
  Children children;
  bench::Lines lines = bench::fork_followers(children, arguments.peers.empty() ? std::ranges::max(counts) : 0,
                                             [&](std::size_t) { return kit_for(arguments); });
  const auto kit = kit_for(arguments);
  if (lines.empty()) lines = call_peers(arguments, kit->client());
  bench::Json results = bench::Json::array();
  for (const std::string& name : arguments.tests) {
    const auto test = bench::Json(name).get<Test>();
    for (const std::size_t subscribers : test == Test::pingpong ? std::vector<std::size_t>{1} : counts) {
      const bool back_to_back = test == Test::streaming || test == Test::bandwidth;
      const bench::Json rows =
          run_table(arguments,
                    {.test = test,
                     .subscribers = subscribers,
                     .slots = arguments.slots,
                     .threads = arguments.threads,
                     .batch = back_to_back ? std::max<std::size_t>(arguments.batch, 1) : 1,
                     .seconds = to_seconds(arguments.duration),
                     .check_every = test == Test::bandwidth ? 64U : 0U,
                     .busy_poll = arguments.busy_poll,
                     .transport = arguments.transport},
                    *kit, lines);
      results.insert(results.end(), rows.begin(), rows.end());
    }
  }
  if (arguments.json) fmt::print("{}\n", bench::Json{{"results", results}}.dump());
  lines.clear();
  children.wait();
  return 0;
}

}  // namespace framecast::cli
