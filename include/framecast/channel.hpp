#pragma once

#include <memory>
#include <span>

#include "framecast/core/memory.hpp"
#include "framecast/core/path.hpp"
#include "framecast/result.hpp"

namespace framecast {

namespace pipeline {
class ChannelCore;
struct Received;
}  // namespace pipeline

/// Options for `Client::channel`.
struct ChannelOptions {
  Memory memory{};  ///< Where received messages lie.
  /// `rdma` or `tcp`. `automatic` is rdma where both ends have a port that works, else tcp.
  Transport transport = Transport::automatic;
  /// The channel fails if the peer is not heard for this long. An idle one speaks twice a second.
  Timeout silence_limit = std::chrono::seconds(10);
};

/// One end of a reliable, ordered, two-way exchange of messages, from 0 B to limits::kMessageBytes each. It
/// is for commands and tables: unlike frames, every message is allocated and copied. Every member but
/// assignment and destruction is thread-safe.
class Channel {
 public:
  /// Owns one message's bytes. It may outlive its channel. After a move, its members throw. Threads may share
  /// its const members.
  class Message {
   public:
    Message(Message&& other) noexcept;
    Message& operator=(Message&& other) noexcept;
    /// Blocks for the work on the stream that it was received for.
    ~Message();

    /// In the channel's kind of memory. Null if the message is empty.
    [[nodiscard]] const void* data() const;
    /// `data`, as elements of type `T`.
    template <class T>
    [[nodiscard]] const T* as() const {
      return static_cast<const T*>(data());
    }
    /// In bytes.
    [[nodiscard]] std::size_t size() const;
    /// Copies it to the start of host memory that can hold it. Blocks until done.
    void read(std::span<std::byte> bytes) const;
    /// Waits for the work on `stream`, and then frees it.
    void release(CudaStream stream);
    /// Frees it after the work on the stream that it was received for.
    void release() { const Message released(std::move(*this)); }

   private:
    friend class Channel;
    explicit Message(std::unique_ptr<pipeline::Received> received);

    std::unique_ptr<pipeline::Received> received_;
  };

  Channel(Channel&& other) noexcept;
  Channel& operator=(Channel&& other) noexcept;
  /// Blocks in `finish` for up to 10 s.
  ~Channel();

  /// Waits until the peer is there, and has room: it keeps up to limits::kMessageBytes unread. Then copies
  /// `data`, which is host memory or the channel's kind, after the work on `stream`, and returns.
  Result<> send(const void* data, std::size_t bytes, Timeout timeout, CudaStream stream = nullptr);
  /// Sends bytes from host memory.
  Result<> send(std::span<const std::byte> bytes, Timeout timeout) {
    return send(bytes.data(), bytes.size(), timeout);
  }

  /// Waits for the next message. After the last, the outcome is `ended` if the peer has finished, and
  /// `failed` if it has gone.
  Result<Message> receive(Timeout timeout, CudaStream stream = nullptr);

  /// Waits until the two ends have met.
  Result<Path> path(Timeout timeout) const;

  /// Waits until the peer has every message, and then ends the channel in both directions.
  Result<> finish(Timeout timeout = kForever);
  /// Hangs up now, and ends other threads' waits.
  void abort();

 private:
  friend class Client;
  explicit Channel(std::unique_ptr<pipeline::ChannelCore> core);

  std::unique_ptr<pipeline::ChannelCore> core_;
};

}  // namespace framecast
