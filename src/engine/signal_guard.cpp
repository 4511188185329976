#include "engine/signal_guard.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>

#include "engine/fork.hpp"

namespace framecast::engine {

SignalGuard::SignalGuard(std::span<Signal::Word> words, int socket, Hooks hooks)
    : words_(words),
      expected_(words.size()),
      hooks_(std::move(hooks)),
      socket_(close_in_children(check(fcntl(socket, F_DUPFD_CLOEXEC, 0), "watch a peer's socket"))),
      thread_([this] { watch(); }) {}

SignalGuard::~SignalGuard() {
  stop_.notify();
}

// Each of `expect` and `give_up` writes and then reads what the other writes, so one of them raises the
// signal.
Signal SignalGuard::expect(std::size_t word, std::uint32_t value) {
  expected_[word] = std::uint64_t{1} << 32U | value;
  const Signal signal{&words_[word], value};
  if (given_up_) signal.raise();
  return signal;
}

Signal SignalGuard::expected(std::size_t word) const {
  const std::uint64_t value = expected_[word];
  return value == 0 ? Signal() : Signal{&words_[word], static_cast<std::uint32_t>(value)};
}

void SignalGuard::give_up() {
  if (hooks_.giving_up) std::call_once(giving_up_, hooks_.giving_up);
  given_up_ = true;
  for (std::size_t word = 0; word < words_.size(); ++word) expected(word).raise();
}

void SignalGuard::hang_up() const {
  shutdown(socket_.get(), SHUT_WR);
}

void SignalGuard::watch() {
  const std::function<bool()>& silent = hooks_.silent;
  constexpr Duration kAskEvery = std::chrono::milliseconds(250);
  pthread_setname_np(pthread_self(), "framecast-guard");
  std::array<pollfd, 2> watched{{{socket_.get(), POLLRDHUP, 0}, {stop_.fd(), POLLIN, 0}}};
  while (watched[0].revents == 0 && watched[1].revents == 0 && !(silent && silent()))
    poll_until(watched, silent ? Clock::now() + kAskEvery : kNever);
  give_up();
}

}  // namespace framecast::engine
