#include "files/unpack.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>

#include <clocale>
#include <filesystem>

#include "engine/text.hpp"
#include "files/gunzip.hpp"

namespace framecast::files {
namespace {

constexpr const char* kCompressors = "gz|bz2|xz|zst|zstd|lz4";

struct Unpacking {
  bool archives = true;  ///< Whether it may be an archive. Raw bytes can look like one.
  std::string member{};
};

// macOS adds these to an archive unasked.
bool is_litter(const std::filesystem::path& member) {
  return member.filename().string().starts_with("._") || member.filename() == ".DS_Store";
}

class Unarchiver final : public InputFile::Decoder {
 public:
  Unarchiver(InputFile file, Unpacking how) : file_(std::move(file)), how_(std::move(how)) {
    open();
    if (!file_.seekable() || !is_archive()) return;
    check_no_other();
    reopen();
  }

  [[nodiscard]] bool is_archive() const {
    return archive_format(archive_.get()) != ARCHIVE_FORMAT_RAW &&
           archive_format(archive_.get()) != ARCHIVE_FORMAT_EMPTY;
  }
  [[nodiscard]] bool is_compressed() const { return archive_filter_count(archive_.get()) > 1; }
  [[nodiscard]] const std::string& member() const { return member_; }

  // A sparse member's holes are between its blocks, and after the last.
  std::size_t read_some(Bytes bytes) override {
    while (!over_ && hole_ == 0 && content_.empty()) next_block();
    if (hole_ > 0) {
      const Bytes zeros = bytes.first(std::min(hole_, bytes.size()));
      std::ranges::fill(zeros, std::byte());
      hole_ -= zeros.size();
      return zeros.size();
    }
    const ConstBytes taken = content_.first(std::min(content_.size(), bytes.size()));
    copy_bytes(taken, bytes.data());
    content_ = content_.subspan(taken.size());
    return taken.size();
  }

  void restart() override { reopen(); }

 private:
  void next_block() {
    const void* data = nullptr;
    std::size_t bytes = 0;
    la_int64_t offset = 0;
    over_ = check(archive_read_data_block(archive_.get(), &data, &bytes, &offset)) == ARCHIVE_EOF;
    hole_ = static_cast<std::size_t>(std::max<la_int64_t>((over_ ? member_bytes_ : offset) - given_, 0));
    content_ = {static_cast<const std::byte*>(data), over_ ? 0 : bytes};
    given_ += static_cast<la_int64_t>(hole_ + content_.size());
    if (over_) check_end();
  }

  // bzip2 and lz4 take a damaged later stream for the end. gzip's checksum comes last.
  void check_end() {
    if (is_archive()) check_no_other();
    if (file_.packed()) file_.skip(SIZE_MAX);
    if (is_archive() || !is_compressed()) return;
    if (std::cmp_less(archive_filter_bytes(archive_.get(), -1), file_.position()) || !file_.peek(1).empty())
      Gunzip::damaged("other bytes follow its compressed data");
  }

  void reopen() {
    file_.seek(0);
    open();
  }

  // Not all of libarchive's filters: some run other programs.
  void open() {
    archive_.reset(archive_read_new());
    archive* reader = archive_.get();
    for (const auto support : {archive_read_support_filter_bzip2, archive_read_support_filter_lz4,
                               archive_read_support_filter_xz, archive_read_support_filter_zstd,
                               archive_read_support_format_raw, archive_read_support_format_empty})
      support(reader);
    for (const auto support : {archive_read_support_format_zip, archive_read_support_format_tar,
                               archive_read_support_format_7zip}) {
      if (how_.archives) support(reader);
    }
    archive_read_set_callback_data(reader, this);
    archive_read_set_read_callback(reader, read_block);
    if (file_.seekable() && !file_.packed()) archive_read_set_seek_callback(reader, seek_to);
    check(archive_read_open1(reader));
    names_.clear();
    matches_ = hole_ = 0;
    given_ = 0;
    content_ = {};
    over_ = !find_match();
    if (!how_.member.empty() && !is_archive())
      engine::fail(ErrorCode::invalid_argument, "it is not an archive, so it takes no --dataset");
    if (over_ && is_archive()) refuse();
  }

  bool find_match() {
    while (archive_entry* entry = next_entry()) {
      const char* text = archive_entry_pathname(entry);
      const std::filesystem::path name = text != nullptr ? text : "?";
      if (archive_entry_filetype(entry) != AE_IFREG || is_litter(name)) continue;
      const std::string bare = std::filesystem::path(name).replace_extension();
      if (names_.size() <= kListed)
        names_.push_back(engine::quote(name.extension() == ".npy" ? bare : name.string()));
      if (!how_.member.empty() && how_.member != name.string() && how_.member != bare) continue;
      if (archive_entry_is_encrypted(entry) != 0)
        engine::fail(ErrorCode::invalid_argument, "it is encrypted; unpack it first");
      if (matches_++ == 0) {
        member_ = name;
        member_bytes_ = archive_entry_size(entry);
      }
      return true;
    }
    return false;
  }

