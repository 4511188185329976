#pragma once

#include <optional>
#include <vector>

#include "engine/crypto/association.hpp"
#include "engine/net/byte_stream.hpp"
#include "engine/poller.hpp"

namespace framecast::engine {

/// Messages over a byte stream, each between a length and a checksum or a seal: see docs/wire.md. Damage ends
/// the connection at both ends, as an outage does. It never blocks. It is in its poller, which must outlive
/// it, whenever `flush` or `receive` has work.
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
    Association::Terms sealing{};
    ConstBytes greeting{};  ///< A message to send before all others, and in the clear.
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

  /// Null if it is in the clear.
  [[nodiscard]] const Association* association() const { return association_.get(); }

  /// Adds a message of two parts, which must stay as they are until `flush`. Until a sealed connection has
  /// received a message, it takes one only while there is no backlog.
  void add(ConstBytes head, ConstBytes body);
  /// Writes what the stream will take, and keeps a copy of the rest.
  void flush();
  /// Adds and flushes a short message. Returns false, and does neither, while an earlier one waits.
  bool send(ConstBytes message);
  /// Bytes that the stream has not taken yet.
  [[nodiscard]] std::size_t backlog() const {
    return association_ && !association_->open() ? association_->held_bytes() : unwritten();
  }
  void limit_unsent(std::size_t bytes) { stream_->limit_unsent(bytes); }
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

  [[nodiscard]] std::size_t unwritten() const { return output_.size() - written_; }
  void add_checksummed(ConstBytes head, ConstBytes body);
  void add_sealed(ConstBytes head, ConstBytes body);
  std::uint32_t length_word(std::size_t bytes);
  void append(ConstBytes part);
  void update_interest();
  std::optional<ConstBytes> check(ConstBytes whole);
  void on_opening(ConstBytes whole);
  std::optional<ConstBytes> unseal(Bytes whole);
  void break_off(std::string_view why = {});

  Poller& poller_;
  std::uint64_t tag_;
  std::unique_ptr<ByteStream> stream_;
  std::unique_ptr<Association> association_;
  ByteStream::Ending garbled_;
  bool paused_ = false;
  std::uint32_t interest_ = EPOLLIN;

  std::size_t largest_input_;  // With its checksum or seal.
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
  std::vector<std::byte> sealed_;     // Or each of them whole, in the first `added_bytes_`.
  std::vector<iovec> parts_;
  std::size_t added_bytes_ = 0;
  std::vector<std::byte> output_;
  std::size_t written_ = 0;
};

}  // namespace framecast::engine
