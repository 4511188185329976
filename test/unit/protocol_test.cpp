// What the protocol makes of input that no honest peer sends. The simulator covers honest ones.
#include "mcast/protocol/receiver.hpp"
#include "mcast/protocol/sender.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

using namespace mcast;
using namespace std::chrono_literals;

constexpr Identity kIdentity{1, 2};
constexpr Layout kLayout{.frame_bytes = 100, .control_bytes = 4, .fragment_bytes = 32};
constexpr Time kNow{1s};

std::vector<std::byte> message(const Body& body, Identity identity = kIdentity) {
  MessageBuffer buffer;
  const ConstBytes bytes = encode(identity, 1, body, buffer);
  return {bytes.begin(), bytes.end()};
}

struct JoinedReceiver : ReceiverPort {
  explicit JoinedReceiver(Delivery given = Delivery::lossless) : delivery(given) {
    receiver.session().on_connect();
    receiver.on_message(message(Welcome{.slots = 2}), kNow);
    offer({{kWireVersion, Type::heartbeat, 0, kIdentity}}, 32);
    receiver.advance(kNow, 8);
    receiver.on_message(message(Start{10, 0}), kNow);
  }

  bool tell(ConstBytes /*message*/) override { return true; }
  bool feed_back(std::uint32_t /*port*/, ConstBytes /*message*/) override { return true; }
  bool read(const Fetch& fetch) override {
    fetches.push_back(fetch);
    return true;
  }

  bool offer(const Header& header, std::size_t payload_bytes) {
    std::array<std::byte, 112> bytes{};
    encode(header.prefix, header.position, header.frame, bytes);
    return receiver.on_packet(bytes, payload_bytes, kNow).has_value();
  }

  bool fragment(Position position, std::uint32_t frame_bytes, std::size_t payload_bytes) {
    return offer({{kWireVersion, Type::data, 0, kIdentity}, position, {frame_bytes}}, payload_bytes);
  }

  Delivery delivery;
  std::vector<Fetch> fetches;
  Receiver receiver{{.identity = kIdentity,
                     .layout = kLayout,
                     .interest = {.delivery = delivery, .slots = 2},
                     .silence_limit = 5s,
                     .ring_entries = 8,
                     .can_read = true},
                    *this,
                    kNow};
};

TEST_CASE("a packet that could put bytes in the wrong place is counted and dropped", "[protocol]") {
  JoinedReceiver end;
  const std::array<std::byte, 5> long_control{};
  REQUIRE(end.fragment({10, 0}, 100, 32));
  CHECK_FALSE(end.offer({{kWireVersion, Type::data, 0, {9, 2}}, {10, 32}, {100}}, 32));  // Another stream.
  CHECK_FALSE(end.offer({{kWireVersion, Type::data, 0, {1, 9}}, {10, 32}, {100}}, 32));  // Another epoch.
  CHECK_FALSE(end.offer({{1, Type::data, 0, kIdentity}, {10, 32}, {100}}, 32));
  CHECK_FALSE(end.offer({{kWireVersion, Type::bye, 0, kIdentity}, {10, 32}, {100}}, 32));
  CHECK_FALSE(end.offer({{kWireVersion, Type::data, 0, kIdentity}, {11, 0}, {100, 0, 0, long_control}}, 32));
  CHECK_FALSE(end.offer({{kWireVersion, Type::heartbeat, 0, kIdentity}, {13, 0}}, 0));  // Beyond the credit.
  CHECK_FALSE(end.fragment({12, 0}, 100, 32));                                          // Likewise.
  CHECK_FALSE(end.fragment({11, 0}, 101, 32));                                          // Larger than a slot.
  CHECK_FALSE(end.fragment({10, 32}, 90, 32));    // Not the size that the frame had.
  CHECK_FALSE(end.fragment({10, 33}, 100, 32));   // Between fragments.
  CHECK_FALSE(end.fragment({10, 128}, 100, 32));  // Past the end.
  CHECK_FALSE(end.fragment({10, 32}, 100, 31));   // Cut short.
  CHECK_FALSE(end.fragment({10, 96}, 100, 32));   // Too long for the tail.
  CHECK_FALSE(end.receiver.on_packet({}, 0, kNow));
  CHECK(end.receiver.counters().rejected == 14);

  CHECK_FALSE(end.fragment({10, 0}, 100, 32));
  CHECK(end.receiver.counters().duplicates == 1);
  CHECK(end.fragment({10, 32}, 100, 32));
  CHECK(end.fragment({10, 96}, 100, 4));
  CHECK_FALSE(end.receiver.pop());
  CHECK(end.fragment({10, 64}, 100, 32));
  CHECK(end.receiver.pop());
}

