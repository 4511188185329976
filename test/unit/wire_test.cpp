#include "mcast/wire.hpp"

#include "support/catch.hpp"
#include "support/worker.hpp"

namespace framecast::test {
namespace {

using namespace mcast;

constexpr Identity kSomeIdentity{0x1111111111111111, 0x2222222222222222};

TEST_CASE("the largest messages fit their buffer", "[wire]") {
  MessageBuffer buffer{};
  const std::string text(5000, 'x');
  const std::vector<std::byte> control(limits::kControlBytes);
  for (const Body& body :
       {Body(Hello{.name = text, .group = text}),
        Body(StreamEvent{.metadata = std::as_bytes(std::span(text)).first(kMaxTextBytes)}),
        Body(End{0, text}), Body(Nak{0, 64}), Body(Grant{.frame = {.control = control}})}) {
    const ConstBytes bytes = encode(kSomeIdentity, 0, body, buffer);
    CHECK(bytes.size() <= kMaxMessageBytes);
    CHECK(decode_message(bytes));
  }
}

TEST_CASE("an unknown type is a message with no body, and too many gaps are malformed", "[wire]") {
  MessageBuffer buffer{};
  encode(kSomeIdentity, 0, Nak{0, 65}, buffer);
  CHECK_FALSE(decode_message(buffer));
  buffer[3] = std::byte{200};
  CHECK(decode_message(buffer).value_or(Message{{}, Bye{}}).body.index() == 0);
}

TEST_CASE("decoders point only into their input, whatever it holds", "[wire]") {
  for (std::uint64_t seed = 0; seed < 3000; ++seed) {
    std::vector<std::byte> bytes = random_bytes(4 + seed % 300, seed);
    for (std::size_t i = 0; i < bytes.size(); i += 1 + seed % 3)
      bytes[i] &= std::byte{0x01};  // Plausible lengths.
    std::ranges::copy(std::as_bytes(std::span("FC\2", 3)), bytes.begin());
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

TEST_CASE("fragments fill the packet and keep payloads 16-byte aligned", "[wire]") {
  CHECK(Layout{1}.fit(1472).fragment_bytes == 1376);
  CHECK(Layout{1, 17}.header_bytes() == 128);
  CHECK(Layout{1, 17}.fit(8972).fragment_bytes == 8832);
  CHECK(Layout{1, 17, 0, 32}.fit(8972).fragment_bytes == 8800);
  check_contains(error_of([] { std::ignore = Layout{1, 512}.fit(512); }), "no room for a payload");
}

TEST_CASE("fragments on rdma are a multiple of 128 B, where there is room for that", "[wire]") {
  CHECK(Layout{1}.fit(4096, kRdmaAlignment).fragment_bytes == 3968);
  CHECK(Layout{1, 32}.fit(4096, kRdmaAlignment).fragment_bytes == 3968);
  CHECK(Layout{1}.fit(1024, kRdmaAlignment).fragment_bytes == 896);
  CHECK(Layout{1, 64}.fit(256, kRdmaAlignment).fragment_bytes == 96);
}

}  // namespace
}  // namespace framecast::test
