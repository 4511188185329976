#pragma once

#include "pipeline/files/frame_source.hpp"
#include "pipeline/files/input_file.hpp"

namespace framecast::pipeline {

/// The payloads of the UDP datagrams to one port, in a pcap or pcapng capture. A regular file is checked
/// whole first, which finds its port if it has only one, and its largest payload. Errors in opening do not
/// name the file.
std::unique_ptr<FrameSource> open_capture(InputFile file, const SourceOptions& options);

}  // namespace framecast::pipeline
