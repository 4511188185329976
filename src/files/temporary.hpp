#pragma once

#include <fcntl.h>

#include "engine/fail.hpp"
#include "engine/fd.hpp"
#include "engine/host.hpp"

namespace framecast::files {

/// A file in $TMPDIR with no name, unless that is to be `kept`. Throws "cannot <action>".
inline engine::Fd open_temporary(std::string_view action, std::string* kept = nullptr) {
  std::string path = engine::environment("TMPDIR", "/tmp") + "/framecast-XXXXXX";
  engine::Fd file(engine::check(mkostemp(path.data(), O_CLOEXEC), action));
  if (kept != nullptr) {
    *kept = path;
  } else {
    unlink(path.c_str());
  }
  return file;
}

}  // namespace framecast::files
