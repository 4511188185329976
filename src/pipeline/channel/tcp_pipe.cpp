#include "engine/net/socket.hpp"
#include "engine/net/tcp.hpp"
#include "pipeline/channel/pipe.hpp"

namespace framecast::pipeline {
namespace {

using engine::TcpConnection;

constexpr std::size_t kTcpChunkBytes = 256U << 10U;

class TcpPipe final : public Pipe {
 public:
  TcpPipe(const engine::Interface& interface, const engine::Device& device,
          std::optional<engine::Address> remote)
      : interface_(interface), staged_(!device.cpu_accessible()) {
    if (remote) {
      connection_ = std::make_unique<TcpConnection>(setup(), interface.address, *remote);
    } else {
      listener_ = std::make_unique<engine::Acceptor>(engine::listen_tcp(interface.address));
      poller_.add(listener_->fd(), 0);
    }
  }

  [[nodiscard]] int fd() const override { return poller_.fd(); }
  [[nodiscard]] engine::Address address() const override {
    return engine::local_address(listener_->socket());
  }
  [[nodiscard]] std::string fault() const override { return connection_ ? connection_->fault() : ""; }
  [[nodiscard]] std::size_t chunk_bytes() const override { return kTcpChunkBytes; }

  [[nodiscard]] Path path() const override {
    return {Transport::tcp,
            interface_.name,
            kTcpChunkBytes,
            staged_,
            staged_ ? 2U : 1U,
            staged_ ? "staged through host memory, as sockets cannot reach a GPU" : "host memory"};
  }

  void settle() override {
    if (listener_) poller_.remove(listener_->fd());
    listener_.reset();
  }

  bool send(const Label& label, ConstBytes chunk) override {
    if (!connection_ || connection_->backlog() > 0) return false;
    connection_->add(label.bytes(), chunk);
    connection_->flush();
    return true;
  }

  std::optional<ConstBytes> receive() override {
    if (connection_) {
      connection_->flush();
      if (const std::optional<ConstBytes> message = connection_->receive()) return message;
      if (listener_ && !connection_->fault().empty()) connection_.reset();
    }
    if (engine::Fd caller = listener_ ? listener_->accept() : engine::Fd()) {
      connection_ = std::make_unique<TcpConnection>(setup(), std::move(caller));
    }
    return std::nullopt;
  }

 private:
  TcpConnection::Setup setup() { return {poller_, 0, sizeof(Label) + kTcpChunkBytes}; }

  engine::Interface interface_;
  bool staged_;
  engine::Poller poller_;
  std::unique_ptr<engine::Acceptor> listener_;
  std::unique_ptr<TcpConnection> connection_;
};

}  // namespace

std::unique_ptr<Pipe> open_tcp_pipe(const engine::Interface& interface, engine::Device& device,
                                    std::optional<engine::Address> remote) {
  return std::make_unique<TcpPipe>(interface, device, remote);
}

}  // namespace framecast::pipeline
