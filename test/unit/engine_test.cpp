// Corners of the engine that no stream can be steered into.
#include <poll.h>
#include <sys/socket.h>

#include "engine/net/acceptor.hpp"
#include "engine/net/unix.hpp"
#include "engine/text.hpp"
#include "support/catch.hpp"
#include "support/few_descriptors.hpp"

namespace framecast::test {
namespace {

using engine::Fd;

TEST_CASE("UTF-8 ends at U+10FFFF, and has no surrogate or overlong form", "[engine]") {
  for (const char* text : {"", "a", "\xC3\xA9", "\xED\x9F\xBF", "\xF4\x8F\xBF\xBF"})
    CHECK(engine::is_utf8(text));
  for (const char* text : {"\xC3", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xF8\x88\x80\x80\x80"})
    CHECK_FALSE(engine::is_utf8(text));
}

TEST_CASE("text is shortened between characters", "[engine]") {
  const std::string text = "aé€";
  const std::array expected{"", "a", "a", "aé", "aé", "aé", "aé€", "aé€"};
  for (std::size_t bytes = 0; bytes < expected.size(); ++bytes)
    CHECK(engine::shorten(text, bytes) == expected.at(bytes));
}

TEST_CASE("no deadline overflows the wall clock", "[engine]") {
  using Wall = std::chrono::system_clock;
  const Duration timeout = GENERATE(Duration::max(), Duration(std::chrono::years(280)));
  const Time now = Clock::now();
  const Time deadline = deadline_after(now, timeout);
  CHECK(deadline.time_since_epoch().count() == kNever.time_since_epoch().count());
  CHECK(to_seconds(deadline - now) < to_seconds(Wall::time_point::max() - Wall::now()));
}

TEST_CASE("with no descriptor left, a caller is turned away, even after a look that found none", "[engine]") {
  Fd listener(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0));
  sockaddr address{AF_UNIX, {}};
  socklen_t length = sizeof address;
  REQUIRE(bind(listener.get(), &address, sizeof address.sa_family) == 0);  // The kernel names it.
  REQUIRE(getsockname(listener.get(), &address, &length) == 0);
  REQUIRE(listen(listener.get(), 1) == 0);
  engine::Acceptor acceptor(std::move(listener));
  const Fd caller(socket(AF_UNIX, SOCK_STREAM, 0));
  int connected = -1;
  {
    FewDescriptors famine(256, 256);
    acceptor.accept();
    famine.take_the_rest();
    connected = connect(caller.get(), &address, length);
    acceptor.accept();
  }
  REQUIRE(connected == 0);
  pollfd waiting{acceptor.fd(), POLLIN, 0};
  CHECK(poll(&waiting, 1, 0) == 0);
}

TEST_CASE("a local message that the kernel refuses ends the connection", "[engine]") {
  std::array<int, 2> ends{};
  REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends.data()) == 0);
  engine::UnixConnection sender(Fd{ends[0]}, 1);
  engine::UnixConnection receiver(Fd{ends[1]}, 1);
  const std::array<std::byte, 1> message{};
  REQUIRE(receiver.send(message));
  sender.send(message, std::array{-1});
  CHECK(sender.receive());
  for (engine::UnixConnection* end : {&sender, &receiver}) {
    CHECK_FALSE(end->receive());
    CHECK_FALSE(end->fault().empty());
  }
}

}  // namespace
}  // namespace framecast::test
