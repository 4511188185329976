#include "view/watcher.hpp"

#include "control/rules.hpp"
#include "engine/fail.hpp"

namespace framecast::view {
namespace {

constexpr Duration kLeastInterval = std::chrono::milliseconds(40);
constexpr Duration kInputLife = std::chrono::seconds(10);
constexpr Duration kPageLife = std::chrono::minutes(5);  // A hidden tab may ask only once a minute.
constexpr std::size_t kMaxPages = 16;

}  // namespace

Watcher::Watcher(Client client, std::vector<std::string> streams)
    : client_(std::move(client)), patterns_(std::move(streams)) {
  for (const std::string& pattern : patterns_) {
    control::check_pattern(pattern);
    if (!control::is_pattern(pattern)) input_for(pattern, true);
  }
}

std::vector<StreamInfo> Watcher::streams() const {
  std::vector<StreamInfo> all = client_.streams();
  if (!patterns_.empty())
    std::erase_if(all,
                  [&](const StreamInfo& stream) { return !control::matches_any(patterns_, stream.name); });
  return all;
}

Watcher::Input& Watcher::input_for(const std::string& stream, bool permanent) {
  if (const auto known = inputs_.find(stream); known != inputs_.end()) return known->second;
  control::check_stream_name(stream);
  if (!patterns_.empty() && !control::matches_any(patterns_, stream))
    engine::fail(ErrorCode::denied, "this view does not show {}", stream);
  if (!permanent && inputs_.size() >= patterns_.size() + 2 * kMaxPages)
    engine::fail(ErrorCode::exhausted, "this view is showing too many streams; try again in ten seconds");
  const SubscriberOptions options{
      .delivery = Delivery::latest, .persistent = true, .threads = 1, .forward = false};
  return inputs_.emplace(stream, Input{client_.subscriber(stream, options), permanent}).first->second;
}

void Watcher::refresh(Input& input) {
  const Result<Frame> frame = input.subscriber.next({});
  if (frame.outcome() == Outcome::ended) input.newest.ending = "The stream has ended.";
  if (frame.outcome() == Outcome::failed) input.newest.ending = frame.message();
  if (!frame) return;
  input.taken_at = Clock::now();
  Shot shot{++shots_,       frame->stream_name(), frame->description(),
            frame->index(), frame->source(),      frame->capture_time().count()};
  try {
    shot.picture.emplace(shot.description, ConstBytes(frame->as<std::byte>(), frame->size()));
  } catch (const Error& error) {
    shot.trouble = error.what();
  }
  input.newest = {std::make_shared<const Shot>(std::move(shot))};
}

Sight Watcher::look(const std::string& stream, const std::string& page, bool paused) {
  const std::lock_guard lock(mutex_);
  if (pages_.size() == kMaxPages && !pages_.contains(page))
    pages_.erase(
        std::ranges::min_element(pages_, {}, [](const auto& entry) { return entry.second.asked_at; }));
  Page& asking = pages_[page];
  asking.asked_at = Clock::now();
  if (paused && asking.shown && asking.shown->stream == stream) return {asking.shown};
  Input& input = input_for(stream, false);
  input.asked_at = asking.asked_at;
  if (input.asked_at >= input.taken_at + kLeastInterval) refresh(input);
  asking.shown = input.newest.shot;
  return input.newest;
}

void Watcher::tidy() {
  const std::lock_guard lock(mutex_);
  const Time now = Clock::now();
  std::erase_if(pages_, [&](const auto& entry) { return now > entry.second.asked_at + kPageLife; });
  std::erase_if(inputs_, [&](const auto& entry) {
    return !entry.second.permanent && now > entry.second.asked_at + kInputLife;
  });
  // A subscriber fails if too many markers go unread.
  for (auto& [stream, input] : inputs_) {
    if (now > input.taken_at + std::chrono::seconds(2)) refresh(input);
  }
}

}  // namespace framecast::view
