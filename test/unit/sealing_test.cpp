// Keys, seals and associations, against someone who can read, alter and repeat all that is sent.
#include <random>

#include "control/key_policy.hpp"
#include "control/registry.hpp"
#include "mcast/sealing.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

using engine::Association;
using engine::Keyring;
using engine::Unsealed;
using Wire = std::vector<std::byte>;

std::shared_ptr<Keyring> ring_of(const engine::Key& key) {
  return std::make_shared<Keyring>(std::span(&key, 1), Clock::now());
}

/// A publisher's link and one subscriber, which have exchanged openings and a first message.
struct SealedLink {
  explicit SealedLink(mcast::GroupSealer& group, const std::shared_ptr<Keyring>& keys)
      : publisher(group.terms()), subscriber(mcast::subscribers_terms(keys)) {
    REQUIRE((publisher.on_opening(subscriber.opening()) && subscriber.on_opening(publisher.opening())));
    CHECK(mcast::PacketUnsealer::of(&subscriber) == nullptr);
    Wire welcome = message_from(publisher);
    REQUIRE(subscriber.unseal(welcome) == Unsealed::good);
    packets = mcast::PacketUnsealer::of(&subscriber);
  }

  static Wire message_from(Association& end) {
    Wire sealed(8 + engine::kSealBytes);
    end.seal(engine::bytes_of(std::uint64_t{42}), {}, sealed.data());
    return sealed;
  }

  [[nodiscard]] Unsealed hear(Wire packet) const {
    const Bytes header = Bytes(packet).first(std::min(packet.size(), kHeaderBytes));
    return packets->unseal(header, Bytes(packet).subspan(header.size()));
  }

  static constexpr std::size_t kHeaderBytes = mcast::kFixedHeaderBytes + mcast::kSealExtensionBytes;
  Association publisher;
  Association subscriber;
  std::unique_ptr<mcast::PacketUnsealer> packets;
};

// Of zeros, so two with one key and nonce would be alike.
template <class Sealer>
Wire packet_from(Sealer& sealer) {
  Wire packet(SealedLink::kHeaderBytes + 40);
  const Bytes payload = Bytes(packet).subspan(SealedLink::kHeaderBytes);
  sealer.seal(Bytes(packet).first(SealedLink::kHeaderBytes), payload, payload.data());
  return packet;
}

TEST_CASE("a replay window lets no counter in twice, and every recent one in once", "[sealing]") {
  using engine::ReplayWindow;
  std::mt19937_64 random(GENERATE(range(0U, 10U)));
  const std::uint64_t first = random() % 1000;
  ReplayWindow window(first);
  std::set<std::uint64_t> seen;
  std::uint64_t highest = first;
  std::size_t wrong = 0;
  for (int step = 0; step < 20'000; ++step) {
    const std::uint64_t reach = std::uint64_t{1} << (random() % 15);
    const std::uint64_t counter =
        random() % 8 == 0 ? highest + random() % reach : highest - std::min(highest, random() % reach);
    const bool fresh = counter >= first && !seen.contains(counter) && counter + ReplayWindow::kSpan > highest;
    wrong += window.fresh(counter) != fresh ? 1U : 0U;
    if (!fresh) continue;
    window.mark(counter);
    seen.insert(counter);
    highest = std::max(highest, counter);
  }
  CHECK(wrong == 0);
}

