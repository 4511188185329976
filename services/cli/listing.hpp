#pragma once

// The registry's streams, as `ls` and the view show them.

#include "files/json.hpp"
#include "framecast/core/stream_info.hpp"

namespace framecast::cli {

void report_streams(const std::vector<StreamInfo>& streams, bool json);
/// As `ls --json` has them.
files::Json list_streams(const std::vector<StreamInfo>& streams);
void print_attributes(const Description& description, std::string_view indent);

std::vector<std::string_view> names_of(const std::vector<Transport>& transports);
/// Such as "local+udp".
std::string describe_transports(const std::vector<Transport>& transports);

}  // namespace framecast::cli
