#pragma once

// For commands that run other programs.

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/basics.hpp"

namespace framecast::cli {

/// The status of a program that could not be started.
inline constexpr int kCannotRun = 127;

/// The child gets SIGTERM if this process dies. `prepare` runs in it.
pid_t start_process(std::vector<std::string> words, const std::function<void()>& prepare);

/// As a shell reports it. Nothing while it runs.
std::optional<int> status_of(pid_t child, bool wait);

/// Asks `ready` until it says yes, or the time is up.
bool await(Duration limit, const std::function<bool()>& ready);

/// A new folder that only this user can enter. It goes, with all that it holds, when this does.
class TemporaryFolder : Immovable {
 public:
  explicit TemporaryFolder(const std::string& prefix);
  ~TemporaryFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace framecast::cli