TEST_CASE("a new key is accepted at once, used after its notice, and then ends the old one", "[sealing]") {
  const Time start = Clock::now();
  const engine::Key old{1, engine::random_secret()};
  const engine::Key fresh{2, engine::random_secret()};
  Keyring keys({&old, 1}, start);
  keys.add(fresh, start);
  keys.add(old, start);  // As from an answer that comes late.
  CHECK(keys.for_unsealing(2, start) == fresh.secret);
  CHECK(keys.for_sealing(start + Keyring::kNotice - Duration(1)) == old);
  CHECK_FALSE(keys.seals_with(1));
  CHECK(keys.for_sealing(start + Keyring::kNotice) == fresh);
  const Time end = start + Keyring::kNotice + Keyring::kOverlap;
  CHECK(keys.for_unsealing(1, end - Duration(1)) == old.secret);
  CHECK_FALSE(keys.for_unsealing(1, end));
  CHECK_FALSE(keys.for_unsealing(3, start));

  Keyring joiner(std::array{old, fresh}, start);
  CHECK(joiner.for_sealing(start) == fresh);
  CHECK((joiner.for_unsealing(1, start) && !joiner.for_unsealing(1, end)));
}

TEST_CASE("a packet is refused if any bit is changed, or it is cut, repeated or another's", "[sealing]") {
  const auto keys = ring_of({1, engine::random_secret()});
  mcast::GroupSealer group(keys);
  mcast::GroupSealer other_group(keys);
  const Wire before_joining = packet_from(group);
  const SealedLink link(group, keys);
  const SealedLink other_link(group, keys);
  mcast::PeerSeal own(link.publisher);
  mcast::PeerSeal others(other_link.publisher);
  mcast::PeerSeal own_feedback(link.subscriber);

  const Wire packet = GENERATE(true, false) ? packet_from(group) : packet_from(own);
  std::size_t accepted = 0;
  for (std::size_t bit = 0; bit < 8 * packet.size(); ++bit) {
    Wire altered = packet;
    altered[bit / 8] ^= std::byte{1} << (bit % 8);
    accepted += link.hear(altered) == Unsealed::good ? 1U : 0U;
    accepted += link.hear({packet.data(), packet.data() + bit / 8}) == Unsealed::good ? 1U : 0U;
  }
  CHECK(accepted == 0);
  CHECK(link.hear(before_joining) == Unsealed::replayed);
  packet_from(other_group);
  for (const Wire& stray : {packet_from(other_group), packet_from(others), packet_from(own_feedback)})
    CHECK(link.hear(stray) == Unsealed::forged);
  CHECK(link.hear(packet) == Unsealed::good);  // None of those has changed anything.
  CHECK(link.hear(packet) == Unsealed::replayed);

  mcast::GroupSealer unknown(ring_of({2, engine::random_secret()}));
  CHECK(link.hear(packet_from(unknown)) == Unsealed::no_key);
}

TEST_CASE("no two packets under one key share a keystream, across links, peers and directions", "[sealing]") {
  const engine::Key key{1, engine::random_secret()};
  std::set<Wire> payloads;
  for (int restart = 0; restart < 20; ++restart) {
    const auto keys = ring_of(key);
    mcast::GroupSealer group(keys);
    const SealedLink link(group, keys);
    mcast::PeerSeal repairs(link.publisher);
    for (int count = 0; count < 20; ++count) {
      for (const Wire& packet : {packet_from(group), packet_from(repairs), packet_from(link.packets->peer())})
        payloads.emplace(packet.begin() + SealedLink::kHeaderBytes, packet.end());
    }
  }
  CHECK(payloads.size() == std::size_t{20} * 20 * 3);
}

TEST_CASE("a connection's messages count only in order, once, and in that connection", "[sealing]") {
  const auto keys = ring_of({1, engine::random_secret()});
  mcast::GroupSealer group(keys);
  SealedLink link(group, keys);
  const auto hear = [](Association& end, Wire message) { return end.unseal(message); };
  const Wire first = SealedLink::message_from(link.subscriber);
  const Wire second = SealedLink::message_from(link.subscriber);
  CHECK(hear(link.publisher, second) == Unsealed::forged);
  CHECK(hear(link.subscriber, second) == Unsealed::forged);
  CHECK(hear(link.publisher, first) == Unsealed::good);
  CHECK(hear(link.publisher, first) == Unsealed::replayed);
  CHECK(hear(link.publisher, second) == Unsealed::good);

  Association later(group.terms());
  REQUIRE(later.on_opening(link.subscriber.opening()));
  CHECK(hear(later, first) == Unsealed::forged);

  // The opening says where the group's counters start.
  Association publisher(group.terms());
  Association subscriber(mcast::subscribers_terms(keys));
  Wire opening(publisher.opening().begin(), publisher.opening().end());
  opening[opening.size() - Association::kSaltBytes - 2] ^= std::byte{1};
  REQUIRE((subscriber.on_opening(opening) && publisher.on_opening(subscriber.opening())));
  CHECK(hear(subscriber, SealedLink::message_from(publisher)) == Unsealed::forged);
  CHECK(mcast::PacketUnsealer::of(&subscriber) == nullptr);
}

