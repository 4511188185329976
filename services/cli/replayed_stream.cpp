#include "cli/replayed_stream.hpp"

namespace framecast::cli {

// Ends the resting publishers that are chosen.
template <class Choose>
void ReplayedStream::dismiss(Choose choose) {
  std::erase_if(parts_, [&](const auto& entry) {
    const Part& part = entry.second;
    const bool chosen = part.resting && choose(*part.output);
    if (chosen) part.output->end(part.failure);
    return chosen;
  });
}

Output* ReplayedStream::find(std::optional<std::uint64_t> epoch) {
  const auto found =
      epoch || parts_.contains(current_) ? parts_.find(epoch.value_or(current_)) : parts_.begin();
  if (found == parts_.end()) return nullptr;
  current_ = found->first;
  found->second.resting = false;
  return found->second.output;
}

Output& ReplayedStream::open(std::uint64_t epoch, std::uint64_t source, const Description& description) {
  const auto replaced = [&](const Output& other) { return !looped_ || other.source == source; };
  for (const auto& entry : parts_) {
    Output& other = *entry.second.output;
    if (!entry.second.resting || !replaced(other)) continue;
    std::ignore = other.waiting.wait(kForever, [&](Timeout slice) { return other.publisher.flush(slice); });
  }
  Output& output = publishing_.open(stream_, description, source);
  if (parts_.empty()) publishing_.await_subscribers(output);
  for (const auto& [other_epoch, part] : parts_) publishing_.await_audience_of(*part.output, output);
  dismiss(replaced);
  parts_.emplace(current_ = epoch, Part{&output});
  return output;
}

void ReplayedStream::rest(const std::string& failure) {
  Part& part = parts_.at(current_);
  part.resting = true;
  if (looped_) return;
  part.failure = failure;
  if (parts_.size() > 1) dismiss([](const Output&) { return true; });
}

void ReplayedStream::end(const std::string& failure) {
  for (const auto& [epoch, part] : std::exchange(parts_, {}))
    part.output->end(part.failure.empty() ? failure : part.failure);
  ended_ = true;
}

}  // namespace framecast::cli
