// Equal packets with numbers at fixed places, as most detectors and lidars send.
#include "engine/fail.hpp"
#include "files/assembly/packet_format.hpp"

namespace framecast::files {
namespace {

class NumberedFormat final : public PacketFormat {
 public:
  NumberedFormat(Layout layout, std::size_t ports)
      : layout_(std::move(layout)),
        frame_(layout_.frame.value_or(Layout::Field())),
        ports_(ports),
        port_bytes_(layout_.packets * layout_.payload_bytes),
        least_bytes_(layout_.payload_offset + layout_.payload_bytes) {
    for (const std::optional<Layout::Field>& field : {layout_.frame, layout_.packet, layout_.source}) {
      if (field) least_bytes_ = std::max(least_bytes_, field->offset + field->bytes);
    }
  }

  std::variant<Piece, Rejection> read(ConstBytes datagram, std::size_t port) override {
    if (datagram.size() < least_bytes_) return "is shorter than the layout's packets";
    // A trailer is passed over. More than that is payload which the layout would leave out.
    if (datagram.size() - least_bytes_ > kMaxTrailerBytes) return "is longer than the layout's packets";
    std::uint64_t packet = 0;
    if (const std::optional<Layout::Field>& field = layout_.packet) {
      const std::uint64_t counted = value_of(*field, datagram) - field->first;
      packet = counted / field->step;
      if (counted % field->step != 0 || packet >= layout_.packets)
        return "has a packet number that the layout's frames lack";
    }
    Piece piece{.number = value_of(frame_, datagram),
                .number_bits = frame_.bits,
                .frame_bytes = ports_ * port_bytes_,
                .offset = port * port_bytes_ + packet * layout_.payload_bytes,
                .payload = datagram.subspan(layout_.payload_offset, layout_.payload_bytes)};
    if (ports_ > 1) {
      piece.source = 0;
    } else if (layout_.source) {
      piece.source = value_of(*layout_.source, datagram);
    }
    return piece;
  }

  std::optional<Rejection> survey(ConstBytes datagram) override {
    const std::variant<Piece, Rejection> found = read(datagram, 0);
    const auto* why = std::get_if<Rejection>(&found);
    return why != nullptr ? std::optional(*why) : std::nullopt;
  }

  [[nodiscard]] Description description() const override {
    Description described{
        .shape = layout_.shape, .dtype = layout_.dtype, .frame_bytes = ports_ * port_bytes_};
    if (ports_ > 1) described.shape.insert(described.shape.begin(), ports_);
    return described;
  }
  [[nodiscard]] std::uint64_t step() const override { return frame_.step; }
  [[nodiscard]] std::size_t mask_unit() const override { return layout_.payload_bytes; }
  [[nodiscard]] std::optional<std::size_t> packets_per_frame() const override { return layout_.packets; }

 private:
  static constexpr std::size_t kMaxTrailerBytes = 64;

  [[nodiscard]] std::uint64_t value_of(const Layout::Field& field, ConstBytes datagram) const {
    return read_number(datagram.subspan(field.offset, field.bytes), layout_.big_endian) >> field.shift &
           low_bits(field.bits);
  }

  Layout layout_;
  Layout::Field frame_;
  std::size_t ports_;
  std::size_t port_bytes_;
  std::size_t least_bytes_;
};

}  // namespace

std::unique_ptr<PacketFormat> numbered_format(const Layout& layout, const PacketFormat::Options& options) {
  if (options.frame_bytes)
    engine::fail(ErrorCode::invalid_argument, "the layout gives the frames' size; leave --frame-bytes out");
  return std::make_unique<NumberedFormat>(layout, options.ports);
}

}  // namespace framecast::files
