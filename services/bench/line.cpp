#include "bench/line.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <atomic>

#include "engine/shared_memory.hpp"

namespace framecast::bench {
namespace {

Json parse(std::string_view text) {
  Json message = Json::parse(text, nullptr, false);
  if (message.is_discarded()) engine::fail(ErrorCode::conflict, "the other end is not a benchmark");
  return message;
}

std::string text_of(const Json& message) {
  return message.dump(-1, ' ', false, Json::error_handler_t::replace);
}

class NearLine final : public Line {
 public:
  NearLine(int socket, std::shared_ptr<engine::SharedBuffer> page)
      : socket_(fdopen(socket, "r")),
        page_(std::move(page)),
        nods_(*reinterpret_cast<std::atomic<std::uint64_t>*>(page_->buffer.data())) {}
  ~NearLine() override { std::ignore = std::fclose(socket_); }

  // If the other end has gone, `hear` says so.
  void say(const Json& message) override {
    const std::string text = text_of(message) + '\n';
    send(fileno(socket_), text.data(), text.size(), MSG_NOSIGNAL);
  }

  Json hear() override {
    char* text = nullptr;
    std::size_t room = 0;
    const ssize_t length = getline(&text, &room, socket_);
    const std::unique_ptr<char, void (*)(void*)> owner(text, std::free);
    return length > 0 ? parse({text, static_cast<std::size_t>(length)}) : Json();
  }

  void nod() override { nods_.store(++count_, std::memory_order_release); }

  bool await_nod() override {
    unsigned spins = 0;
    pollfd watched{fileno(socket_), POLLIN, 0};
    spin_until([&] { return nods_ > count_ || (++spins % (1U << 16U) == 0 && poll(&watched, 1, 0) > 0); });
    return nods_ > count_++;
  }

 private:
  std::FILE* socket_;
  std::shared_ptr<engine::SharedBuffer> page_;
  std::atomic<std::uint64_t>& nods_;
  std::uint64_t count_ = 0;
};

class FarLine final : public Line {
 public:
  explicit FarLine(Channel channel) : channel_(std::move(channel)) {}

  void say(const Json& message) override {
    const std::string text = text_of(message);
    std::ignore = channel_.send(text.data(), text.size(), kPatience);
  }

  Json hear() override {
    if (std::optional<Json> kept = std::exchange(unread_, std::nullopt)) return *kept;
    const Result<Channel::Message> message = channel_.receive(kForever);
    return message ? parse({message->as<char>(), message->size()}) : Json();
  }

  bool await_nod() override {
    Json message = hear();
    if (message != true) unread_ = std::move(message);
    return !unread_;
  }

  [[nodiscard]] bool shares_clock() const override { return false; }

 private:
  Channel channel_;
  std::optional<Json> unread_;
};

}  // namespace

std::pair<std::unique_ptr<Line>, std::unique_ptr<Line>> open_near_line() {
  const auto page = std::make_shared<engine::SharedBuffer>(
      engine::allocate_shared_host(sizeof(std::uint64_t), engine::Access::write));
  std::array<int, 2> sockets{};
  engine::check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()), "create a socket pair");
  return {std::make_unique<NearLine>(sockets[0], page), std::make_unique<NearLine>(sockets[1], page)};
}

std::unique_ptr<Line> open_far_line(Channel channel) {
  return std::make_unique<FarLine>(std::move(channel));
}

}  // namespace framecast::bench
