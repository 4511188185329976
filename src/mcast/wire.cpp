#include "mcast/wire.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::mcast {
namespace {

static_assert(std::endian::native == std::endian::little, "fields are copied as they lie in memory");

constexpr std::uint16_t kMagic = 0x4346;  // "FC"

constexpr std::size_t kFurtherFramesOffset = 80;

// Ten bytes of the header that only a later feature may use. This build sends zeros, and takes nothing else.
struct FeatureFields {
  std::uint16_t first = 0;
  std::uint64_t rest = 0;

  bool operator==(const FeatureFields&) const = default;
};

template <class T>
concept Scalar = std::is_integral_v<T> || std::is_enum_v<T>;

class Encoder {
 public:
  explicit Encoder(Bytes out, std::size_t max_text = 0) : out_(out), max_text_(max_text) {}

  template <class... Fields>
  void operator()(const Fields&... fields) {
    (put(fields), ...);
  }
  [[nodiscard]] std::size_t used() const { return used_; }

 private:
  void put(const Scalar auto& value) {
    std::memcpy(&out_[used_], &value, sizeof value);
    used_ += sizeof value;
  }
  void put(ConstBytes block) {
    put(static_cast<std::uint16_t>(block.size()));
    copy_bytes(block, out_.data() + used_);
    used_ += block.size();
  }
  // Long text is cut between characters.
  void put(std::string_view text) { put(std::as_bytes(std::span(engine::shorten(text, max_text_)))); }

  Bytes out_;
  std::size_t max_text_;
  std::size_t used_ = 0;
};

class Decoder {
 public:
  explicit Decoder(ConstBytes in) : in_(in) {}

  template <class... Fields>
  void operator()(Fields&... fields) {
    (get(fields), ...);
  }
  [[nodiscard]] bool whole() const { return whole_; }
  [[nodiscard]] bool at_end() const { return in_.empty(); }

  ConstBytes take(std::size_t bytes) {
    whole_ = whole_ && bytes <= in_.size();
    if (!whole_) return {};
    return std::exchange(in_, in_.subspan(bytes)).first(bytes);
  }

 private:
  void get(Scalar auto& value) {
    const ConstBytes bytes = take(sizeof value);
    if (whole_) std::memcpy(&value, bytes.data(), sizeof value);
  }
  void get(ConstBytes& block) {
    std::uint16_t size = 0;
    get(size);
    block = take(size);
  }
  void get(std::string_view& text) {
    ConstBytes block;
    get(block);
    text = {reinterpret_cast<const char*>(block.data()), block.size()};
  }

