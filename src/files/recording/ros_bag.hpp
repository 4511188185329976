#pragma once

#include <string>
#include <vector>

namespace framecast::files {

/// The files of a recording, in order: those of a ROS 2 bag if `path` is its folder or its metadata.yaml, the
/// numbered parts that stand for it if it does not exist, and else `path` alone. Throws with the name and the
/// cause.
std::vector<std::string> parts_of_recording(const std::string& path);

}  // namespace framecast::files
