#pragma once

#include <optional>
#include <vector>

#include "engine/net/byte_stream.hpp"
#include "engine/poller.hpp"

namespace framecast::engine {

/// Messages over a byte stream, each between a length and a checksum: see docs/wire.md. Damage ends the
/// connection at both ends, as an outage does. It never blocks. It is in its poller, which must outlive it,
/// whenever `flush` or `receive` has work.
class FramedConnection : Immovable {
 public:
  static constexpr std::size_t kBurst = 4;

  struct Setup {
    Poller& poller;
    std::uint64_t tag;
    std::size_t largest_input;
    /// Says whether a first message is of a version with no checksum. It is then received, to be refused.
    bool (*predates_checksums)(ConstBytes) = nullptr;
    /// A damaged message after the first is received too, if its length is sound. The caller asks `intact`.
    bool passes_damaged = false;
  };

  FramedConnection(const Setup& setup, std::unique_ptr<ByteStream> stream);
  ~FramedConnection() { poller_.remove(stream_->fd()); }

  [[nodiscard]] Address remote() const { return stream_->remote(); }
  [[nodiscard]] std::optional<Duration> unanswered() const { return stream_->unanswered(); }
  [[nodiscard]] Duration clear_round_trip() const {
    return backlog() == 0 ? stream_->clear_round_trip() : Duration();
  }
  [[nodiscard]] const ByteStream::Ending& ending() const {
    return garbled_.why.empty() ? stream_->ending() : garbled_;
  }
  /// Why the connection ended. Empty while it has not.
  [[nodiscard]] const std::string& fault() const { return ending().why; }

  /// Adds a message of two parts, which must stay as they are until `flush`.
  void add(ConstBytes head, ConstBytes body);
  /// Writes what the stream will take, and keeps a copy of the rest.
  void flush();
  /// Adds and flushes a short message. Returns false, and does neither, while an earlier one waits.
  bool send(ConstBytes message);
  /// Bytes that the stream has not taken yet.
  [[nodiscard]] std::size_t backlog() const { return output_.size() - written_; }
  /// So that a backlog of this size allocates nothing.
  void reserve(std::size_t bytes) { output_.reserve(2 * bytes); }

  /// The next whole message, valid until the next call. Call it until there is none: that reads the stream
  /// once, for at most `kBurst` of the largest messages.
  std::optional<ConstBytes> receive();
  /// Whether the message that `receive` last gave is as it was sent.
  [[nodiscard]] bool intact() const { return intact_; }
  /// While paused, input does not make the poller ready.
  void pause(bool paused);

 private:
  static constexpr std::size_t kMaxMessages = 256;

  void append(ConstBytes part);
  void update_interest();
  std::optional<ConstBytes> check(ConstBytes whole);
  void break_off();

  Poller& poller_;
  std::uint64_t tag_;
  std::unique_ptr<ByteStream> stream_;
  ByteStream::Ending garbled_;
  bool paused_ = false;
  std::uint32_t interest_ = EPOLLIN;

  std::size_t largest_input_;  // With its checksum.
  bool (*predates_checksums_)(ConstBytes);
  bool passes_damaged_;
  bool received_any_ = false;
  bool intact_ = true;
  std::vector<std::byte> input_;
  std::size_t consumed_ = 0;
  std::size_t filled_ = 0;
  bool refilled_ = false;

  bool sent_any_ = false;
  std::vector<std::uint32_t> words_;  // The length and the checksum of each message that has been added.
  std::vector<iovec> parts_;
  std::size_t added_bytes_ = 0;
  std::vector<std::byte> output_;
  std::size_t written_ = 0;
};

}  // namespace framecast::engine
