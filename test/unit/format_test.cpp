// Each format against the bytes that are saved in test/fixtures.
#include <fmt/format.h>

#include <fstream>
#include <future>

#include "engine/host_device.hpp"
#include "engine/net/acceptor.hpp"
#include "engine/net/unix.hpp"
#include "mcast/local/loans.hpp"
#include "mcast/local/receiver.hpp"
#include "mcast/protocol/packet_batch.hpp"
#include "mcast/sealing.hpp"
#include "pipeline/channel/pipe.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace framecast::test {
namespace {

using namespace mcast;

constexpr Identity kSavedIdentity{0x1111111111111111, 0x2222222222222222};
constexpr std::array kSavedControl{std::byte{0xAB}, std::byte{0xCD}};

std::string hex(ConstBytes bytes) {
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

std::vector<std::byte> fixture(const std::string& file, const std::string& name) {
  std::ifstream in(fixture_path(file));
  std::vector<std::byte> bytes;
  for (std::string line; std::getline(in, line);) {
    for (std::size_t at = name.size() + 1; line.starts_with(name + " ") && at < line.size(); at += 2) {
      bytes.push_back(static_cast<std::byte>(std::stoi(line.substr(at, 2), nullptr, 16)));
    }
  }
  REQUIRE_FALSE(bytes.empty());
  return bytes;
}

TEST_CASE("a packet's header has the saved layout", "[format]") {
  const std::vector<std::byte> saved = fixture("wire-2.txt", "header");
  std::vector<std::byte> out(112, std::byte{0xFF});
  encode({kWireVersion, Type::data, 3, kSavedIdentity}, {4, 5}, {6, 7, -2, kSavedControl, 8, 9, 10, 11}, out);
  CHECK(hex(out) == hex(saved));
  const Header read = decode_header(saved).value_or(Header());
  encode(read.prefix, read.position, read.frame, out);
  CHECK(hex(out) == hex(saved));
}

// Another implementation of AES-GCM made it, from docs/wire.md.
TEST_CASE("a sealed packet has the saved layout", "[format]") {
  engine::Key key{7};
  for (std::size_t at = 0; at < key.secret.size(); ++at) key.secret.at(at) = static_cast<std::byte>(at);
  engine::Association association(
      subscribers_terms(std::make_shared<engine::Keyring>(std::span(&key, 1), Time())));
  REQUIRE(association.on_opening(key.secret));
  PacketUnsealer unsealer(association, "0123456789abcdef", std::uint64_t{1} << 63U);
  std::vector<std::byte> packet = fixture("wire-2.txt", "sealed_packet");
  const Bytes header = Bytes(packet).first(112 + kSealExtensionBytes);
  REQUIRE(unsealer.unseal(header, Bytes(packet).subspan(header.size())) == engine::Unsealed::good);
  CHECK(hex(header.first(112)) == hex(fixture("wire-2.txt", "header")));
  CHECK(engine::as_text(Bytes(packet).subspan(header.size())) == "payload");
}

TEST_CASE("each message has the saved layout, and none is read from fewer bytes", "[format]") {
  const std::map<std::string, Body> cases{
      {"hello", Hello{1,
                      2,
                      {3, 4, 5, 16},
                      6,
                      7,
                      1,
                      "ab",
                      {8, Delivery::worker, 9, 10, 11, 12, 13, 14},
                      "c",
                      15,
                      16,
                      {17, 18}}},
      {"welcome", Welcome{1, 2, 3, 4, Role::guest, 5, SourceKind::patient}},
      {"ready", Ready{}},
      {"start", Start{1, 2, 3, 4, 5, 6}},
      {"status", Status{1, 2, 3, 4, 5}},
      {"gaps", Nak{9, 1, {{{1, 2, 3}}}, 4, 5, 6}},
      {"grant", Grant{9, {1, 2, 3}, 4, 5, {6, 7, 8, kSavedControl, 9, 10, 11, 12}}},
      {"end", End{1, "a", 2, 1}},
      {"bye", Bye{1}},
      {"refuse", Refuse{"a", 1}},
      {"note", StreamEvent{1, 0, 2, 3, 4, 5, kSavedControl}},
      {"verdict", Verdict{1, 1}},
      {"sync", Sync{}},
      {"floor", Floor{1}},
      {"gone", Gone{1}},
      {"nudge", Nudge{}},
      {"progress", Progress{1, 2}},
      {"group-loss", GroupLoss{{1, 2, Missed::Cause::lagged}, 3}},
      {"stripe-ports", StripePorts{2, {1, 0x0302}}},
      {"parent", Parent{1, {2, 3}, 4, 5, 1}},
      {"tree-report", TreeReport{1, 2, 3}},
      {"attach", Attach{1, 2}},
      {"change-lane", ChangeLane{1}}};
  CHECK(cases.size() + 1 == std::variant_size_v<Body>);
  for (const auto& [name, body] : cases) {
    std::vector<std::byte> saved = fixture("wire-2.txt", name);
    const std::string expected = hex(saved);
    MessageBuffer buffer{};
    CHECK(hex(encode(kSavedIdentity, 7, body, buffer)) == expected);
    for (std::size_t size = 0; size < saved.size(); ++size)
      CHECK_FALSE(decode_message(ConstBytes(saved).first(size)));

    saved.resize(saved.size() + 5);  // Trailing bytes are a later release's fields.
    const Message read = decode_message(saved).value_or(Message());
    CHECK(hex(encode(read.prefix.identity, read.prefix.number, read.body, buffer)) == expected);
  }
}

TEST_CASE("packed frames have the saved layout, and are not read from other than all their bytes",
          "[format]") {
  const std::vector<std::byte> saved = fixture("wire-2.txt", "packed");
  std::vector<std::byte> out(saved.size() + 112, std::byte{0xFF});
  PacketBatch batch(Bytes(out).first(112), 112, {Bytes(out).subspan(112), 112});
  const FrameInfo second{1, 12, 13, kSavedControl, 11, 14, 10, 11};
  batch.add({kWireVersion, Type::data, 3, kSavedIdentity}, {4, 0}, {2, 7, -2, {}, 8, 9, 10, 11},
            {kEveryone, 2, kSavedControl.data()});
  REQUIRE(batch.can_pack(kEveryone, Type::data, 5, second));
  batch.pack(second, &kSavedControl[1]);
  for (const auto& [to, from, bytes] : batch.copies()) copy_bytes({from, bytes}, to);
  CHECK(hex(ConstBytes(out).first(112 + batch.packets()[0].bytes)) == hex(saved));

  const Header header = decode_header(ConstBytes(saved).first(112)).value_or(Header());
  const ConstBytes payload = ConstBytes(out).subspan(112);
  for (std::size_t size = 0; size < payload.size(); ++size)
    CHECK(PackReader::is_sound(header, payload.first(size)) == (size == saved.size() - 112));
  PackReader frames(header, ConstBytes(saved).subspan(112));
  CHECK(hex(frames.payload()) == "abcd");
  REQUIRE(frames.next());
  const FrameInfo& read = frames.header().frame;
  CHECK(std::tuple(frames.header().position.lane_sequence, read.sequence, read.index, read.capture_ns,
                   read.source, hex(read.control),
                   hex(frames.payload())) == std::tuple(5, 11, 12, 13, 14, "abcd", "cd"));
  CHECK_FALSE(frames.next());
}

TEST_CASE("a header that uses its reserved bytes is not taken", "[format]") {
  for (std::size_t at = 82; at < kControlOffset; ++at) {
    std::vector<std::byte> bytes = fixture("wire-2.txt", "header");
    bytes[at] = std::byte{1};
    CHECK_FALSE(decode_header(bytes));
  }
}

TEST_CASE("only the first messages of version 1 may lack a checksum", "[format]") {
  for (const char* name : {"hello", "refuse"}) {
    CHECK(predates_checksums(fixture("wire-1.txt", name)));
    CHECK_FALSE(predates_checksums(fixture("wire-2.txt", name)));
  }
}

TEST_CASE("a marker's metadata has the saved layout, and is not read from fewer bytes", "[format]") {
  const Attributes metadata{{"a", "bc"}};
  const std::vector<std::byte> saved = fixture("wire-2.txt", "metadata");
  CHECK(hex(encode(metadata)) == hex(saved));
  CHECK(decode_metadata(saved) == metadata);
  for (std::size_t size = 1; size < saved.size(); ++size)
    CHECK_FALSE(decode_metadata(ConstBytes(saved).first(size)));
}

TEST_CASE("a channel's label has the saved layout", "[format]") {
  const pipeline::Label label{.kind = pipeline::Label::Kind::offer, .key = 7, .first = 8, .second = 9};
  CHECK(hex(label.bytes()) == hex(fixture("channel-2.txt", "offer")));
}

engine::SharedBuffer saved_memory(const std::string& name, std::size_t bytes) {
  const std::vector<std::byte> saved = fixture("shared-1.txt", name);
  REQUIRE(saved.size() == bytes);
  engine::SharedBuffer memory = engine::allocate_shared_host(bytes, engine::Access::write);
  copy_bytes(saved, memory.buffer.data());
  return memory;
}

TEST_CASE("shared memory has the saved layout", "[format]") {
  using Values = std::vector<std::uint64_t>;
  local::SlotDirectory directory(2, 2);
  const engine::SharedBuffer directory_memory = saved_memory("board", directory.bytes());
  directory.place(directory_memory.buffer.data());
  const local::SlotDirectory::Head& head = directory.head();
  CHECK(Values{head.version, head.features, head.stride, head.mirrored, head.ordinals, head.next_sequence,
               head.beats, head.pin_budget,
               head.stranded} == Values{local::kSharedVersion, 3, 256, 1, 4, 5, 6, 7, 8});
  CHECK(std::pair(head.gpu, std::string(head.home.data())) == std::pair(2, std::string("gpu")));
  const local::SlotDirectory::Card& card = directory.card(1);
  const auto values_of = [](const local::Facts& facts) {
    return Values{facts.sequence,     facts.source,
                  facts.index,        static_cast<std::uint64_t>(-facts.capture_ns),
                  facts.bytes,        facts.stream_events,
                  facts.control_bytes};
  };
  CHECK(Values{card.stamp, static_cast<std::uint64_t>(card.published_ns), directory.slot_of(3)} ==
        Values{9, 10, 1});
  CHECK(values_of(card.facts) == Values{11, 12, 13, 14, 15, 16, 2});
  CHECK(hex({directory.control(1), 2}) == "abcd");

  local::Mailbox mailbox(2);
  const engine::SharedBuffer mailbox_memory = saved_memory("mailbox", mailbox.bytes());
  mailbox.place(mailbox_memory.buffer.data());
  const local::Mailbox::Head& mail = mailbox.head();
  CHECK(Values{mail.offered, mail.taken, mail.returned, mail.subscriber_dozes, mail.publisher_dozes,
               mail.withdrawn, mail.pin_owner, mailbox.offer(1).slot, mailbox.offer(1).attempt,
               mailbox.offer(1).stamp, mailbox.return_at(8).slot,
               mailbox.return_at(8).flags} == Values{1, 2, 3, 4, 5, 6, 7, 1, 8, 10, 9, 1});
  CHECK(values_of(mailbox.offer(1).facts) == values_of(card.facts));

  local::Pins pins;
  const engine::SharedBuffer pin_memory = saved_memory("pins", local::Pins::kBytes);
  pins.place(pin_memory.buffer.data());
  CHECK(pins.pinned(1, 1));
  pins.unpin(0, 5);
  CHECK(pins.used() == 0);
}

TEST_CASE("shared memory of another version is refused with both versions, whatever its size", "[format]") {
  const auto [dialect, reason] = GENERATE(
      std::pair(Dialect{9, 0}, "the subscriber has shared memory version 1 and the publisher version 9"),
      std::pair(Dialect{1, 1ULL << 63U}, "needs the shared memory features 0x8000000000000000"));
  const engine::SharedBuffer directory = engine::allocate_shared_host(sizeof(Dialect), engine::Access::read);
  std::memcpy(directory.buffer.data(), &dialect.version, sizeof dialect.version);
  std::memcpy(directory.buffer.data() + 8, &dialect.features, sizeof dialect.features);
  engine::Acceptor listener(engine::listen_unix(local::socket_name(kSavedIdentity.epoch), SOCK_SEQPACKET));
  const auto publisher = std::async(std::launch::async, [&] {
    pollfd caller{listener.fd(), POLLIN, 0};
    engine::poll_until({&caller, 1}, Clock::now() + std::chrono::seconds(10));
    engine::UnixConnection connection(listener.accept(), kMaxMessageBytes);
    MessageBuffer buffer;
    connection.send(encode(kSavedIdentity, 1, Welcome{.slots = 2}, buffer),
                    std::array{directory.file.get(), directory.file.get()});
    return connection;
  });
  const engine::Notifier notifier;
  check_contains(error_of([&] {
                   local::open_receiver({.notifier = notifier.fd()},
                                        {.identity = kSavedIdentity, .interest = {.slots = 1}});
                 }),
                 reason);
  publisher.wait();
}

}  // namespace
}  // namespace framecast::test
