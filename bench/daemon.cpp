// framecast-bench-daemon [CLIENTS]: one framecastd under 1,000 streams and 10,000 subscriptions, or as many
// more as make one member for each client.
//
// The members are stand-ins that send no frames. Each does to the daemon all that a real one does, through
// the SDK's own client: it registers, attends, reports as often as it is asked to and, if it subscribes,
// watches. They share CLIENTS connections (default: 1,000). Joins are then timed beside empty calls, while
// /metrics is scraped.
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>
#include <list>
#include <thread>

#include "control/client.hpp"
#include "engine/host.hpp"
#include "engine/net/interface.hpp"
#include "engine/net/socket.hpp"

namespace framecast::bench {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kStreams = 1000;
constexpr std::size_t kFewestMembers = kStreams + 10'000;
constexpr std::size_t kJoins = 3000;
constexpr Duration kJoinInterval = 10ms;
constexpr Duration kScrapeInterval = 15s;
constexpr std::size_t kConnectionsPerReporter = 128;
// gRPC has one poller for a process, which the watches of more clients than this would swamp.
constexpr std::size_t kClientsPerProcess = 1000;
constexpr const char* kMetrics = "127.0.0.1:9461";

/// A process that runs `work` and does not outlive this one. Make it before any thread.
class Child : Immovable {
 public:
  explicit Child(const std::function<void()>& work) : pid_(engine::check(fork(), "start a process")) {
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      work();
    } catch (const std::exception& error) {
      std::ignore = std::fprintf(stderr, "framecast-bench-daemon: %s\n", error.what());
    }
    _exit(1);
  }
  ~Child() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  /// `field` is one of /proc's, such as VmRSS:.
  [[nodiscard]] double megabytes(std::string_view field) const {
    std::ifstream status(fmt::format("/proc/{}/status", pid_));
    double kibibytes = 0;
    for (std::string word; status >> word && word != field;) {
    }
    status >> kibibytes;
    return kibibytes * 1024 / 1e6;
  }

 private:
  pid_t pid_;
};

void run_daemon() {
  const std::string program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("framecastd");
  engine::check(
      execl(program.c_str(), program.c_str(), "--metrics", kMetrics, "--log-level", "warn", nullptr),
      "start framecastd");
}

struct Connection {
  std::shared_ptr<control::Control> control = control::connect(control::kDefaultAddress, 20s);
  std::mutex mutex;
  control::Reports reports;
  Time report_at{};
};

control::Enrolment new_member(std::size_t stream, bool publishes) {
  control::Enrolment enrolment{
      fmt::format("detector/module-{}", stream % kStreams),
      {engine::random_id(), "analysis:123456", "node-0123", engine::network_identity()}};
  enrolment.member.counters = {
      .frames = 123'456'789, .bytes = 1ULL << 50U, .paths = {{Transport::udp, "eth0"}}};
  if (publishes) {
    enrolment.description = {.shape = {1024, 1024}, .frame_bytes = 1 << 20};
    enrolment.member.endpoints.assign(4, {});
  } else {
    enrolment.member.counters.latency.counts.fill(1'000'000);
  }
  return enrolment;
}

std::size_t scrape() {
  const engine::Fd socket(::socket(AF_INET, SOCK_STREAM, 0));
  engine::NativeAddress address = engine::Address::resolve(kMetrics).native();
  engine::check(connect(socket.get(), address.get(), address.size), "reach the metrics");
  constexpr std::string_view kRequest = "GET /metrics HTTP/1.0\r\nConnection: close\r\n\r\n";
  engine::check(write(socket.get(), kRequest.data(), kRequest.size()), "ask for the metrics");
  std::vector<char> buffer(1 << 20);
  std::size_t bytes = 0;
  for (ssize_t count = 0; (count = read(socket.get(), buffer.data(), buffer.size())) > 0;)
    bytes += static_cast<std::size_t>(count);
  return bytes;
}

/// One process's part of the members, for as long as it lives.
class Crowd : Immovable {
 public:
  Crowd(std::size_t clients, std::size_t part, std::size_t parts)
      : connections_(divide_up(clients - part, parts)) {
    for (std::size_t first = 0; first < reporters(); ++first) {
      threads_.emplace_back([this, first](const std::stop_token& stop) { report(first, stop); });
    }
    for (std::size_t number = part; number < std::max(kFewestMembers, clients); number += parts) {
      Connection& connection = at(number / parts);
      const control::Enrolment enrolment = new_member(number, number < kStreams);
      connection.control->enrol(enrolment);
      const std::lock_guard lock(connection.mutex);
      connection.reports[enrolment.member.id] = enrolment.member.counters;
      connection.report_at = {};
      if (enrolment.description) continue;
      threads_.emplace_back([&connection, stream = enrolment.stream](const std::stop_token& stop) {
        connection.control->watch(stream, stop, [](const control::Stream&) { return false; });
      });
    }
  }
  ~Crowd() {
    for (std::jthread& thread : threads_) thread.request_stop();
  }

