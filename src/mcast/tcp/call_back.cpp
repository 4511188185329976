#include "mcast/tcp/call_back.hpp"

#include <cstring>
#include <deque>
#include <vector>

#include "engine/checksum.hpp"
#include "engine/notifier.hpp"

namespace framecast::mcast::tcp {
namespace {

constexpr std::size_t kMaxCallers = 16;
constexpr Duration kStopCheck = std::chrono::milliseconds(50);

struct Caller {
  std::unique_ptr<engine::ByteStream> stream;
  std::array<std::byte, sizeof(std::uint32_t) + sizeof(Greeting) + engine::kChecksumBytes> said{};
  std::size_t filled = 0;

  // Returns whether it is finished with.
  bool hear(std::uint64_t secret, Calls& calls) {
    filled += stream->read(Bytes(said).subspan(filled));
    if (filled < said.size()) return !stream->ending().why.empty();
    Greeting greeting{};
    const ConstBytes message = ConstBytes(said).subspan(sizeof(std::uint32_t));  // After its length.
    std::memcpy(&greeting, message.data(), sizeof greeting);
    if (engine::has_good_checksum(message) && greeting.secret == secret &&
        greeting.purpose < calls.streams.size())
      calls.streams[greeting.purpose] = std::move(stream);
    return true;
  }
};

}  // namespace

std::shared_ptr<Calls> await_calls(engine::StreamListener& listener, std::uint64_t secret, Time deadline,
                                   const std::stop_token& stop) {
  auto calls = std::make_shared<Calls>();
  std::deque<Caller> callers;
  while (Clock::now() < deadline && !stop.stop_requested()) {
    if (std::unique_ptr<engine::ByteStream> stream = listener.accept())
      callers.push_back({std::move(stream)});
    if (callers.size() > kMaxCallers) callers.pop_front();
    std::vector<pollfd> watched{{listener.fd(), POLLIN, 0}};
    for (auto caller = callers.begin(); caller != callers.end();) {
      if (caller->hear(secret, *calls)) {
        caller = callers.erase(caller);
      } else {
        watched.push_back({caller++->stream->fd(), POLLIN, 0});
      }
    }
    if (calls->streams.front() && calls->streams.back()) return calls;
    engine::poll_until(watched, std::min(deadline, Clock::now() + kStopCheck));
  }
  return nullptr;
}

}  // namespace framecast::mcast::tcp
