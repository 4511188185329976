#pragma once

#include "files/input_file.hpp"

namespace framecast::files {

/// What the file holds, from under gzip, bzip2, xz, zstd or lz4, and from inside a zip, tar or 7z archive.
/// Any other file reads as it is. `member` names the one to read, with or without its suffix, where an
/// archive has several. Damage, and in a pipe a second member, may show only at the content's end.
InputFile unpack(InputFile file, const std::string& member = "");

/// For raw bytes, which may start with anything: unpacks only what its name, and then a member's, says is
/// packed. Throws if that is not so.
InputFile unpack_as_named(InputFile file, std::string name, std::string member);

/// Whether the name ends in one of the `suffixes`, as for `has_suffix`, and then perhaps in a compressor's.
bool named_as(const std::string& name, std::string_view suffixes);

}  // namespace framecast::files