TEST_CASE("packed frames are taken as far as they are sound, and never by their header alone", "[protocol]") {
  JoinedReceiver end;
  std::array<std::byte, 512> bytes{};
  const auto packet = [&](std::initializer_list<std::uint32_t> further) {
    PacketBatch batch(Bytes(bytes).first(112), 112, {Bytes(bytes).subspan(112), 400});
    batch.add({kWireVersion, Type::data, 0, kIdentity}, {10, 0}, {8}, {kEveryone, 8, bytes.data()});
    for (const std::uint32_t size : further) batch.pack({size}, bytes.data());
    return ConstBytes(bytes).first(112 + batch.packets()[0].bytes);
  };
  const auto landings = [&](ConstBytes whole) {
    int count = 0;
    end.receiver.on_whole_packet(whole, kNow, [&](const Landing&, ConstBytes) { ++count; });
    return count;
  };
  CHECK_FALSE(end.receiver.on_packet(packet({8}).first(112), 8, kNow));
  CHECK(landings(packet({8}).first(160)) == 0);  // Cut short.
  CHECK(landings(packet({101})) == 1);           // The second is larger than a slot.
  CHECK(landings(packet({8, 8})) == 1);          // The first has come already, and the third has no credit.
  CHECK(end.receiver.counters().rejected == 4);
  CHECK(end.receiver.counters().duplicates == 1);
}

TEST_CASE("a grant fetches only what is missing, and the frame waits for the READs", "[protocol]") {
  JoinedReceiver end;
  const auto grant = [&](Gap range, std::uint32_t bytes) {
    end.receiver.on_message(message(Grant{0, range, 1000, 7, {bytes}}), kNow);
  };
  grant({10, 0, 200}, 100);
  grant({10, 0, 50}, 100);
  grant({10, 0, 200}, 200);
  grant({12, 0, 100}, 100);
  CHECK(end.receiver.counters().rejected == 4);

  end.fragment({10, 32}, 100, 32);
  grant({10, 0, 100}, 100);
  grant({10, 0, 100}, 100);
  REQUIRE(end.fetches.size() == 2);
  CHECK(std::tuple(end.fetches[0].offset, end.fetches[0].bytes, end.fetches[0].address) ==
        std::tuple(0, 32, 1000));
  CHECK(std::tuple(end.fetches[1].offset, end.fetches[1].bytes, end.fetches[1].address) ==
        std::tuple(64, 36, 1064));
  CHECK_FALSE(end.fragment({10, 0}, 100, 32));
  end.receiver.on_read(10);
  CHECK_FALSE(end.receiver.pop());
  end.receiver.on_read(10);
  CHECK(end.receiver.pop());
}

TEST_CASE("a lossy subscriber takes no grant, and no leap that no stream could make", "[protocol]") {
  JoinedReceiver end(Delivery::best_effort);
  end.receiver.on_message(message(Grant{0, {10, 0, 100}, 1000, 7, {100}}), kNow);
  CHECK(end.fetches.empty());
  CHECK_FALSE(end.fragment({UINT64_MAX, 0}, 8, 8));
  end.receiver.on_message(message(Gone{UINT64_MAX}), kNow);
  CHECK(end.fragment({10, 0}, 8, 8));
}

