#include "cli/publishing.hpp"

#include "cli/connect.hpp"
#include "engine/fail.hpp"
#include "pipeline/publish/options.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::cli {
namespace {

// Gives a timeout its reason.
Result<> await_count(Publisher& publisher, std::size_t count, Timeout timeout) {
  Result<> result = publisher.wait_for(count, timeout);
  if (result.outcome() != Outcome::timed_out) return result;
  return Result<>(Outcome::timed_out,
                  fmt::format("it has {} of {} subscribers", publisher.stats().subscribers, count));
}

}  // namespace

std::optional<Slot> Output::await_slot() {
  Result<Slot> slot = waiting.wait(kForever, [&](Timeout slice) { return publisher.acquire(slice); });
  if (stop_signal() != 0) return std::nullopt;
  return *std::move(slot);
}

void Output::end(const std::string& failure) {
  std::ignore = failure.empty() ? publisher.finish({}) : publisher.fail(failure, {});
  ending = true;
}

// Not before it is needed, so that a bad file is named even where there is no daemon.
const Client& Publishing::client() {
  if (!client_) client_ = connect_within(arguments_.timeout, arguments_.client);
  return *client_;
}

Output& Publishing::open(const std::string& stream, const Description& description, std::uint64_t source) {
  outputs_.remove_if([&](Output& output) {
    const Result<> finished = output.ending ? output.publisher.finish({}) : Result<>(Outcome::timed_out);
    if (finished.outcome() != Outcome::timed_out) close(output, finished);
    return finished.outcome() != Outcome::timed_out;
  });
  PublisherOptions options = pipeline::describing(arguments_.output_options(arguments_), description);
  options.source = source;
  options.live = live_;
  options.patient = !live_ && !arguments_.stall_limit;
  return outputs_.emplace_back(Output{stream, client().publisher(stream, options), source});
}

void Publishing::await_subscribers(Output& output) const {
  Publisher& publisher = output.publisher;
  std::vector<std::string> names = arguments_.awaited;
  names.insert(names.end(), arguments_.required.begin(), arguments_.required.end());
  const std::size_t count = arguments_.wait_for.value_or(live_ || !names.empty() ? 0 : 1);
  const Result<> joined = output.waiting.wait(arguments_.timeout, [&](Timeout slice) {
    const bool enough = publisher.stats().subscribers >= count;
    Result<> result = enough ? publisher.wait_for(names, slice) : await_count(publisher, count, slice);
    return result && !enough ? publisher.wait_for(names, {}) : result;
  });
  if (joined.outcome() == Outcome::failed) throw Error(ErrorCode::system, joined.message());
  if (!joined && stop_signal() == 0) {
    engine::fail(ErrorCode::unreachable, "timed out after {:g} s on {}: {}", to_seconds(arguments_.timeout),
                 output.stream, joined.message());
  }
}

// One that is stopped leaves the registry, and will come when it goes on. One that has been listed for longer
// than a lease, and has not come, has turned this publisher down.
void Publishing::await_audience_of(const Output& other, Output& output) {
  if (live_) return;
  Time all_listed_since = Clock::now();
  std::ignore = output.waiting.wait(arguments_.stall_limit.value_or(kForever), [&](Timeout slice) {
    const std::uint64_t awaited = other.publisher.stats().lossless_subscribers;
    const std::uint64_t joined = output.publisher.stats().lossless_subscribers;
    if (joined >= awaited) return Result<>(std::monostate());
    if (lossless_listed(output.stream) < awaited) all_listed_since = Clock::now();
    if (Clock::now() > all_listed_since + control::kLease + control::kReportInterval)
      return Result<>(std::monostate());
    std::this_thread::sleep_for(slice);
    return Result<>(Outcome::timed_out,
                    fmt::format("its next run has {} of {} lossless subscribers", joined, awaited));
  });
}

// None is listed while the registry is away.
std::uint64_t Publishing::lossless_listed(const std::string& stream) try {
  std::uint64_t count = 0;
  for (const control::Stream& listed : pipeline::Runtime::of(client())->control().list(stream)) {
    for (const control::Member& member : listed.subscribers)
      count += member.counters.delivery == Delivery::lossless ? 1 : 0;
  }
  return count;
} catch (const Error& error) {
  if (error.code() != ErrorCode::unreachable) throw;
  return 0;
}

void Publishing::close(Output& output, const Result<>& finished) {
  output.publisher.abort();
  sent_[output.stream].add(output.publisher);
  if (failure_.empty() && finished.outcome() == Outcome::failed) failure_ = finished.message();
}

void Publishing::run(const std::function<void()>& send) {
  std::string failure;
  try {
    send();
  } catch (const Error& error) {
    if (stop_signal() == 0) failure = failure_ = error.what();
  }
  // All end at once, as one subscriber may be waiting for the end of each.
  for (Output& output : outputs_) output.end(failure);
  for (Output& output : outputs_)
    close(output, output.waiting.finish(std::bind_front(&Publisher::finish, &output.publisher)));
  if (!failure_.empty()) throw Error(ErrorCode::system, failure_);
}

}  // namespace framecast::cli
