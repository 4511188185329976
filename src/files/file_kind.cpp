#include "files/file_kind.hpp"

#include <array>

#include "engine/fail.hpp"
#include "files/capture_reader.hpp"

namespace framecast::files {
namespace {

constexpr int kMaxLayers = 3;  // Such as a compressed capture in a zip.
constexpr std::size_t kLongestBlock = 1U << 20U;

constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kUnread{{
    {"#ROSBAG", "a ROS 1 bag; convert it with mcap convert"},
    {"SQLite f", "an SQLite database; if it is a ROS 2 bag, convert it with mcap convert"},
    {"snoop", "a snoop capture; convert it with editcap -F pcapng"},
    {"GMBU", "a Network Monitor capture; convert it with editcap -F pcapng"},
    {"XCP", "a NetXRay capture; convert it with editcap -F pcapng"},
    {"version ", "text, perhaps a Git LFS pointer; if so, run git lfs pull"},
}};

FileKind kind_of(std::string_view start) {
  if (start == "\x93NUM") return FileKind::npy;
  if (start == "\x89MCA") return FileKind::mcap;
  if (start == "\x89HDF") return FileKind::hdf5;
  for (const char* magic : {"II*\0", "MM\0*", "II+\0", "MM\0+"}) {
    if (start == std::string_view(magic, 4)) return FileKind::tiff;
  }
  return CaptureReader::knows(start) ? FileKind::capture : FileKind::unknown;
}

// It may follow a user's block, as MATLAB writes one. A tar file's first member starts at such a place too.
bool is_hdf5(InputFile& file) {
  const FileKind kind = kind_of(file.peek(4));
  if (kind != FileKind::unknown || !file.seekable()) return kind == FileKind::hdf5;
  const std::string_view start = file.peek(kLongestBlock);
  for (std::size_t block = 512; block < start.size() && !start.substr(257).starts_with("ustar"); block *= 2) {
    if (start.substr(block).starts_with("\x89HDF\r\n")) return true;
  }
  return false;
}

}  // namespace

// What is read as it is never meets libarchive, which would wait for more of a live pipe.
FileKind identify(InputFile& file, const std::string& member) {
  if (is_hdf5(file)) return FileKind::hdf5;
  if (!member.empty()) file = unpack(std::move(file), member);
  for (int layer = 0; layer < kMaxLayers && kind_of(file.peek(4)) == FileKind::unknown; ++layer)
    file = unpack(std::move(file));
  for (const auto& [magic, what] : kUnread) {
    if (file.peek(magic.size()) == magic) engine::fail(ErrorCode::invalid_argument, "it is {}", what);
  }
  const FileKind kind = kind_of(file.peek(4));
  // If damage has garbled its start, the end of a compressed block says so.
  if (kind == FileKind::unknown && file.seekable()) file.peek(kLongestBlock);
  return kind;
}

}  // namespace framecast::files
