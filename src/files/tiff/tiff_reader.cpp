#include "files/tiff/tiff_reader.hpp"

#include <unistd.h>

#include <filesystem>
#include <regex>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/text.hpp"
#include "files/byte_order.hpp"
#include "files/output_format.hpp"
#include "files/tiff/library.hpp"
#include "images/elements.hpp"

namespace framecast::files::tiff {
namespace {

namespace fs = std::filesystem;

// Each number is padded to one length.
std::string natural_key(const std::string& name) {
  constexpr std::size_t kDigits = 40;
  std::string key;
  for (std::size_t at = 0; at < name.size();) {
    const std::size_t digits = std::min(name.find_first_not_of("0123456789", at), name.size()) - at;
    if (digits > 0) key.append(kDigits - std::min(digits, kDigits), '0');
    key.append(name, at, std::max<std::size_t>(digits, 1));
    at += std::max<std::size_t>(digits, 1);
  }
  return key;
}

void expect_whole(bool whole) {
  const std::string cause = take_complaint();
  if (whole) return;
  engine::fail(ErrorCode::invalid_argument, "it is damaged or truncated{}{}; copy it again",
               cause.empty() ? "" : ": ", cause);
}

/// One file's pages, in turn.
class Pages {
 public:
  explicit Pages(const std::string& path) : file_(FRAMECAST_TIFF(TIFFOpen)(path.c_str(), "rm")) {
    expect_whole(file_ != nullptr);
    size_ = fs::file_size(path);
  }

  /// Goes to the first frame, and then to each next. Returns false at the end.
  bool advance() {
    if (started_ && ++repeat_ < repeats_) return true;
    repeat_ = 0;
    repeats_ = 1;
    do {
      if (std::exchange(started_, true)) {
        if (is_last()) return false;
        expect_whole(FRAMECAST_TIFF(TIFFReadDirectory)(file_.get()) != 0);
      }
    } while ((field<std::uint32_t>(TIFFTAG_SUBFILETYPE) & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) != 0);
    describe();
    return true;
  }

  void rewind() {
    expect_whole(FRAMECAST_TIFF(TIFFSetDirectory)(file_.get(), 0) != 0);
    started_ = false;
  }

  [[nodiscard]] const Description& description() const { return description_; }

  /// A page's strips or tiles must lie within the file.
  void check() const {
    const std::uint32_t pieces =
        (tiled() ? FRAMECAST_TIFF(TIFFNumberOfTiles) : FRAMECAST_TIFF(TIFFNumberOfStrips))(file_.get());
    for (std::uint32_t piece = 0; piece < pieces; ++piece) {
      const std::uint64_t bytes = FRAMECAST_TIFF(TIFFGetStrileByteCount)(file_.get(), piece);
      const std::uint64_t start = offset_of(piece) + repeat_ * description_.frame_bytes;
      expect_whole(bytes > 0 && bytes <= size_ && start <= size_ - bytes);
    }
  }

  void read(Bytes frame) {
    if (repeat_ > 0) return read_repeat(frame);
    const std::size_t height = description_.shape[0];
    const std::size_t width = description_.shape[1];
    const std::size_t pixel = frame.size() / height / width;
    const bool planar = field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    const std::size_t unit = planar ? element_bytes(description_.dtype) : pixel;
    const std::size_t across = tiled() ? field<std::uint32_t>(TIFFTAG_TILEWIDTH) : width;
    const std::size_t down = tiled()
                                 ? field<std::uint32_t>(TIFFTAG_TILELENGTH)
                                 : std::min<std::size_t>(field<std::uint32_t>(TIFFTAG_ROWSPERSTRIP), height);
    expect_whole(across > 0 && down > 0 &&
                 across * down <= std::max<std::size_t>(4 * width * height, 1U << 24U));
    std::uint32_t piece = 0;
    for (std::size_t plane = 0; plane < pixel; plane += unit) {
      for (std::size_t top = 0; top < height; top += down) {
        const std::size_t rows = std::min(down, height - top);
        for (std::size_t left = 0; left < width; left += across) {
          std::byte* corner = &frame[(top * width + left) * pixel + plane];
          if (!tiled() && unit == pixel) {
            decode(piece++, {corner, rows * width * pixel});
            continue;
          }
          piece_.resize((tiled() ? down : rows) * across * unit);
          decode(piece++, piece_);
          const std::size_t columns = std::min(across, width - left);
          const std::size_t run = unit == pixel ? columns : 1;
          for (std::size_t y = 0; y < rows; ++y) {
            for (std::size_t x = 0; x < columns; x += run)
              copy_bytes({&piece_[(y * across + x) * unit], run * unit}, corner + (y * width + x) * pixel);
          }
        }
      }
    }
  }

