#pragma once

// What `synchronize` and both kinds of `sub` do.

#include "cli/commands.hpp"
#include "cli/loss.hpp"
#include "cli/signals.hpp"
#include "engine/fail.hpp"
#include "files/frame_sink.hpp"

namespace framecast::cli {

/// Null if nothing is to be written.
inline std::unique_ptr<files::FrameSink> open_sink(const SubArguments& arguments) {
  if (arguments.out.empty()) return nullptr;
  return files::open_sink(
      arguments.out, arguments.force,
      {.stream = arguments.stream, .events = arguments.gathered.empty(), .gathered = arguments.gathered});
}

/// Whether a wait has given its value. Throws if it has failed for more than a loss, or has timed out.
template <class T>
bool carries_on(const Result<T>& result, std::string_view awaited, const SubArguments& arguments) {
  const std::string failure = failure_beyond_loss(result);
  if (!failure.empty()) throw Error(ErrorCode::system, failure);
  if (result.outcome() == Outcome::timed_out && stop_signal() == 0) {
    engine::fail(ErrorCode::unreachable, "timed out after {:g} s waiting for {} on {}{}{}",
                 to_seconds(arguments.timeout), awaited, arguments.stream,
                 result.message().empty() ? "" : ": ", result.message());
  }
  return static_cast<bool>(result);
}

/// Keeps the first failure of several steps, so that a report can come before it.
class FirstFailure {
 public:
  void attempt(const std::function<void()>& step) try { step(); } catch (const Error& error) {
    if (!failure_) failure_ = error;
  }
  void check() const {
    if (failure_) throw Error(*failure_);
  }

 private:
  std::optional<Error> failure_;
};

}  // namespace framecast::cli
