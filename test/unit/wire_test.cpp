#include "mcast/wire.hpp"

#include <fmt/format.h>

#include "support/catch.hpp"
#include "support/worker.hpp"

namespace framecast::test {
namespace {

using namespace mcast;

constexpr Identity kIdentity{0x1111111111111111, 0x2222222222222222};
constexpr std::array kControl{std::byte{0xAB}, std::byte{0xCD}};

std::string hex(ConstBytes bytes) {
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

// These bytes are the format. A change to any of them breaks peers.
TEST_CASE("a packet's header has the documented layout", "[wire]") {
  std::array<std::byte, 96> out{};
  out.fill(std::byte{0xFF});
  encode({{kWireVersion, Type::data, 3, kIdentity}, {4, 5}, {6, 7, -2, kControl, 8, 9, 10, 11}}, out);
  CHECK(hex(out) ==
        "4643"
        "01"
        "01"
        "03000000"
        "1111111111111111"
        "2222222222222222"
        "0400000000000000"
        "05000000"
        "06000000"
        "0700000000000000"
        "feffffffffffffff"
        "0200"
        "0b00"
        "0a000000"
        "0800000000000000"
        "0900000000000000"
        "abcd" +
            std::string(28, '0'));
  const Header header = decode_header(out).value_or(Header());
  CHECK(header.prefix.identity == kIdentity);
  CHECK(header.position == Position{4, 5});
  CHECK(header.frame.capture_ns == -2);
  CHECK(hex(header.frame.control) == "abcd");
}

TEST_CASE("each message has the documented layout, and none is read from fewer bytes", "[wire]") {
  const std::vector<std::tuple<Body, std::string, std::string>> cases{
      {Hello{1, 2, {3, 4, 5}, 6, 7, 1, "ab", {8, Delivery::worker, 9, 10, 11, 12, 13, 14}, "c"}, "10",
       "0100000000000000"
       "0200000000000000"
       "03000000"
       "04000000"
       "05000000"
       "06000000"
       "07000000"
       "01"
       "02006162"
       "0800000000000000"
       "03"
       "09000000"
       "0a00000000000000"
       "0b000000"
       "0c00"
       "0d00000000000000"
       "0e000000"
       "010063"},
      {Welcome{1, 2, 3, 4}, "11",
       "0100000000000000"
       "0200000000000000"
       "03000000"
       "04000000"},
      {Ready{}, "12", ""},
      {Start{1, 2, 3, 4, 5}, "13",
       "0100000000000000"
       "02000000"
       "0300000000000000"
       "04000000"
       "0500000000000000"},
      {Status{1, 2, 3}, "14",
       "0100000000000000"
       "0200000000000000"
       "03000000"},
      {Gaps{9, 1, {{{1, 2, 3}}}}, "15",
       "09000000"
       "01000000"
       "0100000000000000"
       "02000000"
       "03000000"},
      {Grant{9, {1, 2, 3}, 4, 5, {6, 7, 8, kControl, 9, 10, 11, 12}}, "16",
       "09000000"
       "0100000000000000"
       "02000000"
       "03000000"
       "0400000000000000"
       "05000000"
       "06000000"
       "0700000000000000"
       "0800000000000000"
       "0200abcd"
       "0c00"
       "0b000000"
       "0900000000000000"
       "0a00000000000000"},
      {End{1, "a", 2}, "17",
       "0100000000000000"
       "010061"
       "0200000000000000"},
      {Bye{1}, "18", "01"},
      {Refuse{"a"}, "19", "010061"},
      {Note{1, 0, 2, 3, 4, 5, kControl}, "1a",
       "01"
       "00"
       "0200000000000000"
       "0300000000000000"
       "0400000000000000"
       "0500000000000000"
       "0200abcd"},
      {Verdict{1, 1}, "1b", "010000000000000001"},
      {Sync{}, "1c", ""},
      {Floor{1}, "1d", "0100000000000000"},
      {Gone{1}, "1e", "0100000000000000"}};
  for (const auto& [body, type, fields] : cases) {
    MessageBuffer buffer{};
    const ConstBytes bytes = encode(kIdentity, 7, body, buffer);
    CHECK(hex(bytes) == fmt::format("464301{}0700000011111111111111112222222222222222{}", type, fields));
    for (std::size_t size = 0; size < bytes.size(); ++size) CHECK_FALSE(decode_message(bytes.first(size)));

    // Trailing bytes are a later version's fields.
    const Message message = decode_message(ConstBytes(buffer).first(bytes.size() + 5)).value_or(Message());
    MessageBuffer again{};
    CHECK(hex(encode(message.prefix.identity, message.prefix.number, message.body, again)) == hex(bytes));
  }
}

TEST_CASE("the largest messages fit their buffer", "[wire]") {
  MessageBuffer buffer{};
  const std::string text(5000, 'x');
  const std::vector<std::byte> control(limits::kControlBytes);
  for (const Body& body :
       {Body(Hello{.name = text, .group = text}),
        Body(Note{.metadata = std::as_bytes(std::span(text)).first(kMostTextBytes)}), Body(End{0, text}),
        Body(Gaps{0, 64}), Body(Grant{.frame = {.control = control}})}) {
    const ConstBytes bytes = encode(kIdentity, 0, body, buffer);
    CHECK(bytes.size() <= kMostMessageBytes);
    CHECK(decode_message(bytes));
  }
}

TEST_CASE("an unknown type is a message with no body, and too many gaps are malformed", "[wire]") {
  MessageBuffer buffer{};
  encode(kIdentity, 0, Gaps{0, 65}, buffer);
  CHECK_FALSE(decode_message(buffer));
  buffer[3] = std::byte{200};
  CHECK(decode_message(buffer).value_or(Message{{}, Bye{}}).body.index() == 0);
}

TEST_CASE("decoders point only into their input, whatever it holds", "[wire]") {
  for (std::uint64_t seed = 0; seed < 3000; ++seed) {
    std::vector<std::byte> bytes = random_bytes(4 + seed % 300, seed);
    for (std::size_t i = 0; i < bytes.size(); i += 1 + seed % 3)
      bytes[i] &= std::byte{0x01};  // Plausible lengths.
    std::ranges::copy(std::as_bytes(std::span("FC\1", 3)), bytes.begin());
    bytes[3] = static_cast<std::byte>(16 + seed % 15);
    const auto inside = [&](ConstBytes part) {
      return part.empty() || (part.data() >= bytes.data() && &part.back() <= &bytes.back());
    };
    REQUIRE(inside(decode_header(bytes).value_or(Header()).frame.control));
    const Body body = decode_message(bytes).value_or(Message()).body;
    if (const auto* grant = std::get_if<Grant>(&body)) REQUIRE(inside(grant->frame.control));
    if (const auto* end = std::get_if<End>(&body)) REQUIRE(inside(std::as_bytes(std::span(end->failure))));
  }
}

TEST_CASE("a marker's metadata has the documented layout, and is not read from fewer bytes", "[wire]") {
  const Attributes metadata{{"a", "bc"}};
  const std::vector<std::byte> bytes = encode(metadata);
  CHECK(hex(bytes) == "0100000061020000006263");
  CHECK(decode_metadata(bytes) == metadata);
  for (std::size_t size = 1; size < bytes.size(); ++size)
    CHECK_FALSE(decode_metadata(ConstBytes(bytes).first(size)));
}

TEST_CASE("fragments fill the packet and keep payloads 16-byte aligned", "[wire]") {
  CHECK(Layout::fit(1, 0, 4096).fragment_bytes == 4016);
  CHECK(Layout::fit(1, 0, 1472).fragment_bytes == 1392);
  CHECK(Layout::fit(1, 17, 8972).header_bytes() == 112);
  CHECK(Layout::fit(1, 17, 8972).fragment_bytes == 8848);
  check_contains(error_of([] { Layout::fit(1, 512, 512); }), "no room for a payload");
}

}  // namespace
}  // namespace framecast::test