TEST_CASE("to a subscriber that knows no seals, a publisher's opening says why it is refused", "[sealing]") {
  const mcast::GroupSealer group(ring_of({1, engine::random_secret()}));
  const Association publisher(group.terms());
  const mcast::Message message = mcast::decode_message(publisher.opening()).value_or(mcast::Message());
  check_contains(std::string(std::get<mcast::Refuse>(message.body).reason), "newer Framecast");
}

TEST_CASE("a publisher's key changes just when those who may have it do", "[sealing]") {
  using namespace control;
  Access access{{{.name = "camera", .publish = {"*"}},
                 {.name = "viewer", .token = "first", .subscribe = {"camera/*"}},
                 {.name = "other", .subscribe = {"camera/*"}}}};
  const KeyPolicy policy(access, {.tls = true, .clear_streams = {"open/*"}});
  Registry registry([](const std::string&, MemberId) {});
  const Time now = Clock::now();
  Enrolment camera{"camera/a", {.id = 1}, Description{.frame_bytes = 1}};
  const auto open = [&](Registry& at, Enrolment& publisher) {
    policy.apply(publisher);
    return publisher.grant.emplace(at.enrol(publisher, now).grants.at(publisher.member.id));
  };
  const auto keys_at = [&](Time time) {
    Enrolment viewer{"camera/a", {.id = 2}};
    policy.apply(viewer);
    return registry.enrol(viewer, time).grants[1].keys;
  };
  const control::Grant first = open(registry, camera);
  REQUIRE(first.sealed());
  CHECK(keys_at(now) == first.keys);
  access.clients[0].subscribe = {"results"};
  std::swap(access.clients[1], access.clients[2]);
  CHECK(open(registry, camera) == first);
  Registry restarted([](const std::string&, MemberId) {});
  CHECK(open(restarted, camera) == first);

  GENERATE(true, false) ? access.clients.pop_back() : void(access.clients.back().token = "second");
  CHECK(keys_at(now).empty());  // A newcomer could be gone again before the key has changed.
  CHECK(open(restarted, camera).keys != first.keys);
  const control::Grant second = open(registry, camera);
  CHECK(second.keys.at(0).secret != first.keys.at(0).secret);
  CHECK(registry.view("camera/a").publishers.at(0).key_id == second.key_id);
  CHECK(keys_at(now) == std::vector{first.keys.at(0), second.keys.at(0)});
  CHECK(keys_at(now + kLease) == second.keys);

  camera.member.endpoints = {{.transport = Transport::udp}};
  check_contains(error_of([&] { open(registry, camera); }), "needs a newer Framecast");
  for (MemberId id = 10;
       const auto& [record, sealed] :
       {std::pair("open/a", false), std::pair("open/a:open/b", false), std::pair("open/a:shut", true)}) {
    Enrolment publisher{record, {.id = ++id}, Description{.frame_bytes = 1}};
    CHECK(open(registry, publisher).sealed() == sealed);
  }
  Enrolment once_clear{"camera/b", {.id = 20}, Description{.frame_bytes = 1}, control::Grant()};
  check_contains(error_of([&] { open(registry, once_clear); }), "does not allow");
}

}  // namespace
}  // namespace framecast::test
