#pragma once

#include <set>

#include "control/control.hpp"
#include "control/rules.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::control {

/// For each stream, the publisher that came last of those that have gone. One is enough: if any came and went
/// while a subscriber was away, so did that one. Past the limit of streams, the oldest is forgotten.
class PastRuns {
 public:
  void add(const std::string& stream, const Member& publisher, Time came) {
    if (const auto known = newest_.find(stream); known != newest_.end()) {
      if (known->second.came > came) return;
      by_age_.erase({known->second.came, stream});
    }
    newest_[stream] = {{publisher.id, publisher.name, publisher.source}, came};
    by_age_.emplace(came, stream);
    if (by_age_.size() > limits::kStreams) newest_.erase(by_age_.extract(by_age_.begin()).value().second);
  }

  /// One, or none. For a pattern, those of the streams that came last.
  [[nodiscard]] std::vector<PastRun> of(const std::string& stream, Time now) const {
    constexpr std::size_t kMostMatching = 64;
    std::vector<PastRun> runs;
    const auto add_run = [&](const std::string& name) {
      const Entry& known = newest_.at(name);
      runs.push_back({known.run.publisher, known.run.name, known.run.source, now - known.came, name});
    };
    if (newest_.contains(stream)) add_run(stream);
    if (!is_pattern(stream)) return runs;
    for (auto one = by_age_.rbegin(); one != by_age_.rend() && runs.size() < kMostMatching; ++one) {
      if (matches(stream, one->second)) add_run(one->second);
    }
    return runs;
  }

 private:
  struct Entry {
    PastRun run;
    Time came;
  };

  std::map<std::string, Entry> newest_;
  std::set<std::pair<Time, std::string>> by_age_;
};

}  // namespace framecast::control