  ConstBytes in_;
  bool whole_ = true;
};

// The order of each type's fields on the wire, for reading and writing alike.
template <class Codec, class Value>
void fields(Codec& codec, Value& v) {
  using T = std::remove_const_t<Value>;
  if constexpr (std::is_same_v<T, Prefix>) {
    codec(v.version, v.type, v.number, v.identity.key, v.identity.epoch);
  } else if constexpr (std::is_same_v<T, FeatureFields>) {
    codec(v.first, v.rest);
  } else if constexpr (std::is_same_v<T, Gap>) {
    codec(v.lane_sequence, v.begin, v.end);
  } else if constexpr (std::is_same_v<T, Hello>) {
    codec(v.ticket, v.features, v.layout.frame_bytes, v.layout.control_bytes, v.layout.fragment_bytes,
          v.layout.extension_bytes, v.ring_entries, v.repair_port, v.can_read, v.name);
    auto& wants = v.interest;
    codec(wants.subscriber, wants.delivery, wants.slots, wants.deadline_ns, wants.history, wants.attempts,
          wants.resume_sequence, wants.resume_stream_events, v.group, v.silence_ms, v.probe_port);
    codec(v.stripes.first, v.stripes.count);
  } else if constexpr (std::is_same_v<T, Welcome>) {
    codec(v.features, v.source, v.slots, v.feedback_port, v.role, v.age_ms, v.kind);
  } else if constexpr (std::is_same_v<T, Start>) {
    codec(v.lane_sequence, v.packet, v.sequence, v.stream_events, v.begun_below, v.repeats_below);
  } else if constexpr (std::is_same_v<T, Status>) {
    codec(v.received_below, v.frame_limit, v.packet_limit, v.spacing_ns, v.room);
  } else if constexpr (std::is_same_v<T, Nak>) {
    codec(v.stamp, v.count);
    for (std::size_t i = 0; i < v.count && i < v.gaps.size(); ++i) fields(codec, v.gaps[i]);
    codec(v.round_trip_us, v.window, v.next_packet);
  } else if constexpr (std::is_same_v<T, Grant>) {
    codec(v.stamp);
    fields(codec, v.range);
    codec(v.address, v.key, v.frame.bytes, v.frame.index, v.frame.capture_ns, v.frame.control,
          v.frame.attempt, v.frame.stream_events, v.frame.sequence, v.frame.source);
  } else if constexpr (std::is_same_v<T, End>) {
    codec(v.lane_sequence, v.failure, v.sequence, v.crashed_ms_ago);
  } else if constexpr (std::is_same_v<T, Bye>) {
    codec(v.has_all);
  } else if constexpr (std::is_same_v<T, Refuse>) {
    codec(v.reason, v.may_return);
  } else if constexpr (std::is_same_v<T, StreamEvent>) {
    codec(v.kind, v.continues, v.lane_sequence, v.sequence, v.count, v.source, v.metadata);
  } else if constexpr (std::is_same_v<T, Verdict>) {
    codec(v.sequence, v.done);
  } else if constexpr (std::is_same_v<T, Floor>) {
    codec(v.sequence);
  } else if constexpr (std::is_same_v<T, Gone>) {
    codec(v.lane_sequence);
  } else if constexpr (std::is_same_v<T, Progress>) {
    codec(v.released_below, v.losses_taken);
  } else if constexpr (std::is_same_v<T, GroupLoss>) {
    codec(v.missed.first, v.missed.count, v.missed.cause, v.source);
  } else if constexpr (std::is_same_v<T, StripePorts>) {
    codec(v.count);
    for (std::size_t i = 0; i < v.count && i < v.ports.size(); ++i) codec(v.ports[i]);
  } else if constexpr (std::is_same_v<T, Parent>) {
    codec(v.assignment);
    for (auto& octet : v.host) codec(octet);
    codec(v.port, v.pass, v.alone);
  } else if constexpr (std::is_same_v<T, TreeReport>) {
    codec(v.port, v.pass, v.attached);
  } else if constexpr (std::is_same_v<T, Attach>) {
    codec(v.pass, v.next_packet);
  } else if constexpr (std::is_same_v<T, ChangeLane>) {
    codec(v.to_tree);
  } else {
    static_assert(std::is_empty_v<T>);
  }
}

bool read_prefix(Decoder& reader, Prefix& prefix) {
  std::uint16_t magic = 0;
  reader(magic);
  fields(reader, prefix);
  return reader.whole() && magic == kMagic;
}

template <std::size_t Index = 1>
void read_body(Decoder& reader, Type type, Body& body) {
  if constexpr (Index < std::variant_size_v<Body>) {
    if (type == std::variant_alternative_t<Index, Body>::kType) {
      fields(reader, body.emplace<Index>());
    } else {
      read_body<Index + 1>(reader, type, body);
    }
  }
}

}  // namespace

void check_dialect(std::string_view format, std::string_view peer, Dialect theirs, Dialect ours) {
  const std::string_view self = peer == "publisher" ? "subscriber" : "publisher";
  if (theirs.version != ours.version) {
    engine::fail(ErrorCode::conflict, "the {} has {} version {} and the {} version {}; upgrade the older one",
                 self, format, ours.version, peer, theirs.version);
  }
  if (const std::uint64_t lacking = theirs.features & feature::kNeeded & ~ours.features; lacking != 0) {
    engine::fail(ErrorCode::conflict, "the {} needs the {} features {:#x}; upgrade the {}", peer, format,
                 lacking, self);
  }
  if (const std::uint64_t lacking = ours.features & feature::kNeeded & ~theirs.features; lacking != 0) {
    engine::fail(ErrorCode::conflict, "the {} needs the {} features {:#x}; upgrade the {}", self, format,
                 lacking, peer);
  }
}

