#include "pipeline/subscribe/sequencer_set.hpp"

#include <fmt/format.h>

namespace framecast::pipeline {
namespace {

constexpr std::size_t kMaxNamedPublishers = 4;

}  // namespace

Sequencer* SequencerSet::find(std::uint64_t epoch) const {
  const auto found = by_epoch_.find(epoch);
  return found == by_epoch_.end() ? nullptr : found->second;
}

void SequencerSet::forget_oldest() {
  if (all_.size() - active_.size() < limits::kPublishers) return;
  const auto oldest = std::ranges::find_if(all_, &Sequencer::over);
  oldest->add_to(forgotten_stats_);
  oldest->add_to(forgotten_counters_);
  if (forgotten_loss_.empty()) forgotten_loss_ = oldest->loss();
  by_epoch_.erase(oldest->epoch());
  all_.erase(oldest);
}

SubscriberStats SequencerSet::stats() const {
  SubscriberStats stats = forgotten_stats_;
  for (const Sequencer& sequencer : all_) sequencer.add_to(stats);
  return stats;
}

control::Counters SequencerSet::counters() const {
  const SubscriberStats sum = stats();
  control::Counters counters = forgotten_counters_;
  counters.frames = sum.delivered;
  counters.bytes = sum.bytes;
  counters.skipped = sum.skipped;
  counters.fragments = sum.fragments;
  counters.repairs = sum.repair_fragments;
  for (const Sequencer& sequencer : all_) sequencer.add_to(counters);
  for (const Sequencer* sequencer : active_) {
    counters.backlog += sequencer->backlog();
    const Path& path = sequencer->path();
    const auto same = [&](const Path& other) {
      return other.transport == path.transport && other.interface == path.interface &&
             other.staged == path.staged;
    };
    if (sequencer->joined() && std::ranges::none_of(counters.paths, same)) counters.paths.push_back(path);
  }
  return counters;
}

std::string SequencerSet::describe_loss(const std::map<std::uint64_t, std::string>& missed) const {
  std::string text = forgotten_loss_;
  std::size_t publishers = text.empty() ? 0 : 1;
  const auto add = [&](const std::string& loss) {
    if (!loss.empty() && ++publishers <= kMaxNamedPublishers) text += (text.empty() ? "" : "; ") + loss;
  };
  for (const auto& [publisher, loss] : missed) add(loss);
  for (const Sequencer& sequencer : all_) add(sequencer.loss());
  if (publishers > kMaxNamedPublishers)
    text += fmt::format("; so were frames of {} more publishers", publishers - kMaxNamedPublishers);
  return text;
}

void SequencerSet::write_off() {
  forgotten_loss_.clear();
  for (Sequencer& sequencer : all_) sequencer.write_off();
}

}  // namespace framecast::pipeline
