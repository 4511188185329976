#pragma once

// The packets and messages of docs/wire.md, as plain structs.

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "engine/basics.hpp"
#include "framecast/core/account.hpp"
#include "framecast/core/delivery.hpp"
#include "framecast/core/limits.hpp"
#include "framecast/core/marker.hpp"
#include "mcast/layout.hpp"

namespace framecast::mcast {

inline constexpr std::uint8_t kWireVersion = 2;
inline constexpr std::size_t kMaxMessageBytes = 1200;
inline constexpr std::size_t kMaxTextBytes = 1024;
inline constexpr std::uint64_t kNoSequence = UINT64_MAX;

/// With nothing to wait for, heartbeats only show that the publisher lives.
inline constexpr Duration kIdleHeartbeat = std::chrono::milliseconds(250);

/// How soon to try again to send a message that found no room.
inline constexpr std::chrono::milliseconds kTellRetry{5};

/// The slowest pace that a subscriber can ask for.
inline constexpr Duration kLongestSpacing = std::chrono::milliseconds(4);

/// Peers use the features that both know. One in the upper half cannot be done without.
namespace feature {
/// On tcp: the subscriber can be in a tree. In a Welcome, it is.
inline constexpr std::uint64_t kTree = 1;
/// It would rather be there from the start, even alone, than move there when a second subscriber comes.
inline constexpr std::uint64_t kTreeAtOnce = 2;
inline constexpr std::uint64_t kKnown = kTree | kTreeAtOnce;
inline constexpr std::uint64_t kNeeded = ~std::uint64_t{UINT32_MAX};
}  // namespace feature

/// What a peer says of itself, in a message or in shared memory.
struct Dialect {
  std::uint32_t version;
  std::uint64_t features;
};

/// Throws, naming both versions or the features, unless this end can work with its peer. `format` is "wire",
/// say, and `peer` is "publisher" or "subscriber".
void check_dialect(std::string_view format, std::string_view peer, Dialect theirs, Dialect ours);

using SlotId = std::uint32_t;

enum class Type : std::uint8_t {
  data = 1,
  repair = 2,
  heartbeat = 3,
  shared_repair = 4,
  hello = 16,
  welcome = 17,
  ready = 18,
  start = 19,
  status = 20,
  nak = 21,
  grant = 22,
  end = 23,
  bye = 24,
  refuse = 25,
  stream_event = 26,
  verdict = 27,
  sync = 28,
  floor = 29,
  gone = 30,
  nudge = 31,
  progress = 32,
  group_loss = 33,
  segment = 34,  ///< Not a message, but the wrapping of one that goes reliably by datagram.
  stripe_ports = 35,
  parent = 36,
  tree_report = 37,
  attach = 38,
  change_lane = 39,
};

/// Whose packet this is: one run of one publisher, and its random key.
struct Identity {
  std::uint64_t key = 0;
  std::uint64_t epoch = 0;

  /// What marks the packets of one subscriber's own lane, so that it never takes the group's for them.
  [[nodiscard]] Identity of_lane(std::uint32_t peer) const { return {key ^ peer, epoch}; }

  bool operator==(const Identity&) const = default;
};

/// A place in a lane. Lane sequence numbers count the lane's own frames, which may be only some of the
/// publisher's.
struct Position {
  std::uint64_t lane_sequence = 0;
  std::uint32_t offset = 0;

