#include "cli/process.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "engine/fail.hpp"
#include "engine/fd.hpp"
#include "engine/text.hpp"

namespace framecast::cli {

pid_t start_process(std::vector<std::string> words, const std::function<void()>& prepare) {
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  const pid_t child = engine::check(fork(), "start a process");
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  prepare();
  execvp(arguments[0], arguments.data());
  fmt::print(stderr, "framecast: cannot run {}: {}\n", engine::quote(words[0]), engine::error_text());
  _exit(kCannotRun);
}

std::optional<int> status_of(pid_t child, bool wait) {
  int status = 0;
  if (waitpid(child, &status, wait ? 0 : WNOHANG) != child) return std::nullopt;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

bool await(Duration limit, const std::function<bool()>& ready) {
  for (const Time until = deadline_after(Clock::now(), limit); Clock::now() < until;
       std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    if (ready()) return true;
  }
  return false;
}

TemporaryFolder::TemporaryFolder(const std::string& prefix) {
  std::string name = std::filesystem::temp_directory_path() / (prefix + "-XXXXXX");
  if (mkdtemp(name.data()) == nullptr)
    engine::fail(ErrorCode::system, "cannot make {}: {}", name, engine::error_text());
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace framecast::cli
