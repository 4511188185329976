// VDIF. A data frame is one packet, and a thread is a source.
#include <map>

#include "engine/fail.hpp"
#include "files/assembly/vdif_header.hpp"

namespace framecast::files {
namespace {

class VdifFormat final : public PacketFormat {
 public:
  explicit VdifFormat(const Options& options)
      : given_bytes_(options.frame_bytes), given_rate_(options.frames_per_second) {}

  std::variant<Piece, Rejection> read(ConstBytes datagram, std::size_t /*port*/) override {
    datagram = data_frame_in(datagram);
    if (datagram.empty()) return kNoDataFrame;
    const VdifHeader header(datagram);
    if (is_filler(header)) return "";
    if (stations_.try_emplace(header.thread(), header.station()).first->second != header.station()) {
      engine::fail(ErrorCode::invalid_argument,
                   "the VDIF stations {} and {} both have a thread {}; publish each with its own --source",
                   stations_.at(header.thread()), header.station(), header.thread());
    }
    const ConstBytes payload = datagram.subspan(header.header_bytes());
    Piece piece{.source = header.thread(),
                .frame_bytes = payload.size(),
                .payload = payload,
                .lost = header.invalid() || payload.size() > largest_bytes(),
                .capture_time = header.unix_second()};
    std::optional<std::uint64_t> rate = stated_rate(header);
    if (rate) {
      piece.number = header.second() * *rate + header.frame();
    } else {
      if (!first_second_) first_second_ = header.second();
      if (header.second() < *first_second_) return "is from before the second in which the VDIF stream began";
      if (!inferred_rate_) note_time(header);
      if (!inferred_rate_ && last_second_ > *first_second_) inferred_rate_ = highest_frame_ + 1;
      rate = inferred_rate_;
      piece.number = (header.second() - *first_second_) * rate.value_or(0) + header.frame();
    }
    if (rate && header.frame() >= *rate) {
      engine::fail(
          ErrorCode::invalid_argument,
          "a VDIF frame has the number {}, though a second seemed to have {}; give --frames-per-second",
          header.frame(), *rate);
    }
    if (rate) *piece.capture_time += std::chrono::nanoseconds(header.frame() * std::nano::den / *rate);
    return piece;
  }

  std::optional<Rejection> survey(ConstBytes datagram) override {
    datagram = data_frame_in(datagram);
    if (datagram.empty()) return kNoDataFrame;
    const VdifHeader header(datagram);
    if (is_filler(header)) return "";
    if (!sample_) sample_ = header;
    const std::size_t bytes = header.frame_bytes() - header.header_bytes();
    smallest_ = std::min(smallest_, bytes);
    largest_ = std::max(largest_, bytes);
    first_second_ = std::min(first_second_.value_or(UINT64_MAX), header.second());
    note_time(header);
    return std::nullopt;
  }

  [[nodiscard]] Description description() const override {
    Description described{.frame_bytes = largest_bytes()};
    if (!sample_) return described;
    if (smallest_ == described.frame_bytes) described.shape = {smallest_};
    described.attributes = {{"vdif.bits", std::to_string(sample_->bits())},
                            {"vdif.channels", std::to_string(sample_->channels())},
                            {"vdif.complex", sample_->complex() ? "true" : "false"}};
    return described;
  }
  [[nodiscard]] std::size_t mask_unit() const override { return largest_bytes(); }
  [[nodiscard]] std::optional<std::size_t> packets_per_frame() const override { return 1; }

 private:
  static constexpr Rejection kNoDataFrame = "is not one whole VDIF data frame";

  // Empty if there is none. The VDIF Transport Protocol puts a serial number first.
  // Such a packet can look like one without, so the form of the last is tried first.
  ConstBytes data_frame_in(ConstBytes datagram) {
    constexpr std::size_t kSerialBytes = 8;
    for (const std::size_t skipped : {skipped_, kSerialBytes - skipped_}) {
      if (datagram.size() < skipped + VdifHeader::kLegacyBytes) continue;
      const VdifHeader header(datagram.subspan(skipped));
      if (header.plausible() && header.frame_bytes() == datagram.size() - skipped)
        return datagram.subspan(skipped_ = skipped);
    }
    return {};
  }

  // Recorders stand in for a lost frame with one that has nothing but its length. The gap shows the loss.
  static bool is_filler(const VdifHeader& header) { return header.invalid() && header.second() == 0; }

  [[nodiscard]] std::optional<std::uint64_t> stated_rate(const VdifHeader& header) const {
    return given_rate_ ? given_rate_ : header.frames_per_second();
  }

  void note_time(const VdifHeader& header) {
    last_second_ = std::max(last_second_, header.second());
    highest_frame_ = std::max(highest_frame_, header.frame());
  }

  [[nodiscard]] std::size_t largest_bytes() const {
    return std::max<std::size_t>(given_bytes_.value_or(sample_ ? largest_ : kMaxDatagramBytes), 1);
  }

  std::optional<std::size_t> given_bytes_;
  std::optional<std::uint64_t> given_rate_;
  std::size_t skipped_ = 0;                          // Before the last header.
  std::map<std::uint64_t, std::uint64_t> stations_;  // By thread.

  // Of a survey.
  std::optional<VdifHeader> sample_;
  std::size_t smallest_ = SIZE_MAX;
  std::size_t largest_ = 0;

  // Where no rate is stated, it is taken from the highest frame number once a second has ended.
  std::optional<std::uint64_t> first_second_;
  std::uint64_t last_second_ = 0;
  std::uint64_t highest_frame_ = 0;
  std::optional<std::uint64_t> inferred_rate_;
};

}  // namespace

std::unique_ptr<PacketFormat> vdif_format(const PacketFormat::Options& options) {
  return std::make_unique<VdifFormat>(options);
}

}  // namespace framecast::files