  auto operator<=>(const Position&) const = default;
};

/// Packet numbers and counts of stream events wrap, so they are compared by their distance.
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

/// A frame's header: all that is known of it but its payload.
struct FrameInfo {
  std::uint32_t bytes = 0;
  std::uint64_t index = 0;
  std::int64_t capture_ns = 0;
  ConstBytes control{};
  std::uint64_t sequence = 0;
  std::uint64_t source = 0;
  std::uint32_t stream_events = 0;  ///< How many stream events come before it.
  std::uint16_t attempt = 1;
};

/// Every packet carries its frame's whole header, so that any one of them can open the frame.
struct Header {
  Prefix prefix{};
  Position position{};
  FrameInfo frame{};
  std::uint16_t further_frames = 0;  ///< That are packed into the payload.
};

/// `out` is one whole header, of the layout's size. Its checksum is left as zeros, for the transport.
void encode(const Prefix& prefix, Position position, const FrameInfo& frame, Bytes out);
/// Changes a header that `encode` has written with none.
void set_further_frames(Bytes header, std::uint16_t count);
/// The result points into `in`, which is one whole header.
std::optional<Header> decode_header(ConstBytes in);

/// What a publisher makes of a subscriber.
enum class Role : std::uint8_t {
  ordinary,
  required,  ///< It is lossless, and each frame is kept until it has released it.
  guest,     ///< It is lossless, but the publisher is live and does not wait for it.
};

/// How a publisher treats subscribers that lag. A relay does likewise.
enum class SourceKind : std::uint8_t { plain, patient, live };

/// Which frames a subscriber wants.
struct Interest {
  std::uint64_t subscriber = 0;  ///< The same on each transport that it tries.
  Delivery delivery = Delivery::lossless;
  std::uint32_t slots = 0;
  std::int64_t deadline_ns = 0;
  std::uint32_t history = 0;
  std::uint16_t attempts = 0;
  /// For a subscriber that joins again: the frame and the stream event that it needs next.
  std::uint64_t resume_sequence = kNoSequence;
  std::uint32_t resume_stream_events = 0;
  Role role = Role::ordinary;  ///< The publisher decides it, and says so in its Welcome.

  /// Both ends serve a guest as a best-effort subscriber for which no frame is ever too old.
  void take_role(Role given) {
    role = given;
    if (role != Role::guest) return;
    delivery = Delivery::best_effort;
    deadline_ns = kNever.time_since_epoch().count();
  }
  /// Whether it has agreed to miss frames. A guest has not.
  [[nodiscard]] bool skips() const { return is_lossy(delivery) && role != Role::guest; }
};

struct Hello {
  static constexpr Type kType = Type::hello;
  std::uint64_t ticket = 0;
  std::uint64_t features = 0;
  Layout layout{};
  std::uint32_t ring_entries = 0;
  std::uint32_t repair_port = 0;  ///< A UDP port, or a UD queue pair's number.
  std::uint8_t can_read = 0;      ///< Whether the subscriber can fetch repairs by RDMA READ.
  std::string_view name{};
  Interest interest{};
  std::string_view group{};
  std::uint64_t silence_ms = 0;  ///< Its silence limit. Zero means none.
  /// If not zero, messages after the Welcome go as segments, and the subscriber listens on this TCP port.
  std::uint16_t probe_port = 0;
  StripeRange stripes{};  ///< To a lead.
};

struct Welcome {
  static constexpr Type kType = Type::welcome;
  std::uint64_t features = 0;
  std::uint64_t source = 0;
  std::uint32_t slots = 0;
  std::uint32_t feedback_port = 0;
  Role role = Role::ordinary;
  std::uint64_t age_ms = 0;  ///< Since the publisher began to open.
  SourceKind kind = SourceKind::plain;
};

struct Ready {
  static constexpr Type kType = Type::ready;
};

struct Start {
  static constexpr Type kType = Type::start;
  std::uint64_t lane_sequence = 0;
  std::uint32_t packet = 0;
  std::uint64_t sequence = 0;
  std::uint32_t stream_events = 0;
  std::uint64_t begun_below =
      0;  ///< Lane sequence numbers from `lane_sequence` up to here are history, to be asked for as gaps.
  std::uint64_t repeats_below = 0;  ///< Frames before this sequence number may have gone to a predecessor.
};

/// Acknowledgement and credit. Any one Status replaces all before it.
struct Status {
  static constexpr Type kType = Type::status;
  static constexpr std::uint32_t kAnyRoom = UINT32_MAX;
  std::uint64_t received_below = 0;
  std::uint64_t frame_limit = 0;
  std::uint32_t packet_limit = 0;
  std::uint32_t spacing_ns = 0;  ///< Between packets, on average. Zero means no limit.
  /// Frames from `received_below` on that the subscriber's pool has room for. It falls when other publishers
  /// fill the pool. A frame that was sent before the publisher knew that is still taken.
  std::uint32_t room = kAnyRoom;

