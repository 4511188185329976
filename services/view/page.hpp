#pragma once

#include <span>
#include <string_view>

namespace framecast::view {

/// One of the files in page/, which the program carries.
struct PageFile {
  const char* path;
  const char* type;
  std::string_view text;
};

std::span<const PageFile> page_files();

}  // namespace framecast::view
