// Captured packets, in any number: a payload is never more than an IP datagram can hold, and can all be read.
#include "pipeline/files/packets.hpp"

#include "fuzz/input.hpp"

namespace framecast::test {

void fuzz(Input& input) {
  pipeline::PacketDecoder decoder(static_cast<pipeline::PacketDecoder::Link>(input.below(5)));
  std::uint64_t packets = 0;
  for (; !input.empty(); ++packets) {
    const std::vector<std::byte> packet = input.bytes(input.below(256));
    if (const auto datagram = decoder.decode(packet)) {
      const std::vector copy(datagram->payload.begin(), datagram->payload.end());
      promise(copy.size() <= 65527 && (!datagram->cut || copy.empty()));
    }
  }
  promise(decoder.incomplete(0) <= packets);
}

}  // namespace framecast::test
