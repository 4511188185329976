#pragma once

// The packets and messages of docs/wire.md, as plain structs.

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "engine/basics.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::mcast {

inline constexpr std::uint8_t kWireVersion = 1;
inline constexpr std::size_t kFixedHeaderBytes = 64;
inline constexpr std::size_t kPayloadAlignment = 16;
inline constexpr std::size_t kMostMessageBytes = 1200;
inline constexpr std::size_t kMostTextBytes = 1024;

enum class Type : std::uint8_t {
  data = 1,
  repair = 2,
  heartbeat = 3,
  hello = 16,
  welcome = 17,
  ready = 18,
  start = 19,
  status = 20,
  gaps = 21,
  grant = 22,
  end = 23,
  bye = 24,
  refuse = 25,
};

/// Whose packet this is: the stream's random key, and one run of one publisher.
struct Identity {
  std::uint64_t key = 0;
  std::uint64_t epoch = 0;

  bool operator==(const Identity&) const = default;
};

/// How one transport cuts one stream's frames.
struct Layout {
  std::uint32_t frame_bytes = 0;
  std::uint32_t control_bytes = 0;
  std::uint32_t fragment_bytes = 0;

  /// Throws if packets of this size leave no room for a payload.
  static Layout fit(std::size_t frame_bytes, std::size_t control_bytes, std::size_t packet_bytes);

  [[nodiscard]] std::size_t header_bytes() const {
    return kFixedHeaderBytes + round_up(control_bytes, kPayloadAlignment);
  }
  [[nodiscard]] std::size_t packet_bytes() const { return header_bytes() + fragment_bytes; }
  /// An empty frame still takes a packet.
  [[nodiscard]] std::uint32_t fragments(std::uint32_t bytes) const {
    return bytes == 0 ? 1 : (bytes - 1) / fragment_bytes + 1;
  }

  bool operator==(const Layout&) const = default;
};

/// A place in a publisher's output.
struct Position {
  std::uint64_t sequence = 0;
  std::uint32_t offset = 0;

  auto operator<=>(const Position&) const = default;
};

/// Packet numbers wrap, so they are compared by their distance.
constexpr std::int32_t distance(std::uint32_t from, std::uint32_t to) {
  return static_cast<std::int32_t>(to - from);
}

/// What every packet and message starts with.
struct Prefix {
  std::uint8_t version = kWireVersion;
  Type type{};
  std::uint32_t number = 0;  ///< A packet number, a repair's stamp or a subscriber's id, by type.
  Identity identity{};
};

/// The part of a frame's control that the publisher's user decides.
struct FrameInfo {
  std::uint32_t bytes = 0;
  std::uint64_t index = 0;
  std::int64_t capture_ns = 0;
  ConstBytes control{};
};

/// Every packet carries its frame's whole control, so that any one of them can open the frame.
struct Header {
  Prefix prefix{};
  Position position{};
  FrameInfo frame{};
};

/// `out` is one whole header, of the layout's size.
void encode(const Header& header, Bytes out);
/// The result points into `in`, which is one whole header.
std::optional<Header> decode_header(ConstBytes in);

struct Hello {
  static constexpr Type kType = Type::hello;
  std::uint64_t ticket = 0;
  std::uint64_t features = 0;
  Layout layout{};
  std::uint32_t ring_entries = 0;
  std::uint32_t repair_port = 0;  ///< A UDP port, or a UD queue pair's number.
  std::uint8_t can_read = 0;      ///< Whether the subscriber can fetch repairs by RDMA READ.
  std::string_view name{};
};

struct Welcome {
  static constexpr Type kType = Type::welcome;
  std::uint64_t features = 0;
  std::uint64_t source = 0;
  std::uint32_t slots = 0;
  std::uint32_t feedback_port = 0;
};

struct Ready {
  static constexpr Type kType = Type::ready;
};

struct Start {
  static constexpr Type kType = Type::start;
  std::uint64_t sequence = 0;
  std::uint32_t packet = 0;
};

/// Acknowledgement and credit. Every field only grows, so any one Status replaces all before it.
struct Status {
  static constexpr Type kType = Type::status;
  std::uint64_t received_below = 0;
  std::uint64_t sequence_limit = 0;
  std::uint32_t packet_limit = 0;
};

struct Gap {
  static constexpr std::uint32_t kToEnd = UINT32_MAX;
  std::uint64_t sequence = 0;
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
};

struct Gaps {
  static constexpr Type kType = Type::gaps;
  std::uint32_t stamp = 0;  ///< Comes back with the repairs, to measure the round trip.
  std::uint32_t count = 0;
  std::array<Gap, 64> gaps{};
};

/// Leave to READ a range. The frame's slot stays as it is until the subscriber has acknowledged the frame.
struct Grant {
  static constexpr Type kType = Type::grant;
  std::uint32_t stamp = 0;
  Gap range{};
  std::uint64_t address = 0;  ///< Of the frame's first byte.
  std::uint32_t key = 0;
  FrameInfo frame{};
};

struct End {
  static constexpr Type kType = Type::end;
  std::uint64_t sequence = 0;  ///< One past the last frame.
  std::string_view failure{};  ///< Empty if the source finished as it meant to.
};

struct Bye {
  static constexpr Type kType = Type::bye;
};

struct Refuse {
  static constexpr Type kType = Type::refuse;
  std::string_view reason{};
};

/// The first alternative stands for a type or version that this build does not know.
using Body =
    std::variant<std::monostate, Hello, Welcome, Ready, Start, Status, Gaps, Grant, End, Bye, Refuse>;

struct Message {
  Prefix prefix{};
  Body body{};
};

using MessageBuffer = std::array<std::byte, kMostMessageBytes>;

/// Text is cut at kMostTextBytes.
ConstBytes encode(Identity identity, std::uint32_t peer, const Body& body, MessageBuffer& out);
/// The result points into `in`. Bytes after the known fields are ignored, so that messages can grow.
std::optional<Message> decode_message(ConstBytes in);

}  // namespace framecast::mcast
