// A sealed connection and its packets, with someone between the ends who has no key and does anything.
#include <sys/socket.h>

#include <set>

#include "engine/net/framed.hpp"
#include "engine/net/tcp.hpp"
#include "fuzz/input.hpp"
#include "mcast/sealing.hpp"

namespace framecast::test {
namespace {

using Wire = std::vector<std::byte>;
constexpr std::size_t kHeaderBytes = mcast::kFixedHeaderBytes + mcast::kSealExtensionBytes;

struct End {
  End(engine::Poller& poller, engine::Association::Terms terms, bool passes_damaged) {
    std::array<int, 2> ends{};
    promise(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    far = engine::Fd(ends[0]);
    connection = std::make_unique<engine::FramedConnection>(
        engine::FramedConnection::Setup{poller, 0, 64, nullptr, passes_damaged, std::move(terms)},
        engine::adopt_tcp(engine::Fd(ends[1])));
  }

  [[nodiscard]] Wire written() const {
    Wire bytes(1000);
    bytes.resize(
        static_cast<std::size_t>(std::max<ssize_t>(recv(far.get(), bytes.data(), bytes.size(), 0), 0)));
    return bytes;
  }

  engine::Fd far;
  std::unique_ptr<engine::FramedConnection> connection;
  std::uint64_t sent = 0;
  std::uint64_t expected = 0;
};

// Mostly as it is, so that the ends get somewhere.
Wire meddle(Wire bytes, std::vector<Wire>& past, Input& input) {
  past.push_back(bytes);
  switch (input.below(16)) {
    case 0: return past[input.below(255) % past.size()];
    case 1: return input.bytes(input.below(255));
    case 2: bytes.resize(input.below(255)); break;
    case 3:
      if (!bytes.empty()) bytes[input.below(255) % bytes.size()] ^= std::byte{input.number<std::uint8_t>()};
      break;
    default: break;
  }
  return bytes;
}

}  // namespace

void fuzz(Input& input) {
  const engine::Key key{1, {}};
  const auto keys = std::make_shared<engine::Keyring>(std::span(&key, 1), Time());
  const bool passes_damaged = input.below(2) == 0;
  mcast::GroupSealer group(keys);
  engine::Poller poller;
  std::array ends{End(poller, group.terms(), passes_damaged),
                  End(poller, mcast::subscribers_terms(keys), passes_damaged)};
  std::unique_ptr<mcast::PacketUnsealer> packets;
  std::set<std::uint64_t> unheard;
  std::vector<Wire> past;
  for (std::uint64_t step = 0; !input.empty(); ++step) {
    End& from = ends.at(step % 2);
    End& to = ends.at(1 - step % 2);
    if (from.connection->send(engine::bytes_of(from.sent))) ++from.sent;
    const Wire bytes = meddle(from.written(), past, input);
    send(to.far.get(), bytes.data(), bytes.size(), 0);
    while (const std::optional<ConstBytes> message = to.connection->receive()) {
      if (!to.connection->intact()) continue;
      std::uint64_t number = 0;
      promise(message->size() == sizeof number);
      std::memcpy(&number, message->data(), sizeof number);
      promise(number < from.sent && (passes_damaged ? number >= to.expected : number == to.expected));
      to.expected = number + 1;
    }

    if (!packets) packets = mcast::PacketUnsealer::of(ends[1].connection->association());
    Wire packet(kHeaderBytes + sizeof step);
    group.seal(Bytes(packet).first(kHeaderBytes), engine::bytes_of(step), &packet[kHeaderBytes]);
    unheard.insert(step);
    packet = meddle(packet, past, input);
    const Bytes header = Bytes(packet).first(std::min(packet.size(), kHeaderBytes));
    if (!packets || packets->unseal(header, Bytes(packet).subspan(header.size())) != engine::Unsealed::good)
      continue;
    std::uint64_t number = 0;
    promise(packet.size() == kHeaderBytes + sizeof number);
    std::memcpy(&number, &packet[kHeaderBytes], sizeof number);
    promise(unheard.erase(number) == 1);
  }
}

}  // namespace framecast::test
