#include "files/file_kind.hpp"

#include <array>

#include "engine/fail.hpp"
#include "files/capture_reader.hpp"

namespace framecast::files {
namespace {

constexpr int kMaxLayers = 3;  // Such as a compressed capture in a zip.
constexpr std::size_t kLongestBlock = 1U << 20U;

constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kUnread{{
    {"\x89HDF", "an HDF5 file; save the dataset as .npy"},
    {{"II*\0", 4}, "a TIFF image; save the stack as .npy"},
    {{"MM\0*", 4}, "a TIFF image; save the stack as .npy"},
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
  return CaptureReader::knows(start) ? FileKind::capture : FileKind::unknown;
}

}  // namespace

// What is read as it is never meets libarchive, which would wait for more of a live pipe.
FileKind identify(InputFile& file, const std::string& member) {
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
