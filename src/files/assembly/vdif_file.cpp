#include "files/assembly/vdif_file.hpp"

#include "engine/fail.hpp"
#include "files/assembly/vdif_header.hpp"

namespace framecast::files {
namespace {

class VdifFile final : public FrameSource {
 public:
  explicit VdifFile(InputFile file) : file_(std::move(file)) {
    if (!file_.seekable()) return;
    description_.frame_bytes = 0;
    std::uint64_t frames = 0;
    for (; const std::optional<std::size_t> bytes = next_size(); ++frames) {
      check_whole(file_.skip(*bytes), *bytes);
      description_.frame_bytes = std::max(description_.frame_bytes, *bytes);
    }
    length_ = frames;
    file_.seek(0);
  }

  [[nodiscard]] const Description& description() const override { return description_; }
  [[nodiscard]] std::optional<std::uint64_t> length() const override { return length_; }
  [[nodiscard]] bool timed() const override { return true; }
  void rewind() override { file_.seek(0); }

  std::optional<Sample> read(Bytes frame) override try {
    const std::optional<std::size_t> bytes = next_size();
    if (!bytes) return std::nullopt;
    if (*bytes > frame.size())
      engine::fail(ErrorCode::invalid_argument, "it has a data frame of {} B, too large for a pipe", *bytes);
    check_whole(file_.fill(frame.first(*bytes)), *bytes);
    return Sample{bytes};
  } catch (const Error& error) {
    throw file_.about(error);
  }

 private:
  std::optional<std::size_t> next_size() {
    const std::string_view start = file_.peek(VdifHeader::kLegacyBytes);
    if (start.empty()) return std::nullopt;
    check_whole(std::min(start.size(), VdifHeader::kLegacyBytes), VdifHeader::kLegacyBytes);
    const VdifHeader header(std::as_bytes(std::span(start)));
    if (!header.plausible())
      engine::fail(ErrorCode::invalid_argument, "it has no VDIF header at byte {}", file_.position());
    return header.frame_bytes();
  }

  static void check_whole(std::size_t found, std::size_t wanted) {
    if (found < wanted) {
      engine::fail(ErrorCode::invalid_argument,
                   "it ends {} B into a data frame of at least {} B, so it is cut short or is not VDIF",
                   found, wanted);
    }
  }

  InputFile file_;
  Description description_{.frame_bytes = kMaxDatagramBytes};
  std::optional<std::uint64_t> length_;
};

}  // namespace

std::unique_ptr<FrameSource> open_vdif_file(InputFile file) {
  return std::make_unique<VdifFile>(std::move(file));
}

}  // namespace framecast::files