  /// Frames below this lane sequence number have both a slot and room.
  [[nodiscard]] std::uint64_t room_limit() const { return std::min(frame_limit, received_below + room); }
};

struct Gap {
  static constexpr std::uint32_t kToEnd = UINT32_MAX;
  std::uint64_t lane_sequence = 0;
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
};

struct Nak {
  static constexpr Type kType = Type::nak;
  std::uint32_t stamp = 0;  ///< Comes back with the repairs, to measure the round trip.
  std::uint32_t count = 0;
  std::array<Gap, 64> gaps{};
  std::uint32_t round_trip_us = 0;
  std::uint32_t window = 0;       ///< The most repairs to send in a round trip.
  std::uint32_t next_packet = 0;  ///< It has had, or missed, all before this.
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
  std::uint64_t lane_sequence = 0;  ///< One past the last, as is `sequence`.
  std::string_view failure{};       ///< Empty if the source finished as it meant to.
  std::uint64_t sequence = 0;
  /// Negative unless the source was a relay's input, which broke off and may start again.
  std::int64_t crashed_ms_ago = -1;

  [[nodiscard]] bool crashed() const { return crashed_ms_ago >= 0; }
};

struct Bye {
  static constexpr Type kType = Type::bye;
  std::uint8_t has_all = 0;
};

struct Refuse {
  static constexpr Type kType = Type::refuse;
  std::string_view reason{};
  std::uint8_t may_return = 0;
};

/// A marker, lost frames, or a crash upstream. Metadata that is too long for one goes on in the next.
struct StreamEvent {
  static constexpr Type kType = Type::stream_event;
  static constexpr std::uint8_t kUpstreamFailed = 64;  ///< Its metadata has the `message`.
  static constexpr std::uint8_t kDropped = 128;  ///< By the source. The other causes of loss follow in order.
  std::uint8_t kind = 0;                         ///< A Marker::Kind, or one of the above.
  std::uint8_t continues = 0;
  std::uint64_t lane_sequence =
      0;  ///< The frames before it that this subscriber gets have lower lane sequence numbers.
  std::uint64_t sequence = 0;  ///< Of the frame after a marker, or of the first dropped.
  std::uint64_t count = 0;
  std::uint64_t source = 0;
  ConstBytes metadata{};

  static constexpr std::uint8_t kind_of(Missed::Cause loss) {
    return static_cast<std::uint8_t>(kDropped + static_cast<int>(loss) -
                                     static_cast<int>(Missed::Cause::source));
  }
  /// The frames that it says are lost, if it is of such a kind.
  [[nodiscard]] std::optional<Missed> loss() const {
    if (kind < kDropped || kind > kind_of(Missed::Cause::lagged)) return std::nullopt;
    return Missed{sequence, count,
                  static_cast<Missed::Cause>(kind - kDropped + static_cast<int>(Missed::Cause::source))};
  }
};

/// A worker has finished with a frame.
struct Verdict {
  static constexpr Type kType = Type::verdict;
  std::uint64_t sequence = 0;
  std::uint8_t done = 0;
};

/// Asks for a heartbeat and a Floor.
struct Sync {
  static constexpr Type kType = Type::sync;
};

struct Floor {
  static constexpr Type kType = Type::floor;
  std::uint64_t sequence = 0;  ///< Frames before this are too old for a lossy subscriber.
};

/// Lane sequence numbers below this can no longer be repaired.
struct Gone {
  static constexpr Type kType = Type::gone;
  std::uint64_t lane_sequence = 0;
};

/// Says nothing. Sending it shows whether the connection is still there.
struct Nudge {
  static constexpr Type kType = Type::nudge;
};

/// What the subscriber's program has finished with. Any one Progress replaces all before it.
struct Progress {
  static constexpr Type kType = Type::progress;
  std::uint64_t released_below =
      0;  ///< A required subscriber has released every frame before this sequence number.
  std::uint64_t losses_taken = 0;  ///< A worker has taken this many GroupLoss messages.

