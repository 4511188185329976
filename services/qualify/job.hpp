#pragma once

#include <fmt/format.h>

#include "cli/process.hpp"
#include "engine/fd.hpp"

namespace framecast::qualify {

using Words = std::vector<std::string>;

/// One of the two hosts, and how to run programs there.
struct Host {
  std::string name;
  Words ssh{};            ///< What takes a command to it. Empty for this host.
  std::string programs;   ///< A folder to look in before its PATH.
  std::string interface;  ///< Empty for the default.
};

/// What a program left.
struct Output {
  int status = 0;
  std::string out{};
  std::string err{};

  /// The line that best says why it failed.
  [[nodiscard]] std::string cause() const;
};

/// A program on a host. It is told to end when its time is up, and when this object or process goes.
class Job : Immovable {
 public:
  /// Its output goes to files whose names start with `stem`.
  Job(const Host& host, const Words& command, Duration limit, std::filesystem::path stem);
  ~Job();

  /// Waits until it has printed `text`. Gives all that it has printed, or nothing if it ends first.
  std::optional<std::string> await_text(const std::string& text);
  /// Waits until it ends by itself.
  Output wait();
  Output stop();

 private:
  bool ended();
  [[nodiscard]] std::string read(const char* suffix) const;

  std::filesystem::path stem_;
  Time until_;
  engine::Fd lifeline_;
  pid_t process_ = 0;
  std::optional<int> status_;
};

/// The last that is not empty.
std::string last_line(const std::string& text);

/// As a POSIX shell reads them.
std::string shell_words(const Words& words);

}  // namespace framecast::qualify
