// ZeroMQ's publish and subscribe, over ipc:// for `local` and otherwise TCP. The publisher blocks rather than
// drops, and sends each payload with no copy of its own. Frames take turns on as many connections as the
// trial has threads, since one connection is served by one thread.
#include <zmq.h>

#include <deque>

#include "engine/host_device.hpp"
#include "ways.hpp"

namespace framecast::bench {
namespace {

int succeeded(int result) {
  if (result < 0) engine::fail(ErrorCode::system, "ZeroMQ: {}", zmq_strerror(zmq_errno()));
  return result;
}

class ZeromqSocket : Immovable {
 public:
  ZeromqSocket(const Trial& trial, int type, std::size_t lane)
      : address_(trial.transport == Transport::local
                     ? fmt::format("ipc://@framecast-bench-{:x}-{}", trial.id, lane)
                     : fmt::format("tcp://127.0.0.1:{}", 7540 + lane)) {
    // Its guide advises a thread for each gigabyte a second, and each serves whole connections.
    zmq_ctx_set(context_, ZMQ_IO_THREADS, type == ZMQ_XPUB ? static_cast<int>(trial.subscribers) : 1);
    socket_ = zmq_socket(context_, type);
    for (const int limit : {ZMQ_SNDTIMEO, ZMQ_RCVTIMEO})
      set(limit, static_cast<int>(kPatience / std::chrono::milliseconds(1)));
    for (const int mark : {ZMQ_SNDHWM, ZMQ_RCVHWM}) set(mark, static_cast<int>(trial.slots));
    set(ZMQ_LINGER, 0);
  }
  ~ZeromqSocket() {
    zmq_close(socket_);
    zmq_ctx_term(context_);
  }

  void set(int option, int value) const { succeeded(zmq_setsockopt(socket_, option, &value, sizeof value)); }
  [[nodiscard]] void* get() const { return socket_; }
  [[nodiscard]] const char* address() const { return address_.c_str(); }

 private:
  std::string address_;
  void* context_ = zmq_ctx_new();
  void* socket_;
};

std::deque<ZeromqSocket> open_sockets(const Trial& trial, int type) {
  std::deque<ZeromqSocket> sockets;
  while (sockets.size() < std::max<std::size_t>(trial.threads, 1))
    sockets.emplace_back(trial, type, sockets.size());
  return sockets;
}

class ZeromqSource final : public Source {
 public:
  explicit ZeromqSource(const Ends& ends)
      : trial_(ends.trial),
        window_(engine::allocate_host(Pool::bytes_for(trial_))),
        pool_(trial_, ends.payloads, window_.data()),
        sockets_(open_sockets(trial_, ZMQ_XPUB)) {
    for (const ZeromqSocket& socket : sockets_) {
      socket.set(ZMQ_XPUB_NODROP, 1);
      socket.set(ZMQ_XPUB_VERBOSE, 1);
      succeeded(zmq_bind(socket.get(), socket.address()));
    }
  }

  void meet() override {
    for (const ZeromqSocket& socket : sockets_) {
      for (std::size_t i = 0; i < trial_.subscribers; ++i) succeeded(zmq_recv(socket.get(), nullptr, 0, 0));
    }
  }

  std::span<Parcel> acquire(std::size_t /*most*/) override { return pool_.take(1); }

  void send(std::span<const Parcel> parcels) override {
    succeeded(zmq_send_const(sockets_[parcels[0].number % sockets_.size()].get(), parcels[0].data,
                             parcels[0].bytes, 0));
  }

 private:
  const Trial& trial_;
  engine::Buffer window_;
  Pool pool_;
  std::deque<ZeromqSocket> sockets_;
};

class ZeromqSink final : public Sink {
 public:
  explicit ZeromqSink(const Ends& ends) : trial_(ends.trial), sockets_(open_sockets(trial_, ZMQ_SUB)) {
    zmq_msg_init(&message_);
    for (const ZeromqSocket& socket : sockets_) {
      succeeded(zmq_setsockopt(socket.get(), ZMQ_SUBSCRIBE, "", 0));
      succeeded(zmq_connect(socket.get(), socket.address()));
    }
  }
  ~ZeromqSink() override { zmq_msg_close(&message_); }

  std::span<const Parcel> receive(std::size_t /*most*/) override {
    void* socket = sockets_[count_ % sockets_.size()].get();
    if (trial_.busy_poll) {
      spin_until<8>([&] { return zmq_msg_recv(&message_, socket, ZMQ_DONTWAIT) >= 0; });
    } else {
      succeeded(zmq_msg_recv(&message_, socket, 0));
    }
    parcel_ = {static_cast<std::byte*>(zmq_msg_data(&message_)), zmq_msg_size(&message_), count_,
               Pool::key_of(trial_, count_)};
    ++count_;
    return {&parcel_, 1};
  }

 private:
  const Trial& trial_;
  std::deque<ZeromqSocket> sockets_;
  zmq_msg_t message_{};
  Parcel parcel_;
  std::uint64_t count_ = 0;
};

}  // namespace

Way zeromq_way() {
  return way_of<ZeromqSource, ZeromqSink>();
}

}  // namespace framecast::bench