 private:
  template <class Value>
  [[nodiscard]] Value field(std::uint32_t tag) const {
    Value value{};
    FRAMECAST_TIFF(TIFFGetFieldDefaulted)(file_.get(), tag, &value);
    return value;
  }

  [[nodiscard]] bool is_last() const { return FRAMECAST_TIFF(TIFFLastDirectory)(file_.get()) != 0; }
  [[nodiscard]] bool tiled() const { return FRAMECAST_TIFF(TIFFIsTiled)(file_.get()) != 0; }
  [[nodiscard]] std::uint64_t offset_of(std::uint32_t piece) const {
    return FRAMECAST_TIFF(TIFFGetStrileOffset)(file_.get(), piece);
  }

  void describe() {
    const auto compression = field<std::uint16_t>(TIFFTAG_COMPRESSION);
    const auto colours = field<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
    const SampleType type{field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT),
                          field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE)};
    const std::optional<DType> dtype = dtype_of(type);
    if (!dtype)
      engine::fail(ErrorCode::invalid_argument, "its samples have {} bits; save them with 8, 16, 32 or 64",
                   type.bits);
    if (FRAMECAST_TIFF(TIFFIsCODECConfigured)(compression) == 0)
      engine::fail(ErrorCode::invalid_argument,
                   "libtiff lacks its compression, number {}; save it with another", compression);
    constexpr std::uint32_t kMetaMorphPlanes = 33629;
    engine::refuse_if(
        field<std::uint32_t>(TIFFTAG_IMAGEDEPTH) > 1 ||
            FRAMECAST_TIFF(TIFFFindField)(file_.get(), kMetaMorphPlanes, TIFF_ANY) != nullptr,
        "it has several images in one page, as a volume or a MetaMorph stack; save a page for each");
    if (colours == PHOTOMETRIC_YCBCR) {
      engine::refuse_if(compression != COMPRESSION_JPEG, "its colours are YCbCr; save them as RGB");
      FRAMECAST_TIFF(TIFFSetField)(file_.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
    }
    description_ = {{field<std::uint32_t>(TIFFTAG_IMAGELENGTH), field<std::uint32_t>(TIFFTAG_IMAGEWIDTH)},
                    *dtype};
    if (const auto samples = field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL); samples > 1)
      description_.shape.push_back(samples);
    description_.frame_bytes = control::extent_bytes(description_);
    control::check_description(description_);
    expect_whole(description_.frame_bytes > 0);
    if (FRAMECAST_TIFF(TIFFCurrentDirectory)(file_.get()) == 0 && is_last()) count_repeats(compression);
  }

  // ImageJ saves a stack of over 4 GiB with one page, whose pixels the other images follow. So can tifffile.
  void count_repeats(std::uint16_t compression) {
    const char* text = field<const char*>(TIFFTAG_IMAGEDESCRIPTION);
    const std::string start(engine::shorten(text != nullptr ? text : "", 400));
    static const std::regex images("^ImageJ=.*\nimages=([0-9]{1,9})\n");
    static const std::regex shaped(R"(^\{"shape": \[([0-9, ]*)\])");
    std::smatch found;
    if (std::regex_search(start, found, images)) repeats_ = std::stoul(found[1]);
    if (std::regex_search(start, found, shaped) &&
        std::string_view(text).find("\"truncated\": true") != std::string::npos) {
      Description whole{.dtype = description_.dtype};
      for (const std::string& length : engine::split_list(found.str(1)))
        expect_whole(engine::parse_whole(length, whole.shape.emplace_back()));
      repeats_ = control::extent_bytes(whole) / description_.frame_bytes;
    }
    expect_whole(repeats_ <= 1 || (compression == COMPRESSION_NONE && !tiled()));
  }

