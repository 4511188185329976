// A segment stream, against a peer that sends anything with a good checksum.
#include "fuzz/input.hpp"
#include "mcast/udp/segment_stream.hpp"

void framecast::test::fuzz(Input& input) {
  using namespace mcast;
  using udp::SegmentStream;
  MessageBuffer buffer;
  const ConstBytes message = encode({1, 2}, 3, Welcome{}, buffer);
  std::vector<std::byte> sent;
  const auto send = [&](ConstBytes segment) {
    promise(SegmentStream::recognise(segment).has_value());
    sent.assign(segment.begin(), segment.end());
  };
  SegmentStream stream(message, send);
  stream.send(message, {});
  for (Time now{}; !input.empty(); now += std::chrono::milliseconds(input.below(100))) {
    if (input.below(2) == 0) stream.send(message, now);
    promise(stream.advance(now) > now);

    // Its own last segment, of any length and with any end, gets past the first checks.
    std::vector<std::byte> datagram = sent;
    datagram.resize(input.number<std::uint16_t>() % (2 * kMaxMessageBytes));
    for (const std::byte byte : input.bytes(input.below(16))) datagram.push_back(byte);
    datagram.resize(datagram.size() + engine::kChecksumBytes);
    engine::write_checksum(datagram);
    const std::optional<Prefix> prefix = SegmentStream::recognise(datagram);
    if (!prefix) continue;
    if (!stream.owns(*prefix) || input.below(8) == 0) {
      SegmentStream::turn_away(datagram, send);
    } else if (const std::optional<ConstBytes> received = stream.receive(datagram, now)) {
      promise(received->size() <= kMaxMessageBytes && !stream.ended());
    }
  }
}