// This and decode_header run for every packet. Inlined throughout, each field is one move.
[[gnu::flatten]] void encode(const Prefix& prefix, Position position, const FrameInfo& frame, Bytes out) {
  Encoder writer(out);
  writer(kMagic);
  fields(writer, prefix);
  writer(position.lane_sequence, position.offset, frame.bytes, frame.index, frame.capture_ns,
         static_cast<std::uint16_t>(frame.control.size()), frame.attempt, frame.stream_events, frame.sequence,
         frame.source, std::uint16_t{0});
  const FeatureFields unused;
  fields(writer, unused);
  if (out.size() == kFixedHeaderBytes) return writer(std::uint32_t{0});
  std::fill(copy_bytes(frame.control, &out[kControlOffset]), out.data() + out.size(), std::byte{0});
}

void set_further_frames(Bytes header, std::uint16_t count) {
  Encoder(header.subspan(kFurtherFramesOffset))(count);
}

[[gnu::flatten]] std::optional<Header> decode_header(ConstBytes in) {
  std::optional<Header> result;
  if (in.size() < kFixedHeaderBytes) return result;
  Header& header = result.emplace();
  FrameInfo& frame = header.frame;
  Decoder reader(in.first(kControlOffset));
  const bool ours = read_prefix(reader, header.prefix) && header.prefix.version == kWireVersion;
  std::uint16_t control_bytes = 0;
  reader(header.position.lane_sequence, header.position.offset, frame.bytes, frame.index, frame.capture_ns,
         control_bytes, frame.attempt, frame.stream_events, frame.sequence, frame.source,
         header.further_frames);
  FeatureFields features;
  fields(reader, features);
  if (ours && features == FeatureFields() && control_bytes <= in.size() - kFixedHeaderBytes) {
    frame.control = in.subspan(kControlOffset, control_bytes);
  } else {
    result.reset();
  }
  return result;
}

ConstBytes encode(Identity identity, std::uint32_t peer, const Body& body, MessageBuffer& out) {
  Encoder writer(out, std::holds_alternative<Hello>(body) ? limits::kNameBytes : kMaxTextBytes);
  std::visit(
      [&]<class T>(const T& value) {
        if constexpr (!std::is_same_v<T, std::monostate>) {
          const Prefix prefix{kWireVersion, T::kType, peer, identity};
          writer(kMagic);
          fields(writer, prefix);
          fields(writer, value);
        }
      },
      body);
  return ConstBytes(out).first(writer.used());
}

std::optional<Prefix> decode_prefix(ConstBytes in) {
  Decoder reader(in);
  Prefix prefix;
  return read_prefix(reader, prefix) ? std::optional(prefix) : std::nullopt;
}

std::optional<Message> decode_message(ConstBytes in) {
  std::optional<Message> message(std::in_place);
  Decoder reader(in);
  if (!read_prefix(reader, message->prefix)) return std::nullopt;
  // A refusal reads the same in every version, so that peers can tell each other that they differ.
  if (message->prefix.version == kWireVersion || message->prefix.type == Type::refuse) {
    read_body(reader, message->prefix.type, message->body);
  }
  const auto* nak = std::get_if<Nak>(&message->body);
  if (!reader.whole() || (nak != nullptr && nak->count > nak->gaps.size())) return std::nullopt;
  return message;
}

bool predates_checksums(ConstBytes message) {
  const std::optional<Prefix> prefix = decode_prefix(message);
  return prefix && prefix->version == 1 && (prefix->type == Type::hello || prefix->type == Type::refuse);
}

std::vector<std::byte> encode(const Attributes& metadata) {
  std::vector<std::byte> out;
  for (const auto& [name, value] : metadata) {
    for (const std::string* text : {&name, &value}) {
      const auto size = static_cast<std::uint32_t>(text->size());
      const std::size_t at = out.size();
      out.resize(at + sizeof size + size);
      copy_bytes(std::as_bytes(std::span(*text)), copy_bytes(std::as_bytes(std::span(&size, 1)), &out[at]));
    }
  }
  return out;
}

std::optional<Attributes> decode_metadata(ConstBytes in) {
  Decoder reader(in);
  const auto text = [&] {
    std::uint32_t size = 0;
    reader(size);
    const ConstBytes bytes = reader.take(size);
    return std::string(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  };
  Attributes metadata;
  while (reader.whole() && !reader.at_end()) {
    std::string name = text();
    metadata.insert_or_assign(std::move(name), text());
  }
  return reader.whole() ? std::optional(std::move(metadata)) : std::nullopt;
}

}  // namespace framecast::mcast
