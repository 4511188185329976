#include "cli/publishing.hpp"

#include "cli/signals.hpp"
#include "engine/basics.hpp"
#include "engine/fail.hpp"
#include "pipeline/publish/options.hpp"

namespace framecast::cli {

Publisher open_publisher(const Client& client, const std::string& stream, const Description& description,
                         const SendArguments& arguments) {
  PublisherOptions options = pipeline::describing(arguments.output_options(arguments), description);
  options.source = arguments.source;
  return client.publisher(stream, options);
}

void await_subscribers(Publisher& publisher, const SendArguments& arguments) {
  std::vector<std::string> names = arguments.awaited;
  names.insert(names.end(), arguments.required.begin(), arguments.required.end());
  const Result<> joined = wait_interruptibly(arguments.timeout, [&](Timeout slice) {
    const bool enough = publisher.stats().subscribers >= arguments.wait_for;
    Result<> result =
        enough ? publisher.wait_for(names, slice) : publisher.wait_for(arguments.wait_for, slice);
    return result && !enough ? publisher.wait_for(names, {}) : result;
  });
  if (joined.outcome() == Outcome::failed) throw Error(ErrorCode::system, joined.message());
  if (!joined && stop_signal() == 0) {
    engine::fail(ErrorCode::unreachable, "timed out after {:g} s{}", to_seconds(arguments.timeout),
                 joined.message().empty() ? fmt::format(" with {} of {} subscribers",
                                                        publisher.stats().subscribers, arguments.wait_for)
                                          : ": " + joined.message());
  }
}

std::optional<Slot> await_slot(Publisher& publisher) {
  Result<Slot> slot = wait_interruptibly(kForever, [&](Timeout slice) { return publisher.acquire(slice); });
  if (stop_signal() != 0) return std::nullopt;
  return *std::move(slot);
}

void send_and_finish(std::map<std::string, Publisher>& publishers, const std::function<void()>& send) {
  std::string failure;
  try {
    send();
  } catch (const Error& error) {
    if (stop_signal() == 0) failure = error.what();
  }
  // All end at once, as one subscriber may be waiting for the end of each.
  for (auto& [name, publisher] : publishers)
    std::ignore = failure.empty() ? publisher.finish({}) : publisher.fail(failure, {});
  for (auto& [name, publisher] : publishers) {
    const Result<> finished = finish_interruptibly(std::bind_front(&Publisher::finish, &publisher));
    publisher.abort();
    if (failure.empty() && finished.outcome() == Outcome::failed) failure = finished.message();
  }
  if (!failure.empty()) throw Error(ErrorCode::system, failure);
}

}  // namespace framecast::cli
