#pragma once

#include <optional>

#include "control/control.hpp"
#include "engine/crypto/association.hpp"
#include "pipeline/channel/block_pool.hpp"

namespace framecast::pipeline {

/// What starts every message between a channel's ends. See docs/wire.md.
struct Label {
  enum class Kind : std::uint8_t { hello = 1, begin, more, offer, status, end };
  static constexpr std::uint8_t kVersion = 2;

  Kind kind{};
  std::uint8_t version = kVersion;
  std::uint16_t reserved = 0;
  std::uint32_t key = 0;
  std::uint64_t first = 0;
  std::uint64_t second = 0;

  [[nodiscard]] ConstBytes bytes() const { return std::as_bytes(std::span(this, 1)); }
};
static_assert(sizeof(Label) == 24);

/// One of the user's messages, in host memory or in the channel's.
struct Parcel {
  std::vector<std::byte> host{};
  std::shared_ptr<Block> block{};
  std::size_t size = 0;

  static Parcel make(std::size_t bytes, BlockPool* pool) {
    if (pool != nullptr) return {.block = pool->take(bytes), .size = bytes};
    return {.host = std::vector<std::byte>(bytes), .size = bytes};
  }
  Bytes bytes() { return block ? block->memory.bytes().first(size) : Bytes(host); }
};

/// A reliable connection under a channel, and the listener that waits for it. One thread; never blocks.
class Pipe : Immovable {
 public:
  virtual ~Pipe() = default;

  [[nodiscard]] virtual int fd() const = 0;
  [[nodiscard]] virtual Path path() const = 0;
  /// Where it listens. Until `settle`, each new caller takes the place of the last.
  [[nodiscard]] virtual engine::Address address() const = 0;
  /// Keeps its caller. Gives a pipe that goes on listening at that address, or null if this one does not
  /// listen.
  virtual std::unique_ptr<Pipe> settle() = 0;
  /// Why the connection ended. Empty while it has not, or there is none.
  [[nodiscard]] virtual std::string fault() const = 0;
  /// Whether it has ended by the peer's closing or death, and not by the network's failure.
  [[nodiscard]] virtual bool hung_up() const = 0;
  /// Whether a new connection would do better, when the peer has not been heard for `silence`.
  virtual bool stuck(Duration silence) = 0;
  /// Whether its card has failed or been removed, so that it can never listen again.
  virtual bool lost_card() { return false; }

  /// The most that may follow a label.
  [[nodiscard]] virtual std::size_t chunk_bytes() const = 0;
  /// Returns false if there is no room just now.
  virtual bool send(const Label& label, ConstBytes chunk = {}) = 0;
  /// The next message, valid until the next call. After there is none, `fd` is readable when there may be.
  virtual std::optional<ConstBytes> receive() = 0;

  /// The peer READs a larger parcel, rather than being sent it.
  [[nodiscard]] virtual std::size_t max_sent_bytes() const { return SIZE_MAX; }
  /// Whether READs reach the channel's own memory.
  [[nodiscard]] virtual bool direct() const { return false; }
  /// Lets the peer READ this parcel, and gives the key. Null withdraws the last, if that is in host memory.
  virtual std::uint32_t expose(Parcel* /*parcel*/) { return 0; }
  /// Call it again until it returns true. The parcel must outlive the pipe, or that.
  virtual bool fetch(Parcel& /*parcel*/, const Label& /*offer*/) { return false; }
};

struct PipeSetup {
  engine::Interface interface;
  engine::Device& device;
  BlockPool& pool;
  std::optional<engine::Address> remote;  ///< With none, it listens.
  std::uint64_t ticket;                   ///< That an RC connection request shows, in the clear.
  bool staged;                            ///< Even if the card can reach the GPU.
  std::shared_ptr<engine::Keyring> keys;  ///< If the channel is sealed.

  [[nodiscard]] engine::Association::Terms sealing() const { return {keys, !remote}; }
};

/// Each throws `unavailable` if the interface cannot have it.
std::unique_ptr<Pipe> open_tcp_pipe(const PipeSetup& setup);
std::unique_ptr<Pipe> open_rc_pipe(const PipeSetup& setup);

/// Nothing if the message is too short.
inline std::optional<Label> label_of(ConstBytes message) {
  if (message.size() < sizeof(Label)) return std::nullopt;
  Label label;
  copy_bytes(message.first(sizeof label), reinterpret_cast<std::byte*>(&label));
  return label;
}

}  // namespace framecast::pipeline
