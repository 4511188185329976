#include "files/tiff/tiff_sink.hpp"

#include <fcntl.h>

#include "engine/log.hpp"
#include "files/frame_stack.hpp"
#include "files/json.hpp"
#include "files/numbered_parts.hpp"
#include "files/output_file.hpp"
#include "files/tiff/library.hpp"
#include "images/raster.hpp"

namespace framecast::files::tiff {
namespace {

constexpr std::size_t kPageHeadBytes = 4096;  // More than its tags take.

class TiffSink final : public FrameSink {
 public:
  TiffSink(const std::string& path, bool replace)
      : path_(path),
        replace_(replace),
        big_(engine::has_suffix(path, "btf|tf8")),
        stack_(path, "a TIFF stack") {
    find_function("TIFFOpen");
    open_part(path);
  }

  void begin(const Description& description) override {
    page_of(FrameStack::stored_as(description, description.frame_bytes), description);
    output_->begin();
  }

  void write(const Description& description, ConstBytes frame, const FrameFacts& facts) override {
    frame = stack_.add(description, frame);
    const Page page = page_of(stack_.stored(), description);
    if (!big_ && bytes_ + frame.size() + kPageHeadBytes > UINT32_MAX) go_on_in_next_part();
    if (!file_) file_.reset(FRAMECAST_TIFF(TIFFOpen)(output_->path().c_str(), big_ ? "w8" : "w"));
    errno = 0;
    if (!file_ || !write_page(page, frame, facts)) abandon();
    bytes_ = static_cast<std::uint64_t>(lseek(output_->fd(), 0, SEEK_END));
    output_->write_behind(bytes_);
    ++frames_;
  }

  void flush() override {}

  void finish() override {
    file_.reset();
    output_->sync();
  }

  [[nodiscard]] std::uint64_t frames() const override { return frames_; }

 private:
  struct Page {
    std::uint32_t height;
    std::uint32_t width;
    std::uint16_t samples;
    SampleType type;
    bool rgb;
  };

  // A row of numbers is an image of one row.
  Page page_of(const Description& stored, const Description& stated) const {
    std::vector<std::size_t> shape = stored.shape;
    while (shape.size() > 2 && shape.front() == 1) shape.erase(shape.begin());
    while (shape.size() < 2) shape.insert(shape.begin(), 1);
    const std::size_t samples = shape.size() == 3 ? shape[2] : 1;
    const std::optional<SampleType> type = sample_type_of(stored.dtype);
    if (!type || shape.size() > 3 || samples > 4 || stored.frame_bytes == 0 ||
        stored.format != stated.format) {
      engine::fail(ErrorCode::invalid_argument,
                   "cannot write {}: frames of {} are not images that TIFF holds; use .h5 or .mcap",
                   engine::quote(path_), to_string(stated));
    }
    const images::Pixels pixels = images::pixels_named(stored.format).value_or(images::Pixels::rgb);
    return {static_cast<std::uint32_t>(shape[0]), static_cast<std::uint32_t>(shape[1]),
            static_cast<std::uint16_t>(samples), *type,
            samples >= 3 && (pixels == images::Pixels::rgb || pixels == images::Pixels::rgba)};
  }

  bool write_page(const Page& page, ConstBytes frame, const FrameFacts& facts) {
    const auto set = [&](std::uint32_t tag, auto... values) {
      FRAMECAST_TIFF(TIFFSetField)(file_.get(), tag, values...);
    };
    const std::array<std::uint16_t, 3> unspecified{};
    const std::string about =
        to_text({{"index", facts.index}, {"time", facts.capture_ns}, {"source", facts.source}});
    set(TIFFTAG_IMAGELENGTH, page.height);
    set(TIFFTAG_IMAGEWIDTH, page.width);
    set(TIFFTAG_ROWSPERSTRIP, page.height);
    set(TIFFTAG_SAMPLESPERPIXEL, page.samples);
    set(TIFFTAG_BITSPERSAMPLE, page.type.bits);
    set(TIFFTAG_SAMPLEFORMAT, page.type.format);
    set(TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
    set(TIFFTAG_PHOTOMETRIC, page.rgb ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK);
    if (const int extra = page.samples - (page.rgb ? 3 : 1); extra > 0)
      set(TIFFTAG_EXTRASAMPLES, extra, unspecified.data());
    set(TIFFTAG_IMAGEDESCRIPTION, about.c_str());
    // The library links a page before it writes its tags, so the room for those must be certain.
    const bool room = fallocate(output_->fd(), FALLOC_FL_KEEP_SIZE, static_cast<off_t>(bytes_),
                                static_cast<off_t>(frame.size() + kPageHeadBytes)) == 0 ||
                      errno == EOPNOTSUPP;
    return room &&
           FRAMECAST_TIFF(TIFFWriteRawStrip)(file_.get(), 0, const_cast<std::byte*>(frame.data()),
                                             static_cast<tmsize_t>(frame.size())) >= 0 &&
           FRAMECAST_TIFF(TIFFWriteDirectory)(file_.get()) != 0;
  }

  [[noreturn]] void abandon() {
    const std::string cause = errno != 0 ? engine::error_text() : take_complaint();
    if (file_)
      FRAMECAST_TIFF(TIFFSetMode)(file_.get(),
                                  O_RDONLY);  // Or to close it would add the page that has failed.
    file_.reset();
    std::ignore = ftruncate(output_->fd(), static_cast<off_t>(bytes_));
    engine::fail(ErrorCode::system, "cannot write {}: {}", engine::quote(output_->path()), cause);
  }

  void open_part(const std::string& path) {
    output_ = std::make_unique<OutputFile>(path, replace_);
    if (!output_->regular())
      engine::fail(ErrorCode::invalid_argument, "cannot write {}: TIFF needs a file, not a pipe or a device",
                   engine::quote(path));
  }

  void go_on_in_next_part() {
    finish();
    open_part(part_name(path_, ++part_));
    output_->begin();
    bytes_ = 0;
    engine::log_warning(fmt::format(
        "TIFF ends at 4 GiB, so frames from {} on go to {}; a name that ends in .btf has no limit", frames_,
        engine::quote(output_->path())));
  }

  std::string path_;
  bool replace_;
  bool big_;
  FrameStack stack_;
  std::unique_ptr<OutputFile> output_;
  File file_;
  std::size_t part_ = 0;
  std::uint64_t bytes_ = 0;  // Of this part's whole pages.
  std::uint64_t frames_ = 0;
};

}  // namespace

std::unique_ptr<FrameSink> open_sink(const std::string& path, bool replace) {
  return std::make_unique<TiffSink>(path, replace);
}

}  // namespace framecast::files::tiff
