// How streams that go by tcp reach their subscribers.
#include <fmt/format.h>

#include "control/tree.hpp"
#include "doctor/checks.hpp"
#include "engine/fail.hpp"

namespace framecast::doctor {
namespace {

constexpr std::size_t kMaxTrees = 8;
constexpr std::size_t kMaxDrawn = 16;

// As in: "a" -> ("b" -> "c", "d").
std::string draw(const control::Stream& stream, std::span<const TreePlace> places) {
  std::vector<std::string> siblings;
  while (!places.empty()) {
    const std::span rest = places.subspan(1);
    const auto next = std::ranges::find(rest, places.front().depth, &TreePlace::depth);
    const std::span below(rest.begin(), next);
    std::string& text =
        siblings.emplace_back(engine::quote(stream.subscribers[places.front().subscriber].name));
    if (!below.empty()) text += " -> " + draw(stream, below);
    places = {next, rest.end()};
  }
  return siblings.size() == 1 ? siblings.front() : fmt::format("({})", fmt::join(siblings, ", "));
}

std::optional<Finding> examine(const control::Stream& stream, const control::Member& publisher) {
  const auto by_tcp = static_cast<std::size_t>(std::ranges::count_if(stream.subscribers, [](const auto& one) {
    return one.counters.delivery != Delivery::worker &&
           one.counters.transports() == std::vector{Transport::tcp};
  }));
  if (by_tcp < 2) return std::nullopt;
  const std::vector<TreePlace> tree = control::tree_of(stream, publisher);
  const std::size_t copies = by_tcp - std::min(by_tcp - 1, publisher.counters.forwarders.size());
  std::string text =
      fmt::format("{} leaves {} {} for {} subscribers by tcp", stream.name, engine::quote(publisher.name),
                  copies == 1 ? "once" : fmt::format("{} times", copies), by_tcp);
  if (!tree.empty()) {
    text += ": " + draw(stream, std::span(tree).first(std::min(tree.size(), kMaxDrawn))) +
            (tree.size() > kMaxDrawn ? "; `framecast ls` shows the rest" : "");
  }
  if (copies <= 2) return Finding{"tree", Status::ok, text};
  return Finding{
      "tree", Status::warning, text,
      "let subscribers call each other by TCP, through firewalls too, and do without --no-forward"};
}

}  // namespace

void check_trees(control::Control& control, const Report& report) try {
  std::vector<Finding> findings;
  for (const control::Stream& stream : control.list("")) {
    for (const control::Member& publisher : stream.publishers) {
      if (std::optional<Finding> finding = examine(stream, publisher))
        findings.push_back(std::move(*finding));
    }
  }
  std::ranges::stable_sort(findings, std::greater(), &Finding::status);
  findings.resize(std::min(findings.size(), kMaxTrees));
  std::ranges::for_each(findings, report);
} catch (const Error& error) {
  report({"tree", Status::note, fmt::format("the streams were not checked: {}", error.what())});
}

}  // namespace framecast::doctor
