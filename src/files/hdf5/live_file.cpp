#include "files/hdf5/live_file.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include "engine/fail.hpp"

// The library's own, for which it has no public name.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::uint32_t H5_checksum_metadata(const void* data, std::size_t bytes, std::uint32_t seed);

namespace framecast::files::hdf5 {
namespace {

/// Version 3, as the HDF5 File Format Specification gives it.
struct [[gnu::packed]] Superblock {
  std::uint64_t signature;
  std::uint8_t version;
  std::uint8_t offset_bytes;
  std::uint8_t length_bytes;
  std::uint8_t open_flags;
  std::uint64_t base;
  std::uint64_t extension;
  std::uint64_t length;
  std::uint64_t root;
  std::uint32_t checksum;
};

Superblock superblock_of(const OutputFile& output) {
  const engine::Fd file(open(output.path().c_str(), O_RDONLY | O_CLOEXEC));
  Superblock block{};
  if (pread(file.get(), &block, sizeof block, 0) != sizeof block) output.failed();
  engine::refuse_if(block.version != 3 || block.offset_bytes != 8, "the file has been replaced");
  return block;
}

}  // namespace

LiveFile::LiveFile(const std::string& path, bool replace) : output_(path, replace) {
  if (!output_.regular())
    engine::fail(ErrorCode::invalid_argument, "cannot write {}: HDF5 needs a file, not a pipe or a device",
                 engine::quote(path));
  start_library();
}

hid_t LiveFile::create() {
  constexpr hsize_t kAlignedFrom = 256U << 10U;
  file_ = Id();
  output_.begin();
  flock(output_.fd(), LOCK_SH | LOCK_NB);  // It keeps other writers out, where the file system has locks.
  const Id access(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110));
  checked(H5Pset_file_locking(access, false, true));
  checked(H5Pset_alignment(access, kAlignedFrom, 4096));
  checked(H5Pset_cache(access, 0, 0, 0, 0));  // Frames go straight to the kernel.
  file_ = Id(H5Fcreate(path().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access));
  length_ = 0;
  return file_;
}

void LiveFile::go_live() {
  checked(H5Fstart_swmr_write(file_));
  length_ = 0;
  reserve(0);
}

void LiveFile::reserve(std::size_t bytes) {
  constexpr std::uint64_t kMetadataBytes = 256U << 10U;
  constexpr std::uint64_t kMostAhead = 256U << 20U;
  hsize_t used = 0;
  checked(H5Fget_filesize(file_, &used));
  output_.write_behind(used);
  const std::uint64_t needed = used + bytes + kMetadataBytes + used / 4096;
  if (needed <= length_) return;
  for (const std::uint64_t length : {needed + std::min<std::uint64_t>(needed / 4, kMostAhead), needed}) {
    const auto end = static_cast<off_t>(length);
    const auto start = static_cast<off_t>(length_);
    if (fallocate(output_.fd(), 0, start, end - start) == 0 ||
        (errno == EOPNOTSUPP && ftruncate(output_.fd(), end) == 0))
      return state_length(length);
  }
  throw Error(ErrorCode::system, engine::error_text());
}

void LiveFile::state_length(std::uint64_t bytes) {
  Superblock block = superblock_of(output_);
  block.open_flags = 0;
  block.length = length_ = bytes;
  block.checksum = H5_checksum_metadata(&block, offsetof(Superblock, checksum), 0);
  if (pwrite(output_.fd(), &block, sizeof block, 0) != sizeof block)
    throw Error(ErrorCode::system, engine::error_text());
}

void LiveFile::close() {
  if (length_ == 0) return;
  checked(H5Fflush(file_, H5F_SCOPE_LOCAL));
  file_ = Id();
  length_ = 0;
  if (ftruncate(output_.fd(), static_cast<off_t>(superblock_of(output_).length)) != 0 ||
      fdatasync(output_.fd()) != 0)
    throw Error(ErrorCode::system, engine::error_text());
}

}  // namespace framecast::files::hdf5