  // libarchive gives names in the thread's locale, and none that this cannot spell.
  archive_entry* next_entry() {
    static const locale_t utf8 =
        newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);  // NOLINT(misc-misplaced-const)
    locale_t before = uselocale(utf8);
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    uselocale(before);
    return status == ARCHIVE_WARN || check(status) == ARCHIVE_OK ? entry : nullptr;
  }

  void check_no_other() {
    while ((matches_ == 1 || names_.size() <= kListed) && find_match()) {
    }
    if (matches_ > 1) refuse();
  }

  [[noreturn]] void refuse() {
    if (names_.empty())
      engine::fail(ErrorCode::invalid_argument, "it is an empty archive, or starts with zeros");
    if (names_.size() > kListed) names_.back() = "and more";
    engine::fail(ErrorCode::invalid_argument,
                 "it holds {}: {}; unpack it or, with pub, choose one with --dataset",
                 matches_ == 0 ? "no " + engine::quote(how_.member) + ", but" : "several files",
                 fmt::join(names_, ", "));
  }

  template <class Status>
  Status check(Status status) const {
    if (failure_) std::rethrow_exception(failure_);
    if (status >= 0) return status;
    const char* why = archive_error_string(archive_.get());
    Gunzip::damaged(engine::printable(why != nullptr ? why : "it ends too soon"));
  }

  // No exception may pass through the library.
  template <class Call>
  std::int64_t guarded(Call call) try {
    return static_cast<std::int64_t>(call());
  } catch (...) {
    failure_ = std::current_exception();
    return ARCHIVE_FATAL;
  }

  static la_ssize_t read_block(archive* /*reader*/, void* data, const void** block) {
    auto& self = *static_cast<Unarchiver*>(data);
    *block = self.block_.data();
    return self.guarded([&] { return self.file_.read_some(self.block_); });
  }

  static la_int64_t seek_to(archive* /*reader*/, void* data, la_int64_t offset, int whence) {
    auto& self = *static_cast<Unarchiver*>(data);
    InputFile& file = self.file_;
    const std::size_t from = whence == SEEK_SET   ? 0
                             : whence == SEEK_CUR ? file.position()
                                                  : file.size().value_or(0);
    return self.guarded([&] {
      file.seek(from + static_cast<std::size_t>(offset));
      return file.position();
    });
  }

  static constexpr std::size_t kListed = 16;

  InputFile file_;
  Unpacking how_;
  std::vector<std::byte> block_ = std::vector<std::byte>(64U << 10U);
  std::unique_ptr<archive, int (*)(archive*)> archive_{nullptr, archive_read_free};
  std::exception_ptr failure_;
  std::vector<std::string> names_;  // Of the first files so far.
  std::size_t matches_ = 0;
  std::string member_;
  la_int64_t member_bytes_ = 0;
  la_int64_t given_ = 0;  // With the hole and the content that follow.
  std::size_t hole_ = 0;
  ConstBytes content_;
  bool over_ = false;
};

/// `look` is shown what was found, and whether gzip was around it.
template <class Look>
InputFile unpack_layer(InputFile file, const Unpacking& how, Look look) {
  const std::string name = file.name();
  const bool seekable = file.seekable();
  const bool gzipped = file.peek(Gunzip::kMagic.size()) == Gunzip::kMagic;
  if (gzipped) file = InputFile(name, std::make_unique<Gunzip>(std::move(file)), seekable);
  auto unarchiver = std::make_unique<Unarchiver>(std::move(file), how);
  look(*unarchiver, gzipped);
  return {name, std::move(unarchiver), seekable};
}

}  // namespace

InputFile unpack(InputFile file, const std::string& member) {
  return unpack_layer(std::move(file), {.member = member}, [](const Unarchiver&, bool) {});
}

bool named_as(const std::string& name, std::string_view suffixes) {
  return engine::has_suffix(name, fmt::format("@({})?(.@({}))", suffixes, kCompressors));
}

InputFile unpack_as_named(InputFile file, std::string name, std::string member) {
  constexpr int kMaxLayers = 8;
  constexpr std::size_t kTarMagicEnd = 262;
  for (int layer = 0; layer < kMaxLayers; ++layer) {
    const bool archive = !member.empty() || named_as(name, "zip|7z|tar|tgz|tbz|tbz2|txz|tzst") ||
                         (file.packed() && file.peek(kTarMagicEnd).ends_with("ustar"));
    if (!archive && !engine::has_suffix(name, kCompressors)) return file;
    file = unpack_layer(std::move(file), {archive, std::exchange(member, "")},
                        [&](const Unarchiver& found, bool gzipped) {
                          if (archive ? !found.is_archive() : !gzipped && !found.is_compressed()) {
                            engine::fail(ErrorCode::invalid_argument,
                                         "the name {} says that it is packed, but it is not, or is damaged; "
                                         "if it is raw records, rename it",
                                         engine::quote(name));
                          }
                          name = archive ? found.member() : "";
                        });
  }
  engine::fail(ErrorCode::invalid_argument, "it is packed more than {} times over", kMaxLayers);
}

}  // namespace framecast::files
