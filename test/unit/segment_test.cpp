#include <deque>
#include <random>

#include "mcast/udp/segment_stream.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

using namespace std::chrono_literals;
using mcast::udp::SegmentStream;
using Datagram = std::vector<std::byte>;

Datagram message_of(std::uint64_t number, std::uint32_t peer = 7) {
  mcast::MessageBuffer buffer;
  const std::string text(number * 37 % mcast::kMaxTextBytes, 'x');
  const ConstBytes bytes = mcast::encode({1, 2}, peer, mcast::End{number, text}, buffer);
  return {bytes.begin(), bytes.end()};
}

struct SegmentEnd {
  std::deque<Datagram> out;
  SegmentStream::Send send = [this](ConstBytes datagram) {
    out.emplace_back(datagram.begin(), datagram.end());
  };
  SegmentStream stream{message_of(0), send};
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

TEST_CASE("segments give every message once and in order, over any link", "[segments]") {
  constexpr std::uint64_t kMessages = 300;
  std::mt19937 random(GENERATE(range(1U, 21U)));
  const auto faults = random() % 25;
  const auto happens = [&] { return random() % 100 < faults; };
  std::array<SegmentEnd, 2> ends;
  const auto cross = [&](SegmentEnd& from, SegmentEnd& to, Time now) {
    while (from.sent < kMessages && from.stream.send(message_of(from.sent), now)) ++from.sent;
    from.stream.advance(now);
    while (!from.out.empty()) {
      if (happens()) std::swap(from.out.front(), from.out.back());
      Datagram datagram = from.out.front();
      if (!happens()) from.out.pop_front();
      if (happens()) datagram[random() % datagram.size()] ^= std::byte{4};
      if (happens() || !SegmentStream::recognise(datagram)) continue;
      if (const std::optional<ConstBytes> message = to.stream.receive(datagram, now))
        REQUIRE(std::ranges::equal(*message, message_of(to.received++)));
    }
  };
  for (Time now{}; now < Time(60s); now += 5ms) {
    cross(ends[0], ends[1], now);
    cross(ends[1], ends[0], now);
  }
  for (const SegmentEnd& end : ends) {
    CHECK(end.received == kMessages);
    CHECK(end.stream.flushed());
  }
}

TEST_CASE("a segment for a stream that has gone ends its sender's, and draws no further answer",
          "[segments]") {
  SegmentEnd survivor;
  SegmentEnd other;
  REQUIRE(survivor.stream.send(message_of(1), Time(1s)));
  CHECK(survivor.stream.silent_since() == Time(1s));
  const SegmentStream later(message_of(0, 8), other.send);
  CHECK_FALSE(later.owns(SegmentStream::recognise(survivor.out.front()).value_or(mcast::Prefix())));
  SegmentStream::turn_away(survivor.out.front(), other.send);
  REQUIRE(other.out.size() == 1);
  CHECK(survivor.stream.owns(SegmentStream::recognise(other.out.front()).value_or(mcast::Prefix())));
  CHECK_FALSE(survivor.stream.receive(other.out.front(), Time(2s)));
  CHECK(survivor.stream.ended());
  SegmentStream::turn_away(other.out.front(), survivor.send);
  CHECK(survivor.stream.advance(Time(9s)) == kNever);
  CHECK(survivor.out.size() == 1);
}

}  // namespace
}  // namespace framecast::test
