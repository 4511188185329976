// Messages over a byte stream that damages them.
#include <fmt/format.h>
#include <sys/socket.h>

#include "engine/checksum.hpp"
#include "engine/net/framed.hpp"
#include "engine/net/tcp.hpp"
#include "support/catch.hpp"

namespace framecast::test {
namespace {

using Texts = std::vector<std::string>;

ConstBytes bytes_of_text(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// A connection, and the bare socket at its other end.
struct FramedEnd {
  explicit FramedEnd(bool passes_damaged = false, bool (*predates)(ConstBytes) = nullptr) {
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    far = engine::Fd(ends[0]);
    connection = std::make_unique<engine::FramedConnection>(
        engine::FramedConnection::Setup{poller, 0, 1000, predates, passes_damaged},
        engine::adopt_tcp(engine::Fd(ends[1])));
  }

  [[nodiscard]] std::string written() const {
    std::string bytes(1000, '\0');
    bytes.resize(
        static_cast<std::size_t>(std::max<ssize_t>(recv(far.get(), bytes.data(), bytes.size(), 0), 0)));
    return bytes;
  }

  [[nodiscard]] Texts receive(const std::string& bytes) const {
    REQUIRE(std::cmp_equal(send(far.get(), bytes.data(), bytes.size(), 0), bytes.size()));
    Texts messages;
    while (const std::optional<ConstBytes> message = connection->receive()) {
      const std::string text(reinterpret_cast<const char*>(message->data()), message->size());
      messages.push_back(connection->intact() ? text : "damaged");
    }
    return messages;
  }

  engine::Poller poller;
  engine::Fd far;
  std::unique_ptr<engine::FramedConnection> connection;
};

std::string framed(const Texts& messages) {
  const FramedEnd end;
  for (const std::string& message : messages) end.connection->send(bytes_of_text(message));
  return end.written();
}

std::string with_flipped_bit(std::string bytes, std::size_t bit) {
  bytes[bit / 8] = static_cast<char>(static_cast<unsigned char>(bytes[bit / 8]) ^ (1U << (bit % 8)));
  return bytes;
}

TEST_CASE("the checksum is CRC-32C, and follows a message", "[framing]") {
  CHECK(engine::crc32c(bytes_of_text("1234"), bytes_of_text("56789")) == 0xE3069283);
  CHECK(fmt::format("{:02x}", fmt::join(bytes_of_text(framed({"123456789", "123456789"})), "")) ==
        "0d000000313233343536373839839206e3"
        "0d004018313233343536373839839206e3");
}

TEST_CASE("any flipped bit ends a connection at both ends, as an outage", "[framing]") {
  const std::string bytes = framed({"first", "second", "third"});
  const std::size_t second = framed({"first"}).size();
  for (std::size_t bit = 8 * second; bit < 8 * framed({"first", "second"}).size(); ++bit) {
    INFO("bit " << bit);
    const FramedEnd end;
    CHECK(end.receive(with_flipped_bit(bytes, bit)) == Texts{"first"});
    CHECK(end.connection->ending().cut_off);
    const FramedEnd peer;
    CHECK(peer.receive(end.written()).empty());
    CHECK(peer.connection->ending().cut_off);
  }
  for (std::size_t bit = 0; bit < 8 * second; ++bit)
    CHECK(FramedEnd(true).receive(with_flipped_bit(bytes, bit)).empty());
}

TEST_CASE("a connection for packets goes on after a damaged one, unless it is the length", "[framing]") {
  const std::string bytes = framed({"first", "second", "third"});
  const std::size_t second = framed({"first"}).size();
  for (std::size_t bit = 8 * second; bit < 8 * framed({"first", "second"}).size(); ++bit) {
    const bool length = bit / 8 < second + 4;
    const FramedEnd end(true);
    CHECK(end.receive(with_flipped_bit(bytes, bit)) ==
          (length ? Texts{"first"} : Texts{"first", "damaged", "third"}));
    CHECK(end.connection->ending().cut_off == length);
  }
}

TEST_CASE("only the first message may be of a version with no checksum", "[framing]") {
  const std::string old("\3\0\0\0old", 7);
  const FramedEnd end(false, [](ConstBytes message) { return message.size() == 3; });
  CHECK(end.receive(old + old) == Texts{"old"});
  CHECK(FramedEnd().receive(old).empty());
}

}  // namespace
}  // namespace framecast::test
