#pragma once

#include "files/frame_source.hpp"
#include "files/input_file.hpp"

namespace framecast::files {

/// The payloads of the UDP datagrams to the chosen ports, in a pcap or pcapng capture. A regular file is
/// checked whole first, which finds its port if it has only one, and its largest payload. Errors in opening
/// do not name the file.
std::unique_ptr<FrameSource> open_capture(InputFile file, const SourceOptions& options);

}  // namespace framecast::files
