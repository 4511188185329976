// A byte stream, cut anywhere, through TCP's framing and a channel's labels.
#include <sys/socket.h>

#include "engine/fail.hpp"
#include "engine/net/framed.hpp"
#include "engine/net/tcp.hpp"
#include "fuzz/input.hpp"
#include "pipeline/channel/intake.hpp"

void framecast::test::fuzz(Input& input) try {
  constexpr std::size_t kLargest = 64;
  std::array<int, 2> ends{};
  promise(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  engine::Poller poller;
  engine::FramedConnection peer({poller, 1, kLargest}, engine::adopt_tcp(engine::Fd(ends[0])));
  engine::FramedConnection connection({poller, 0, kLargest}, engine::adopt_tcp(engine::Fd(ends[1])));
  pipeline::Intake intake(1000, nullptr);
  for (std::uint64_t received = 0; !input.empty() && connection.fault().empty();) {
    const std::vector<std::byte> piece = input.bytes(1 + input.below(255));
    if (input.below(4) == 0) {
      send(ends[0], piece.data(), piece.size(), 0);
    } else {
      peer.send(piece);  // A fuzzer seldom finds a checksum.
    }
    while (const std::optional<ConstBytes> message = connection.receive()) {
      promise(message->size() <= kLargest);
      const std::optional<pipeline::Label> label = pipeline::label_of(*message);
      // Sizes up to the limit are allowed, and only slow.
      if (!label || (label->first > 100'000 && label->first <= limits::kMessageBytes)) continue;
      received += message->size();
      const std::optional<pipeline::Parcel> parcel =
          intake.accept(*label, message->subspan(sizeof *label), 0);
      promise(!parcel || parcel->host.size() <= received);
    }
  }
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the channel fails, which is right.
}
