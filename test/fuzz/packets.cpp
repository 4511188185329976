// Captured packets, in any number: a payload is never more than an IP datagram can hold, and can all be read.
#include "files/datagram_joiner.hpp"
#include "fuzz/input.hpp"

namespace framecast::test {

void fuzz(Input& input) {
  constexpr std::array<std::uint32_t, 10> kLinks{101, 1, 113, 276, 0, 9, 51, 104, 274, 105};
  const std::uint32_t link = kLinks.at(input.below(kLinks.size()));
  files::DatagramJoiner joiner;
  std::uint64_t packets = 0;
  std::uint64_t datagrams = 0;
  const auto take_all = [&] {
    for (; const auto datagram = joiner.next(); ++datagrams) {
      const std::vector copy(datagram->payload.begin(), datagram->payload.end());
      promise(copy.size() <= 65527 && (!datagram->cut || copy.empty()));
    }
  };
  for (; !input.empty(); ++packets) {
    const bool snapped = input.below(8) == 0;
    const std::vector<std::byte> packet = input.bytes(input.below(256));
    const files::Finding found = files::find_udp({packet, snapped, link});
    if (const auto* piece = std::get_if<files::UdpPiece>(&found)) joiner.add(*piece, {});
    take_all();
  }
  joiner.finish();
  take_all();
  const auto [incomplete, mismatched] = joiner.omitted(std::nullopt);
  promise(datagrams + incomplete + mismatched <= packets);
}

}  // namespace framecast::test
