#include "qualify/direction.hpp"

#include "cli/signals.hpp"
#include "engine/host.hpp"

namespace framecast::qualify {
namespace {

using files::Json;

// The last line of its output. What a login script prints comes before that.
Json json_of(const Output& output) {
  return Json::parse(last_line(output.out), nullptr, false);
}

class Examination {
 public:
  Examination(Transcript& transcript, const Host& from, const Host& to, std::string control, Timeout duration)
      : transcript_(transcript),
        from_(from),
        to_(to),
        control_(std::move(control)),
        seconds_(fmt::format("{}", to_seconds(duration))),
        limit_(std::chrono::minutes(3) + 10 * duration),
        result_{fmt::format("{} to {}", from.name, to.name)} {}

  Direction run() {
    run_doctors();
    const Json* rdma = working("rdma");
    if (rdma != nullptr) {
      const Json facts = rdma->at("facts");
      const bool gpus =
          facts.value("memory", "") == "cuda" && result_.find("gpudirect-send", "rdma") != nullptr;
      try_channel(gpus ? "cuda" : "host");
      measure_perftest(facts.value("mtu", 0));
      measure("rdma, host memory", "rdma", "host", "inf");
      if (gpus && result_.sends_direct() && result_.is_ok("gpudirect-receive"))
        measure("rdma, GPU memory by GPUDirect", "rdma", "cuda", "inf");
      if (gpus) measure("rdma, GPU memory staged", "rdma", "cuda", "0");
    }
    for (const char* transport : {"udp", "tcp"}) {
      if (working(transport) != nullptr)
        measure(fmt::format("{}, host memory", transport), transport, "host", "inf");
    }
    return std::move(result_);
  }

 private:
  // A `direct_limit` of inf sets the topology's advice aside, so that GPUDirect is tried wherever it can be.
  [[nodiscard]] Words framecast(const Host& host, const Words& arguments,
                                const char* direct_limit = "inf") const {
    Words words{"framecast"};
    words.insert(words.end(), arguments.begin(), arguments.end());
    words.insert(words.end(), {"--control", control_, "--gpu-direct-send-limit", direct_limit,
                               "--gpu-direct-receive-limit", direct_limit});
    if (!host.interface.empty()) words.insert(words.end(), {"--interface", host.interface});
    return words;
  }

  [[nodiscard]] std::string serving_seconds() const { return fmt::format("{:.0f}", to_seconds(2 * limit_)); }
  static std::string new_name() { return fmt::format("qualify-{:x}", engine::random_id()); }

  [[nodiscard]] const Json* working(const char* transport) const {
    const Json* finding = result_.find(transport, transport);
    return finding != nullptr && finding->at("facts").contains("mtu") ? finding : nullptr;
  }

  void add(const Host& host, const char* check, const char* status, const std::string& text, Json facts) {
    result_.findings.push_back({{"host", host.name},
                                {"check", check},
                                {"status", status},
                                {"finding", text},
                                {"fix", nullptr},
                                {"facts", std::move(facts)}});
  }

  // A server that has printed its findings ends by a signal, so its status says nothing.
  void take_findings(const Host& host, const Output& output) {
    const Json said = json_of(output);
    if (!said.contains("findings")) {
      if (cli::stop_signal() == 0)
        add(host, "doctor", "failure", "the doctor broke off: " + output.cause(), Json::object());
      return;
    }
    for (Json finding : said.at("findings")) {
      finding["host"] = host.name;
      result_.findings.push_back(std::move(finding));
    }
  }

  void run_doctors() {
    const std::string name = new_name();
    auto server = transcript_.start(
        from_,
        framecast(from_, {"doctor", "--serve", "--name", name, "--timeout", serving_seconds(), "--json"}),
        2 * limit_);
    std::optional<Output> fetched;
    if (server.await_text("serving test frames"))
      fetched = transcript_.run(
          to_, framecast(to_, {"doctor", "--peer", name, "--duration", seconds_, "--json"}), limit_);
    take_findings(from_, server.stop());
    if (fetched) take_findings(to_, *fetched);
  }