TEST_CASE("a publisher of another version, or with a feature that is needed, is named", "[protocol]") {
  std::vector<std::byte> future = message(Welcome{});
  future[2] = std::byte{9};
  JoinedReceiver newer;
  newer.receiver.on_message(future, kNow);
  check_contains(newer.receiver.session().why(),
                 "the subscriber has wire version 2 and the publisher version 9");

  JoinedReceiver end;
  end.receiver.on_message(message(Welcome{.features = 1U << 31U}), kNow);
  CHECK(end.receiver.session().state() == Session::State::running);
  end.receiver.on_message(message(Welcome{.features = 1ULL << 33U}), kNow);
  check_contains(end.receiver.session().why(), "the publisher needs the wire features 0x200000000");
}

TEST_CASE("a hang-up that comes with the last frame and the end is no failure", "[protocol]") {
  JoinedReceiver end;
  end.fragment({10, 0}, 8, 8);
  end.receiver.on_message(message(End{11}), kNow);
  end.receiver.session().on_close("closed");
  CHECK(end.receiver.pop());
  end.receiver.advance(kNow, 8);
  CHECK(end.receiver.session().cause() == Session::Cause::finished);
}

TEST_CASE("a publisher that falls silent fails the stream at the limit", "[protocol]") {
  JoinedReceiver end;
  CHECK(end.receiver.advance(kNow + 4s, 8) == kNow + 5s);
  end.receiver.advance(kNow + 5s, 8);
  check_contains(end.receiver.session().why(), "nothing from the publisher for 5 s");
}

struct OpenSender : SenderPort {
  explicit OpenSender(bool has_tree = false) : by_tree(has_tree) { sender.on_connect(1, kNow); }

  bool tell(PeerId /*peer*/, ConstBytes bytes) override {
    const Body body = decode_message(bytes).value_or(Message()).body;
    if (const auto* refusal = std::get_if<Refuse>(&body)) refused = refusal->reason;
    if (std::holds_alternative<Grant>(body)) ++grants;
    if (const auto* welcome = std::get_if<Welcome>(&body)) agreed = welcome->features;
    return has_room;
  }
  void route(PeerId /*peer*/, std::uint32_t /*repair_port*/, std::size_t /*bytes_in_flight*/) override {}
  void close(PeerId /*peer*/) override { closed = true; }

  void send_one_frame() {
    sender.on_message(
        1,
        message(Hello{
            .ticket = 5, .layout = kLayout, .ring_entries = 8, .can_read = 1, .interest = {.slots = 2}}),
        kNow);
    sender.on_message(1, message(Ready{}), kNow);
    poll(kNow);
    sender.on_message(1, message(Status{0, 2, 8}), kNow);
    dispatcher.dispatch(
        {{100}, payload.data(), dispatcher.slot_table().acquire([](SlotId) { return true; }).value_or(9)},
        kNow);
    poll(kNow);
  }

  void poll(Time now) {
    sender.exchange(0, now);
    std::array<std::byte, 800> headers{};
    PacketBatch batch(headers, kLayout.header_bytes());
    sender.fill(batch, now);
  }

  std::array<std::byte, 100> payload{};
  std::string refused;
  int grants = 0;
  std::uint64_t agreed = 0;
  bool closed = false;
  bool has_room = true;
  Dispatcher dispatcher{{.slots = 2, .stall_limit = 5s}};
  bool by_tree;
  Sender sender{
      {{kIdentity, 5, kLayout, {.slots = 2}}, !by_tree, by_tree, 0, nullptr, {}, by_tree}, dispatcher, *this};
};

