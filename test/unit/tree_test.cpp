// A tree's ring, its shape, and who may call a forwarder.
#include <deque>
#include <random>

#include "engine/notifier.hpp"
#include "mcast/tcp/tree_links.hpp"
#include "mcast/tree/shape.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

using namespace mcast;
using Numbers = std::vector<std::uint32_t>;

constexpr Identity kTreeIdentity{1, 2};

std::array<std::byte, kFixedHeaderBytes> packet_numbered(std::uint32_t number, Type type = Type::data) {
  std::array<std::byte, kFixedHeaderBytes> packet{};
  encode({kWireVersion, type, number, kTreeIdentity}, {}, {}, packet);
  return packet;
}

Numbers read_ring(const PacketRing& ring, std::uint32_t cursor) {
  Numbers numbers;
  while (const std::optional<ConstBytes> packet = ring.next(cursor))
    numbers.push_back(decode_prefix(*packet).value_or(Prefix()).number);
  return numbers;
}

TEST_CASE("a ring gives its newest packets in order, across holes and wrapping numbers", "[tree]") {
  const std::uint32_t first = GENERATE(0U, UINT32_MAX - 3);
  PacketRing ring(5, kFixedHeaderBytes);
  CHECK(read_ring(ring, first).empty());
  for (const std::uint32_t offset : {0U, 1U, 1U, 2U, 5U, 3U, 6U}) ring.push(packet_numbered(first + offset));
  ring.push(packet_numbered(first + 7, Type::repair));
  ring.push(packet_numbered(first + 7, Type::heartbeat));
  ring.push(packet_numbered(first + 7), packet_numbered(0));  // Too large.
  CHECK(read_ring(ring, first) == Numbers{first + 2, first + 5, first + 6});
  CHECK(read_ring(ring, first + 3) == Numbers{first + 5, first + 6});
  CHECK(read_ring(ring, first + 7).empty());
  CHECK(read_ring(ring, first + 100).empty());

  // After a long stop, numbers that seem old or far ahead are neither.
  const std::uint32_t later = first + 3'000'000'000U;
  ring.push(packet_numbered(later));
  CHECK(read_ring(ring, first + 7) == Numbers{later});
}

TEST_CASE("any tree keeps the lossy below the lossless, and each host to two copies", "[tree]") {
  std::mt19937 random(GENERATE(range(1U, 40U)));
  std::vector<TreeNode> nodes(1 + random() % 100);
  const std::size_t hosts = 1 + random() % 60;
  for (PeerId id = 1; id <= nodes.size(); ++id) {
    nodes[id - 1] = {id,
                     {static_cast<std::uint8_t>(random() % hosts)},
                     static_cast<Tier>(random() % 3),
                     random() % 5 != 0,
                     random() % 20 == 0};
  }
  shape_tree(nodes);
  std::map<PeerId, TreeNode> above;
  std::map<PeerId, std::size_t> far_children;
  std::map<PeerId, std::size_t> children;
  for (const TreeNode& node : nodes) {
    if (node.parent != kEveryone) {
      const TreeNode& parent = above.at(node.parent);
      REQUIRE((parent.forwards && !node.rooted && parent.tier <= node.tier));
      REQUIRE((far_children[parent.id] += parent.host != node.host ? 1U : 0U) <= 2);
      REQUIRE(++children[parent.id] <= kMaxChildren);
    }
    above[node.id] = node;
  }
}

TEST_CASE("forwarders leave half of a range of ports to publishers, and all of a short one", "[tree]") {
  LinkSetup setup{.interface = engine::interface_named("lo")};
  engine::Poller poller;
  const auto open = [&] { return tcp::Forwarder(setup, {16, 0, 16}, poller, 0, kTreeIdentity).offer().port; };
  setup.interface.ports = {7500, 7531};
  CHECK(open() >= 7516);
  setup.interface.ports = {7500, 7530};
  CHECK_THROWS_AS(open(), Error);
}

TEST_CASE("a process has a limited number of forwarders, and gets their places back", "[tree]") {
  const LinkSetup setup{.interface = engine::interface_named("lo")};
  engine::Poller poller;
  std::deque<tcp::Forwarder> all;
  const auto add = [&] { all.emplace_back(setup, Layout{16, 0, 16}, poller, 0, kTreeIdentity); };
  while (all.size() < 32) add();
  CHECK_THROWS_AS(add(), Error);
  all.pop_front();
  CHECK_NOTHROW(add());
}

TEST_CASE("a forwarder gives packets only to a caller that has its pass", "[tree]") {
  const bool has_pass = GENERATE(true, false);
  const bool has_key = GENERATE(true, false);
  const auto keyring = [](std::uint32_t id) {
    const engine::Key key{id};
    return std::make_shared<engine::Keyring>(std::span(&key, 1), Clock::now());
  };
  const LinkSetup parents{.interface = engine::interface_named("lo"), .keys = keyring(1)};
  const LinkSetup childs{.interface = parents.interface, .keys = keyring(has_key ? 1 : 2)};
  engine::Poller poller;
  tcp::Forwarder forwarder(parents, {16, 0, 16}, poller, 1, kTreeIdentity);
  forwarder.keep(packet_numbered(7));
  const TreeReport offer = forwarder.offer();
  tcp::Uplink uplink(childs, poller, 0,
                     {1, parents.interface.address.ip, offer.port, offer.pass + (has_pass ? 0 : 1)},
                     kTreeIdentity, 7);

  bool got = false;
  for (const Time limit = Clock::now() + std::chrono::seconds(20);
       !got && uplink.connection().fault().empty();) {
    REQUIRE(Clock::now() < limit);
    pollfd watched{poller.fd(), POLLIN, 0};
    engine::poll_until({&watched, 1}, limit);
    for (const std::uint64_t tag : poller.ready()) {
      if (tag != 0) forwarder.on_ready(tag);
    }
    forwarder.flush();
    uplink.connection().flush();
    while (uplink.receive()) got = true;
  }
  CHECK(got == (has_pass && has_key));
  CHECK(uplink.attached() == (got ? 1 : 0));
}

}  // namespace
}  // namespace framecast::test
