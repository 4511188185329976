#include "engine/net/framed.hpp"
#include "engine/net/tcp.hpp"
#include "pipeline/channel/pipe.hpp"

namespace framecast::pipeline {
namespace {

using engine::FramedConnection;

constexpr std::size_t kTcpChunkBytes = 256U << 10U;
// By then TCP's own retries are further apart than new calls are.
constexpr Duration kLongestUnanswered = std::chrono::milliseconds(1500);

// Version 1 had no checksums.
bool is_first_version(ConstBytes message) {
  const std::optional<Label> label = label_of(message);
  return label && message.size() == sizeof(Label) && label->version == 1;
}

class TcpPipe final : public Pipe {
 public:
  explicit TcpPipe(const PipeSetup& given)
      : interface_(given.interface), staged_(!given.device.cpu_accessible()), sealing_(given.sealing()) {
    if (given.remote) {
      connection_ =
          std::make_unique<FramedConnection>(setup(), engine::connect_tcp(interface_, *given.remote));
    } else {
      listener_ = engine::listen_tcp(interface_);
      poller_.add(listener_->fd(), 0);
    }
  }

  /// Listens in place of `other`.
  TcpPipe(const TcpPipe& other, std::unique_ptr<engine::StreamListener> listener)
      : interface_(other.interface_),
        staged_(other.staged_),
        sealing_(other.sealing_),
        listener_(std::move(listener)) {
    poller_.add(listener_->fd(), 0);
  }

  [[nodiscard]] int fd() const override { return poller_.fd(); }
  [[nodiscard]] engine::Address address() const override { return listener_->address(); }
  [[nodiscard]] std::string fault() const override { return connection_ ? connection_->fault() : ""; }
  [[nodiscard]] std::size_t chunk_bytes() const override { return kTcpChunkBytes; }

  [[nodiscard]] Path path() const override {
    return {.transport = Transport::tcp,
            .interface = interface_.name,
            .fragment_bytes = kTcpChunkBytes,
            .staged = staged_,
            .copies = staged_ ? 2U : 1U,
            .why = staged_ ? "staged through host memory, as sockets cannot reach a GPU" : "host memory",
            .sealed = sealing_.keys != nullptr};
  }

  [[nodiscard]] bool hung_up() const override { return !fault().empty() && !connection_->ending().cut_off; }
  // It stays so: one direction may recover long before the other's next retry.
  bool stuck(Duration /*silence*/) override {
    stuck_ = stuck_ || !fault().empty() || connection_->unanswered() >= kLongestUnanswered;
    return stuck_;
  }

  std::unique_ptr<Pipe> settle() override {
    if (!listener_) return nullptr;
    poller_.remove(listener_->fd());
    return std::make_unique<TcpPipe>(*this, std::move(listener_));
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
    if (std::unique_ptr<engine::ByteStream> caller = listener_ ? listener_->accept() : nullptr) {
      connection_ = std::make_unique<FramedConnection>(setup(), std::move(caller));
    }
    return std::nullopt;
  }

 private:
  FramedConnection::Setup setup() {
    return {poller_, 0, sizeof(Label) + kTcpChunkBytes, is_first_version, false, sealing_};
  }

  engine::Interface interface_;
  bool staged_;
  engine::Association::Terms sealing_;
  bool stuck_ = false;
  engine::Poller poller_;
  std::unique_ptr<engine::StreamListener> listener_;
  std::unique_ptr<FramedConnection> connection_;
};

}  // namespace

std::unique_ptr<Pipe> open_tcp_pipe(const PipeSetup& setup) {
  return std::make_unique<TcpPipe>(setup);
}

}  // namespace framecast::pipeline