TEST_CASE("a caller that is no subscriber of this stream is refused, with the reason", "[protocol]") {
  std::vector<std::byte> future = message(Hello{.ticket = 5, .layout = kLayout});
  future[2] = std::byte{9};
  const std::vector<std::pair<std::vector<std::byte>, std::string>> cases{
      {message(Hello{.ticket = 6, .layout = kLayout}), "no ticket"},
      {message(Hello{.ticket = 5, .layout = kLayout}, {1, 3}), "no ticket"},
      {message(Ready{}), "no ticket"},
      {message(Hello{.ticket = 5}), "another frame or packet size"},
      {message(Hello{.ticket = 5, .layout = kLayout, .interest = {.delivery = Delivery{9}, .slots = 1}}),
       "unknown delivery"},
      {future, "the publisher has wire version 2 and the subscriber version 9"},
      {message(Hello{.ticket = 5, .features = 1ULL << 40U, .layout = kLayout}),
       "needs the wire features 0x10000000000"},
      {message(Hello{.ticket = 5, .layout = kLayout, .name = "\xff", .interest = {.slots = 1}}), "not UTF-8"},
      {std::vector<std::byte>(30), "malformed"}};
  for (const auto& [bytes, reason] : cases) {
    OpenSender end;
    end.sender.on_message(1, bytes, kNow);
    check_contains(end.refused, reason);
    CHECK(end.closed);
  }
}

TEST_CASE("peers agree on the features that both know", "[protocol]") {
  const std::uint64_t offered = GENERATE(0U, 0xFFFFFFFCU, 0xFFFFFFFFU);
  OpenSender end(true);
  end.sender.on_message(
      1, message(Hello{.ticket = 5, .features = offered, .layout = kLayout, .interest = {.slots = 1}}), kNow);
  CHECK_FALSE(end.closed);
  CHECK(end.agreed == (offered & feature::kKnown));
}

TEST_CASE("feedback about what was never sent frees no slot and grants nothing", "[protocol]") {
  OpenSender end;
  end.send_one_frame();
  end.sender.on_datagram(message(Status{2, 4, 8}), kNow);
  end.sender.on_datagram(message(Status{1, 4, 8}, {9, 2}), kNow);
  end.sender.on_datagram(message(Nak{0, 4, {{{1, 0, 32}, {0, 5, 32}, {0, 64, 32}, {0, 128, 160}}}}), kNow);
  end.poll(kNow);
  CHECK(end.sender.counters().rejected == 5);
  CHECK(end.dispatcher.slot_table().free() == 1);
  CHECK(end.grants == 0);
}

TEST_CASE("a granted slot stays pinned until the dropped subscriber's queue pair is gone", "[protocol]") {
  OpenSender end;
  end.send_one_frame();
  end.sender.on_message(1, message(Nak{0, 1, {{{0, 0, Gap::kToEnd}}}}), kNow);
  end.poll(kNow);
  CHECK(end.grants == 1);
  for (Time now = kNow; now <= kNow + 5s; now += kIdleHeartbeat) end.poll(now);
  CHECK(end.closed);
  CHECK(end.dispatcher.slot_table().free() == 1);
  end.sender.on_close(1, "");
  CHECK(end.sender.exchange(0, kNow + 5s) == kNow + 5s);  // It asks for another poll at once.
  end.poll(kNow + 5s);
  CHECK(end.dispatcher.slot_table().free() == 2);
}

TEST_CASE("a subscriber that is cut off keeps its place, and is sent nothing", "[protocol]") {
  OpenSender end;
  end.send_one_frame();
  end.sender.on_message(1, message(Nak{0, 1, {{{0, 0, Gap::kToEnd}}}}), kNow);
  end.sender.on_close(1, "", Hangup::cut_off);
  Time now = kNow;
  for (; now < kNow + 5s; now += kIdleHeartbeat) end.poll(now);
  CHECK(end.sender.counters().repair_fragments == 0);
  CHECK(end.dispatcher.slot_table().free() == 1);
  for (int turn = 0; turn < 2; ++turn) end.poll(now);
  CHECK(end.dispatcher.slot_table().free() == 2);
}

