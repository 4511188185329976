#include "qualify/summary.hpp"

#include <set>

#include "engine/text.hpp"

namespace framecast::qualify {
namespace {

using files::Json;

/// What Framecast takes for granted, and the doctor's check that tries it.
struct Assumption {
  const char* text;
  const char* check;
  const char* transport = "rdma";
};

constexpr std::array kAssumptions{
    Assumption{"Frames arrive intact by rdma", "rdma"},
    Assumption{"UD multicast crosses the fabric", "multicast"},
    Assumption{"Packets of the port's whole MTU arrive", "mtu"},
    Assumption{"A group can be left and joined again", "joins"},
    Assumption{"UD unicast reaches a worker", "unicast"},
    Assumption{"Repairs arrive intact", "repairs"},
    Assumption{"A channel works over RC", "channel"},
    Assumption{"GPUDirect: the card reads GPU memory", "gpudirect-send"},
    Assumption{"GPUDirect: the card writes GPU memory", "gpudirect-receive"},
    Assumption{"Ordering: a frame is whole once handed over", "ordering"},
    Assumption{"Frames arrive intact by udp", "udp", "udp"},
    Assumption{"Frames arrive intact by tcp", "tcp", "tcp"},
};

// A failure of one check can be the answer to another.
bool is_refuted_elsewhere(const Assumption& assumption, const Direction& direction) {
  const std::string_view check = assumption.check;
  const auto fails = [&](const char* other, const char* fact) {
    const Json* finding = direction.find(other, assumption.transport);
    return finding != nullptr && finding->at("status") == "failure" &&
           (fact == nullptr || finding->at("facts").value(fact, false));
  };
  if (check == "udp") return fails("multicast", nullptr);
  if (check == "unicast") return fails("repairs", "unicast_blocked");
  // Wrong bytes do not show which card is at fault, so they count against both.
  if (check == "gpudirect-receive") return fails("rdma", "gpu_direct");
  return check == "gpudirect-send" && direction.sends_direct() && fails("rdma", "wrong_bytes");
}

std::string verdict_on(const Assumption& assumption, const Direction& direction) {
  const Json* finding = direction.find(assumption.check, assumption.transport);
  const std::string_view check = assumption.check;
  if (is_refuted_elsewhere(assumption, direction) ||
      (finding != nullptr && finding->at("status") == "failure"))
    return "FAILS";
  if (finding == nullptr) return "not checked";
  const Json& facts = finding->at("facts");
  if (check == assumption.transport) return facts.contains("mtu") ? "holds" : "not checked";
  if (finding->at("status") != "ok") return "not available";
  // The sender cannot see what arrives.
  if (check == "gpudirect-send")
    return verdict_on(kAssumptions.front(), direction) == "holds" ? "holds" : "not checked";
  if (!facts.contains("gpu_direct")) return "holds";
  const bool direct = facts.at("gpu_direct").get<bool>() && (check == "ordering" || direction.sends_direct());
  return direct ? "holds" : "holds without GPUDirect";
}

std::string describe(const Rate& rate, std::optional<double> floor) {
  if (!rate.gigabits_per_second)
    return fmt::format("{}: {}", rate.failed ? "FAILS" : "not measured", engine::printable(rate.trouble));
  std::string text = fmt::format("{:.3g} Gb/s", *rate.gigabits_per_second);
  if (floor && *floor > 0 && rate.way.starts_with("rdma"))
    text += fmt::format(", {:.0f}% of ib_send_bw", 100 * *rate.gigabits_per_second / *floor);
  return text;
}

void add_direction(const Direction& direction, Summary& summary) {
  const auto add_row = [&](std::string_view what, const std::string& result) {
    summary.text += fmt::format("  {:<46}{}\n", what, result);
  };
  summary.text += fmt::format("From {}\n", engine::printable(direction.title));
  for (const Assumption& assumption : kAssumptions)
    add_row(assumption.text, verdict_on(assumption, direction));
  std::optional<double> floor;
  for (const Rate& rate : direction.rates) {
    add_row("Rate: " + rate.way, describe(rate, floor));
    if (rate.floor) floor = rate.gigabits_per_second;
    summary.failed = summary.failed || rate.failed;
  }
  summary.text += "\n";
}

// Notes on a card or a GPU say why an assumption was not checked.
bool needs_attention(const Json& finding) {
  const auto check = finding.at("check").get<std::string>();
  if (finding.at("status") != "note") return finding.at("status") != "ok";
  return check == "port" || check.starts_with("gpu") || finding.at("facts").contains("transport");
}

}  // namespace

Summary summarise(const std::vector<Direction>& directions) {
  Summary summary;
  for (const Direction& direction : directions) add_direction(direction, summary);
  std::set<std::string> said;  // Each host looks at itself twice.
  for (const Direction& direction : directions) {
    for (const Json& finding : direction.findings) {
      if (!needs_attention(finding)) continue;
      const auto field = [&](const char* name) {
        return engine::printable(finding.at(name).get<std::string>());
      };
      std::string text = fmt::format("{} on {}: {}\n", field("status"), field("host"), field("finding"));
      if (finding.at("fix").is_string()) text += fmt::format("  fix: {}\n", field("fix"));
      if (said.insert(text).second) summary.text += text;
      summary.failed = summary.failed || finding.at("status") == "failure";
    }
  }
  return summary;
}

}  // namespace framecast::qualify