  bool operator==(const Progress&) const = default;
};

/// Frames that a worker group has lost. One member is told, to pass that on.
struct GroupLoss {
  static constexpr Type kType = Type::group_loss;
  Missed missed{};
  std::uint64_t source = 0;
};

/// Where a lead's stripes listen, at the lead's own address.
struct StripePorts {
  static constexpr Type kType = Type::stripe_ports;
  std::uint16_t count = 0;
  std::array<std::uint16_t, limits::kThreads> ports{};
};

/// An IP address as IPv6 writes it.
using HostAddress = std::array<std::uint8_t, 16>;

/// From whom a subscriber in a tree should now take packets.
struct Parent {
  static constexpr Type kType = Type::parent;
  std::uint32_t assignment = 0;  ///< Counts these messages, from 1.
  HostAddress host{};
  std::uint16_t port = 0;  ///< Zero for the publisher itself.
  std::uint64_t pass = 0;
  std::uint8_t alone = 0;  ///< No child can come, so it need keep no packets.
};

/// What a subscriber in a tree says of itself. Any one replaces all before it.
struct TreeReport {
  static constexpr Type kType = Type::tree_report;
  std::uint16_t port = 0;      ///< Where its children may call. Zero if it does not forward.
  std::uint64_t pass = 0;      ///< What they must show. Only the publisher tells them.
  std::uint32_t attached = 0;  ///< The assignment of the parent that has accepted it. Zero while none has.

  bool operator==(const TreeReport&) const = default;
};

/// A child's first message to its parent, which answers with Ready.
struct Attach {
  static constexpr Type kType = Type::attach;
  std::uint64_t pass = 0;
  std::uint32_t next_packet = 0;
};

/// Asks a subscriber on tcp to join again, in the tree or on a lane of its own.
struct ChangeLane {
  static constexpr Type kType = Type::change_lane;
  std::uint8_t to_tree = 0;
};

/// The first alternative stands for a type or version that this build does not know.
using Body = std::variant<std::monostate, Hello, Welcome, Ready, Start, Status, Nak, Grant, End, Bye, Refuse,
                          StreamEvent, Verdict, Sync, Floor, Gone, Nudge, Progress, GroupLoss, StripePorts,
                          Parent, TreeReport, Attach, ChangeLane>;

struct Message {
  Prefix prefix{};
  Body body{};
};

using MessageBuffer = std::array<std::byte, kMaxMessageBytes>;

/// Names are cut at limits::kNameBytes, and other text at kMaxTextBytes.
ConstBytes encode(Identity identity, std::uint32_t peer, const Body& body, MessageBuffer& out);
/// Of a packet, a message or a segment.
std::optional<Prefix> decode_prefix(ConstBytes in);
/// The result points into `in`. Bytes after the known fields are ignored, so that messages can grow.
std::optional<Message> decode_message(ConstBytes in);

/// Whether this is a `Hello` or a `Refuse` of version 1, which had no checksums.
bool predates_checksums(ConstBytes message);

/// A marker's metadata, whose names and values are each under 4 GiB.
std::vector<std::byte> encode(const Attributes& metadata);
std::optional<Attributes> decode_metadata(ConstBytes in);

}  // namespace framecast::mcast