TEST_CASE("a subscriber that is too many notes behind is dropped, even while it is cut off", "[protocol]") {
  OpenSender end;
  end.send_one_frame();
  if (GENERATE(false, true)) {
    end.sender.on_close(1, "", Hangup::cut_off);
  } else {
    end.has_room = false;
  }
  const auto stream_event = std::make_shared<const EventLog::Content>();
  for (std::size_t posted = 0; posted < limits::kUnreadMarkers; ++posted) end.dispatcher.post(stream_event);
  end.poll(kNow);
  CHECK(end.dispatcher.subscribers() == 1);
  end.dispatcher.post(stream_event);
  end.poll(kNow);
  CHECK(end.dispatcher.subscribers() == 0);
  check_contains(end.sender.membership().take_departures().at(0).cause,
                 "more than 65536 markers, or 256 MiB of them, behind");
}

TEST_CASE("past the limit a new subscriber is refused, but not one that joins again", "[protocol]") {
  OpenSender end;
  const auto join = [&](PeerId peer, Interest interest) {
    end.sender.on_connect(peer, kNow);
    end.sender.on_message(peer, message(Hello{.ticket = 5, .layout = kLayout, .interest = interest}), kNow);
    end.sender.on_message(peer, message(Ready{}), kNow);
  };
  for (PeerId peer = 1; peer <= limits::kSubscribers; ++peer) join(peer, {.subscriber = peer, .slots = 1});
  join(2000, {.subscriber = 7, .slots = 1, .resume_sequence = 0});
  end.poll(kNow);
  CHECK(end.refused.empty());
  join(2001, {.subscriber = 2001, .slots = 1});
  end.poll(kNow);
  check_contains(end.refused, "its limit of 1024 subscribers");
}

TEST_CASE("lossy subscribers' own lanes share one budget of slots, and each gets its turn", "[protocol]") {
  struct Port : SenderPort {
    bool tell(PeerId /*peer*/, ConstBytes /*message*/) override { return true; }
    void route(PeerId /*peer*/, std::uint32_t /*repair_port*/, std::size_t /*bytes_in_flight*/) override {}
    void close(PeerId /*peer*/) override {}
  } port;
  Dispatcher dispatcher({.slots = 4, .stall_limit = 5s});
  Sender sender({{kIdentity, 5, kLayout, {.slots = 4}}, false, true}, dispatcher, port);
  const std::array<std::byte, 100> payload{};
  // Each becomes ready at another frame, and nothing is sent meanwhile.
  for (PeerId peer = 1; peer <= 8; ++peer) {
    sender.on_connect(peer, kNow);
    sender.on_message(
        peer, message(Hello{.ticket = 5, .layout = kLayout, .interest = {peer, Delivery::latest, 4}}), kNow);
    sender.on_message(peer, message(Ready{}), kNow);
    sender.exchange(0, kNow);
    sender.on_message(peer, message(Status{0, 4, 8}), kNow);
    const std::optional<SlotId> slot = dispatcher.slot_table().acquire([](SlotId) { return true; });
    REQUIRE(slot);
    dispatcher.dispatch({{.bytes = 100, .sequence = peer}, payload.data(), slot.value_or(0)}, kNow);
    sender.exchange(0, kNow);
    CHECK(dispatcher.slot_table().free() >= 2);
  }
  std::set<PeerId> served;
  std::array<std::byte, 9600> headers{};
  for (int round = 0; round < 2; ++round) {
    PacketBatch batch(headers, kLayout.header_bytes());
    sender.fill(batch, kNow);
    for (const PacketBatch::Packet& packet : batch.packets()) {
      if (!packet.heartbeat) served.insert(packet.to);
    }
    sender.exchange(0, kNow);
  }
  CHECK(served.size() == 8);
}

}  // namespace
}  // namespace framecast::test