  void read_repeat(Bytes frame) const {
    const auto offset = static_cast<off_t>(offset_of(0) + repeat_ * frame.size());
    expect_whole(std::cmp_equal(
        pread(FRAMECAST_TIFF(TIFFFileno)(file_.get()), frame.data(), frame.size(), offset), frame.size()));
    if (FRAMECAST_TIFF(TIFFIsByteSwapped)(file_.get()) != 0)
      swap_byte_order(frame,
                      element_bytes(description_.dtype) / (images::is_complex(description_.dtype) ? 2 : 1));
  }

  void decode(std::uint32_t piece, Bytes into) const {
    const auto read = tiled() ? FRAMECAST_TIFF(TIFFReadEncodedTile) : FRAMECAST_TIFF(TIFFReadEncodedStrip);
    expect_whole(std::cmp_equal(read(file_.get(), piece, into.data(), static_cast<tmsize_t>(into.size())),
                                into.size()));
  }

  File file_;
  std::uint64_t size_ = 0;
  bool started_ = false;
  std::size_t repeats_ = 1;
  std::size_t repeat_ = 0;
  Description description_;
  std::vector<std::byte> piece_;
};

class TiffStack final : public StackReader {
 public:
  explicit TiffStack(std::vector<std::string> paths) : paths_(std::move(paths)) {
    for (file_ = 0; file_ < paths_.size(); ++file_) {
      naming_the_file([&] {
        for (Pages& pages = pages_.emplace(paths_[file_]); pages.advance(); ++frames) {
          pages.check();
          if (frames == 0) description = pages.description();
          expect_alike(pages, frames);
          if (frames % 1000 == 0) made_progress();
        }
      });
    }
    engine::refuse_if(frames == 0, "it has only thumbnails");
  }

  void read(std::uint64_t number, Bytes frame) override {
    naming_the_file([&] {
      if (number == 0) file_ = 0;
      if (number == 0 && paths_.size() == 1 && pages_)
        pages_->rewind();  // It may have been a temporary copy.
      if (number == 0 && paths_.size() > 1) pages_.reset();
      while (!pages_ || !pages_->advance()) {
        if (pages_) ++file_;
        expect_whole(file_ < paths_.size());
        pages_.emplace(paths_[file_]);
      }
      expect_alike(*pages_, number);
      pages_->read(frame);
    });
  }

 private:
  void expect_alike(const Pages& pages, std::uint64_t number) const {
    if (pages.description() == description) return;
    engine::fail(ErrorCode::invalid_argument, "frame {} is {} and the earlier ones {}; keep each kind apart",
                 number, to_string(pages.description()), to_string(description));
  }

  template <class Step>
  void naming_the_file(Step step) try {
    step();
  } catch (const Error& error) {
    if (paths_.size() == 1 || file_ >= paths_.size()) throw;
    engine::fail(error.code(), "{}: {}", engine::quote(fs::path(paths_[file_]).filename().string()),
                 error.what());
  }

  std::vector<std::string> paths_;
  std::size_t file_ = 0;
  std::optional<Pages> pages_;
};

}  // namespace

std::vector<std::string> files_in(const std::string& folder) {
  std::map<std::pair<std::string, std::string>, std::string> sorted;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && engine::has_suffix(name, kTiffSuffixes) && !entry.is_directory())
      sorted[{natural_key(name), name}] = entry.path();
    if (sorted.size() % 1000 == 0) made_progress();
  }
  engine::refuse_if(sorted.empty(),
                    "it is a folder with no TIFF file; for a ROS 2 bag, use framecast replay");
  std::vector<std::string> paths;
  paths.reserve(sorted.size());
  for (auto& [key, path] : sorted) paths.push_back(std::move(path));
  return paths;
}

std::unique_ptr<StackReader> open_stack(std::vector<std::string> paths) {
  return std::make_unique<TiffStack>(std::move(paths));
}

}  // namespace framecast::files::tiff
