#pragma once

#include <sys/uio.h>

#include <memory>
#include <optional>
#include <string>

#include "engine/basics.hpp"
#include "engine/net/interface.hpp"

namespace framecast::engine {

/// Bytes in order, both ways. Never blocks, and may be written before it has connected.
class ByteStream : Immovable {
 public:
  struct Ending {
    std::string why{};     ///< Empty while it has not ended.
    bool refused = false;  ///< Nobody listens.
    bool cut_off = false;  ///< The network failed, and the peer may live.
  };

  virtual ~ByteStream() = default;

  /// Readable while `read` has work, and ready for `room_event` when a short `write` may go on.
  [[nodiscard]] virtual int fd() const = 0;
  [[nodiscard]] virtual std::uint32_t room_event() const = 0;
  [[nodiscard]] virtual Address remote() const = 0;
  /// Known once all that came before it has been read.
  [[nodiscard]] virtual const Ending& ending() const = 0;
  /// For how long the peer's host has not acknowledged what was written. Nothing for a stream that would have
  /// ended by itself within seconds.
  [[nodiscard]] virtual std::optional<Duration> unanswered() const { return std::nullopt; }
  /// The least round trip that it has seen. Zero if that is not known, or if bytes wait to be sent.
  [[nodiscard]] virtual Duration clear_round_trip() const { return {}; }

  /// For one that was accepted: see named_card.hpp.
  virtual void keep_to(const Interface& /*card*/) {}
  /// It takes no more while about so many bytes have yet to leave.
  virtual void limit_unsent(std::size_t /*bytes*/) {}

  /// Each returns how many bytes. After a failure, all counts as written.
  virtual std::size_t write(std::span<iovec> parts) = 0;
  virtual std::size_t read(Bytes into) = 0;
};

class StreamListener : Immovable {
 public:
  virtual ~StreamListener() = default;

  /// Readable while `accept` has work.
  [[nodiscard]] virtual int fd() const = 0;
  [[nodiscard]] virtual Address address() const = 0;
  /// Null if nobody calls. Never blocks.
  virtual std::unique_ptr<ByteStream> accept() = 0;
};

}  // namespace framecast::engine
