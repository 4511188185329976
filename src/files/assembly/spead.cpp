// SPEAD version 4, with item pointers of 64 bits. A heap is a frame.
#include "control/rules.hpp"
#include "files/assembly/packet_format.hpp"

namespace framecast::files {
namespace {

class SpeadFormat final : public PacketFormat {
 public:
  SpeadFormat(Layout layout, std::optional<std::size_t> frame_bytes)
      : layout_(std::move(layout)),
        frame_(layout_.frame.value_or(Layout::Field{.item = kHeapCount})),
        given_bytes_(frame_bytes) {}

  std::variant<Piece, Rejection> read(ConstBytes datagram, std::size_t /*port*/) override {
    std::variant<Piece, Rejection> found = parse(datagram);
    if (auto* piece = std::get_if<Piece>(&found)) piece->lost = piece->frame_bytes > largest_bytes();
    return found;
  }

  std::optional<Rejection> survey(ConstBytes datagram) override {
    const std::variant<Piece, Rejection> found = parse(datagram);
    if (const auto* why = std::get_if<Rejection>(&found)) return *why;
    surveyed_bytes_ = std::max(surveyed_bytes_.value_or(1), std::get<Piece>(found).frame_bytes);
    return std::nullopt;
  }

  [[nodiscard]] Description description() const override {
    return {.shape = layout_.shape, .dtype = layout_.dtype, .frame_bytes = largest_bytes()};
  }
  [[nodiscard]] std::uint64_t step() const override { return frame_.step; }
  [[nodiscard]] std::size_t mask_unit() const override { return divide_up(largest_bytes(), kMaskBits); }
  [[nodiscard]] std::optional<std::size_t> packets_per_frame() const override { return std::nullopt; }

 private:
  static constexpr std::size_t kWord = 8;  // The header's size, and an item pointer's.
  static constexpr std::uint64_t kMagic = 0x5304;
  static constexpr std::uint64_t kPadding = 0;
  static constexpr std::uint64_t kHeapCount = 1;
  static constexpr std::uint64_t kHeapSize = 2;
  static constexpr std::uint64_t kHeapOffset = 3;
  static constexpr std::uint64_t kPayloadLength = 4;
  static constexpr std::uint64_t kDescriptor = 5;
  static constexpr std::size_t kUsualBytes = 8U << 20U;
  static constexpr std::size_t kDescriptorRoom = 64U << 10U;
  static constexpr std::size_t kMaskBits = 1024;

  [[nodiscard]] std::size_t largest_bytes() const {
    if (given_bytes_) return std::max<std::size_t>(*given_bytes_, 1);
    if (surveyed_bytes_) return *surveyed_bytes_;
    if (layout_.shape.empty()) return kUsualBytes;
    return std::min(control::extent_bytes({layout_.shape, layout_.dtype}), limits::kFrameBytes) +
           kDescriptorRoom;
  }

  [[nodiscard]] std::variant<Piece, Rejection> parse(ConstBytes datagram) const {
    if (datagram.size() < kWord || read_number(datagram.first(2), true) != kMagic)
      return "is not a packet of SPEAD version 4";
    const auto id_bits = 8 * std::to_integer<unsigned>(datagram[2]);
    const auto address_bits = 8 * std::to_integer<unsigned>(datagram[3]);
    if (id_bits == 0 || address_bits == 0 || id_bits + address_bits != 64)
      return "has SPEAD item pointers of other than 64 bits";
    const std::size_t header_bytes = kWord * (1 + read_number(datagram.subspan(6, 2), true));
    if (datagram.size() < header_bytes) return "ends within its SPEAD item pointers";

    Piece piece{.number_bits = address_bits, .sections = {{0, false}}};
    std::optional<std::uint64_t> number;
    std::optional<std::uint64_t> size;
    std::optional<std::uint64_t> offset;
    std::optional<std::uint64_t> length;
    for (std::size_t at = kWord; at < header_bytes; at += kWord) {
      const std::uint64_t pointer = read_number(datagram.subspan(at, kWord), true);
      const std::uint64_t id = pointer >> address_bits & low_bits(id_bits - 1);
      const std::uint64_t value = pointer & low_bits(address_bits);
      if (pointer >> 63U == 0) {
        piece.sections.push_back({value, id != kPadding && id != kDescriptor});
        continue;
      }
      if (id == frame_.item) number = value;
      if (id == kHeapSize) size = value;
      if (id == kHeapOffset) offset = value;
      if (id == kPayloadLength) length = value;
      if (layout_.source && id == layout_.source->item) piece.source = value;
    }
    if (!size || !offset || !length) return "lacks its SPEAD heap's size, its offset or its length";
    if (*length > datagram.size() - header_bytes || *offset + *length > *size || *size > limits::kFrameBytes)
      return "has a SPEAD payload that overruns it or its heap";
    if (!number || (layout_.source && !piece.source)) {
      // Heaps that only describe or control a stream lack the user's items.
      const bool has_data = std::ranges::any_of(piece.sections, &Piece::Section::data);
      return has_data ? "lacks the immediate item that the layout names" : "";
    }
    piece.number = *number;
    piece.frame_bytes = *size;
    piece.offset = *offset;
    piece.payload = datagram.subspan(header_bytes, *length);
    return piece;
  }

  Layout layout_;
  Layout::Field frame_;
  std::optional<std::size_t> given_bytes_;
  std::optional<std::size_t> surveyed_bytes_;
};

}  // namespace

std::unique_ptr<PacketFormat> spead_format(const Layout& layout, const PacketFormat::Options& options) {
  return std::make_unique<SpeadFormat>(layout, options.frame_bytes);
}

}  // namespace framecast::files