  // One row of `bench`, or else a string that says why there is none. Null after a signal.
  Json bench(Words test, const char* transport, const char* memory, const char* direct_limit) {
    if (cli::stop_signal() != 0) return nullptr;
    const std::string name = new_name();
    auto server = transcript_.start(
        to_,
        framecast(to_,
                  {"bench", "--serve", "--name", name, "--timeout", serving_seconds(), "--memory", memory},
                  direct_limit),
        2 * limit_);
    if (!server.await_text("serving")) return cli::stop_signal() != 0 ? Json() : Json(server.stop().cause());
    test.insert(test.end(), {"--peer", name, "--transport", transport, "--memory", memory, "--duration",
                             seconds_, "--json"});
    const Output output = transcript_.run(from_, framecast(from_, test, direct_limit), limit_);
    server.stop();
    if (cli::stop_signal() != 0) return nullptr;
    const Json said = json_of(output);
    return output.status == 0 && said.contains("results") ? said.at("results").at(0) : Json(output.cause());
  }

  // Its messages are small enough for a card to put in their completions, which must not be in GPU memory.
  void try_channel(const char* memory) {
    const Json row = bench({"bench", "pingpong", "--sizes", "8,1048576"}, "rdma", memory, "inf");
    if (row.is_null()) return;
    add(from_, "channel", row.is_string() ? "failure" : "ok",
        row.is_string() ? row.get<std::string>()
                        : fmt::format("a message of 8 B takes {:.1f} us", row.at("p50_us").get<double>()),
        {{"transport", "rdma"},
         {"gpu_direct", memory == std::string_view("cuda") && result_.is_ok("gpudirect-receive")}});
  }

  void measure(std::string way, const char* transport, const char* memory, const char* direct_limit) {
    const Json row = bench({"bench", "bandwidth", "--sizes", "8388608"}, transport, memory, direct_limit);
    if (row.is_null()) return;
    result_.rates.push_back(row.is_string()
                                ? Rate{std::move(way), {}, row.get<std::string>(), true}
                                : Rate{std::move(way), row.at("gigabits_per_second").get<double>()});
  }

  [[nodiscard]] std::string card_fact(const Host& host, const char* name) const {
    for (const Json& finding : result_.findings) {
      if (finding.at("host") == host.name && finding.at("check") == "card")
        return finding.at("facts").value(name, "");
    }
    return "";
  }

  // UD datagrams of the same size as Framecast's. The receiver's figure counts, as some may be lost.
  void measure_perftest(int mtu) {
    if (cli::stop_signal() != 0) return;
    const auto perftest = [&](const Host& host) {
      return Words{"ib_send_bw", "--ib-dev",   card_fact(host, "card"), "--connection",
                   "UD",         "--size",     std::to_string(mtu),     "--duration",
                   "4",          "--CPU-freq", "--report_gbits",        "--output",
                   "bandwidth"};
    };
    Rate rate{.way = "ib_send_bw, UD, host memory", .floor = true};
    auto receiver = transcript_.start(to_, perftest(to_), limit_);
    // It says nothing when it listens, so the sender tries until it does.
    Words sender{
        "sh", "-c",
        R"(for _ in 1 2 3 4 5 6 7 8; do command -v "$0" >&2 || exit 127; sleep 1; "$0" "$@" && exit; done)"};
    std::ranges::copy(perftest(from_), std::back_inserter(sender));
    sender.push_back(card_fact(to_, "address"));
    const Output sent = transcript_.run(from_, sender, limit_);
    const Output received = sent.status == 0 ? receiver.wait() : receiver.stop();
    const Json figure = json_of(received);
    if (received.status == 0 && figure.is_number()) {
      rate.gigabits_per_second = figure.get<double>();
    } else if (sent.status == cli::kCannotRun || received.status == cli::kCannotRun) {
      rate.trouble = "install perftest on both hosts";
    } else {
      rate.trouble = (sent.status != 0 ? sent : received).cause();
    }
    result_.rates.push_back(std::move(rate));
  }

  Transcript& transcript_;
  const Host& from_;
  const Host& to_;
  std::string control_;
  std::string seconds_;
  Duration limit_;  // For each program.
  Direction result_;
};

}  // namespace

const Json* Direction::find(std::string_view check, std::string_view transport) const {
  const Json* worst = nullptr;
  for (const Json& finding : findings) {
    if (finding.at("check") != check || finding.at("facts").value("transport", "") != transport) continue;
    if (worst == nullptr || (finding.at("status") == "failure" && worst->at("status") != "failure"))
      worst = &finding;
  }
  return worst;
}

bool Direction::is_ok(std::string_view check) const {
  const Json* finding = find(check, "rdma");
  return finding != nullptr && finding->at("status") == "ok";
}

Direction examine(Transcript& transcript, const Host& from, const Host& to, const std::string& control,
                  Timeout duration) {
  return Examination(transcript, from, to, control, duration).run();
}

}  // namespace framecast::qualify