  Connection& at(std::size_t number) { return connections_[number % connections_.size()]; }

 private:
  [[nodiscard]] std::size_t reporters() const {
    return divide_up(connections_.size(), kConnectionsPerReporter);
  }

  void report(std::size_t first, const std::stop_token& stop) {
    for (Time round = Clock::now(); !stop.stop_requested();
         round = std::max(round + control::kReportInterval, Clock::now())) {
      for (std::size_t number = first; number < connections_.size(); number += reporters()) {
        std::this_thread::sleep_until(round +
                                      Duration(control::kReportInterval) * number / connections_.size());
        const std::lock_guard lock(at(number).mutex);
        if (at(number).reports.empty() || Clock::now() < at(number).report_at) continue;
        at(number).control->report(at(number).reports);
        at(number).report_at =
            Clock::now() + at(number).control->report_interval() - control::kReportInterval;
      }
    }
  }

  std::vector<Connection> connections_;
  std::list<std::jthread> threads_;
};

template <class Work>
double milliseconds_of(Work work) {
  const Time start = Clock::now();
  work();
  return 1e3 * to_seconds(Clock::now() - start);
}

double percentile(std::vector<double> samples, std::size_t percent) {
  std::ranges::sort(samples);
  return samples[samples.size() * percent / 100];
}

void measure(std::size_t clients) {
  engine::enter_private_network();
  control::adopt_grpc();
  engine::allow_many_descriptors();
  const Child daemon(run_daemon);
  const std::size_t parts = divide_up(clients, kClientsPerProcess);
  std::array<int, 2> ready{};
  engine::check(pipe(ready.data()), "open a pipe");
  std::list<Child> others;
  for (std::size_t part = 1; part < parts; ++part) {
    others.emplace_back([&] {
      std::this_thread::sleep_for(part * 1s);  // Or their calls would overflow the daemon's listen queue.
      const Crowd theirs(clients, part, parts);
      close(ready[1]);
      std::this_thread::sleep_for(10min);
    });
  }
  close(ready[1]);
  Crowd crowd(clients, 0, parts);
  char nothing = 0;
  engine::check(read(ready[0], &nothing, 1), "wait for the other clients");
  const double unscraped = daemon.megabytes("VmRSS:");

  std::vector<double> joins;
  std::vector<double> empty_calls;
  std::vector<std::future<std::size_t>> scrapes;
  const Time start = Clock::now();
  double max_resident = 0;
  for (std::size_t number = 0; number < kJoins; ++number) {
    std::this_thread::sleep_until(start + kJoinInterval * number);
    if (number % (kScrapeInterval / kJoinInterval) == 0)
      scrapes.push_back(std::async(std::launch::async, scrape));
    control::Control& control = *crowd.at(number).control;
    const control::Enrolment joiner = new_member(number, false);
    joins.push_back(milliseconds_of([&] {
      if (control.enrol(joiner).grants.size() != 1)
        engine::fail(ErrorCode::system, "a publisher has expired: the reports do not keep up");
    }));
    control.leave(joiner.member.id);
    empty_calls.push_back(milliseconds_of([&] { control.report({}); }));
    max_resident = std::max(max_resident, daemon.megabytes("VmRSS:"));
  }

  const std::vector<control::Stream> streams = crowd.at(0).control->list("");
  std::size_t subscriptions = 0;
  for (const control::Stream& stream : streams) subscriptions += stream.subscribers.size();
  if (streams.size() != kStreams || subscriptions + kStreams != std::max(kFewestMembers, clients)) {
    engine::fail(ErrorCode::system, "the daemon kept only {} streams and {} subscriptions", streams.size(),
                 subscriptions);
  }
  fmt::print("{} streams and {} subscriptions, on {} connections\n", streams.size(), subscriptions, clients);
  fmt::print("memory: {:.0f} MB, and {:.0f} MB at the peak, with scrapes of {:.0f} MB\n", unscraped,
             std::max(max_resident, daemon.megabytes("VmHWM:")),
             static_cast<double>(scrapes.back().get()) / 1e6);
  for (const std::size_t percent : {50U, 99U}) {
    const double join = percentile(joins, percent);
    const double empty = percentile(empty_calls, percent);
    fmt::print("p{}: join {:.2f} ms, empty call {:.2f} ms, ratio {:.2f}\n", percent, join, empty,
               join / empty);
  }
  std::ignore = std::fflush(stdout);
}

}  // namespace
}  // namespace framecast::bench

int main(int argc, char** argv) try {
  framecast::bench::measure(argc > 1 ? std::max(std::stoul(argv[1]), 1UL) : framecast::bench::kStreams);
  return 0;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "framecast-bench-daemon: %s\n", error.what());
  return 1;
}
