#include "qualify/job.hpp"

#include <fcntl.h>

#include <csignal>
#include <fstream>
#include <regex>

#include "cli/signals.hpp"
#include "engine/fail.hpp"

namespace framecast::qualify {
namespace {

constexpr Duration kGrace = std::chrono::seconds(15);  // For ssh, and for a program to end.
constexpr int kTimedOut = 124;

// ssh passes no signal on, but it does pass on the end of its input. So that is what ends the program.
std::string script_for(const Host& host, const Words& command, Duration limit) {
  return fmt::format(
      "export PATH={}:\"$PATH\":/usr/sbin FRAMECAST_LOG_LEVEL=info; exec 3<&0; "
      "timeout -k 5 {:.0f} {} </dev/null 3<&- & job=$!; (read -r _ <&3; kill $job) >/dev/null 2>&1 & "
      "wait $job; status=$?; kill $! 2>/dev/null; exit $status",
      shell_words({host.programs}), to_seconds(limit), shell_words(command));
}

}  // namespace

std::string shell_words(const Words& words) {
  static const std::regex plain("[-\\w./:=,@]+");
  static const std::regex quote("'");
  Words quoted(words.size());
  std::ranges::transform(words, quoted.begin(), [](const std::string& word) {
    return std::regex_match(word, plain) ? word : "'" + std::regex_replace(word, quote, "'\\''") + "'";
  });
  return fmt::format("{}", fmt::join(quoted, " "));
}

std::string last_line(const std::string& text) {
  const std::string trimmed = text.substr(0, text.find_last_not_of("\r\n ") + 1);
  return trimmed.substr(trimmed.rfind('\n') + 1);
}

std::string Output::cause() const {
  return status == kTimedOut ? "it did not end in time"
                             : fmt::format("{} (status {})", last_line(err), status);
}

Job::Job(const Host& host, const Words& command, Duration limit, std::filesystem::path stem)
    : stem_(std::move(stem)), until_(deadline_after(Clock::now() + kGrace, limit)) {
  Words words{"sh", "-c", script_for(host, command, limit)};
  if (!host.ssh.empty()) {
    const std::string remote = shell_words(words);
    words = host.ssh;
    words.push_back(remote);
  }
  std::array<int, 2> ends{};
  engine::check(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  const engine::Fd input(ends[0]);
  lifeline_ = engine::Fd(ends[1]);
  const auto create = [&](const char* suffix) {
    return engine::Fd(engine::check(
        open((stem_.string() + suffix).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR),
        "make a temporary file"));
  };
  const engine::Fd out = create(".out");
  const engine::Fd err = create(".err");
  process_ = cli::start_process(std::move(words), [&] {
    dup2(input.get(), STDIN_FILENO);
    dup2(out.get(), STDOUT_FILENO);
    dup2(err.get(), STDERR_FILENO);
  });
}

Job::~Job() try { stop(); } catch (const std::exception&) {
  return;  // Its lifeline is closed, so it ends by itself.
}

std::optional<std::string> Job::await_text(const std::string& text) {
  const auto printed = [&] { return read(".out").find(text) != std::string::npos; };
  cli::await(until_ - Clock::now(), [&] { return printed() || ended() || cli::stop_signal() != 0; });
  return printed() ? std::optional(read(".out")) : std::nullopt;
}

Output Job::wait() {
  cli::await(until_ - Clock::now(), [&] { return ended() || cli::stop_signal() != 0; });
  return stop();
}

Output Job::stop() {
  lifeline_ = engine::Fd();
  if (!cli::await(kGrace, [&] { return ended(); })) {
    kill(process_, SIGKILL);
    cli::status_of(process_, true);
    status_ = kTimedOut;
  }
  return {status_.value_or(kTimedOut), read(".out"), read(".err")};
}

bool Job::ended() {
  if (!status_) status_ = cli::status_of(process_, false);
  return status_.has_value();
}

std::string Job::read(const char* suffix) const {
  std::ifstream file(stem_.string() + suffix);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace framecast::qualify
