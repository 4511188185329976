#pragma once

#include "qualify/job.hpp"

namespace framecast::qualify {

/// Runs programs on the hosts, and keeps all that they printed for the report.
class Transcript {
 public:
  /// A job that enters the transcript when it ends.
  class Entry : Immovable {
   public:
    Entry(Transcript& transcript, const Host& host, const Words& command, Duration limit)
        : transcript_(transcript),
          heading_(fmt::format("{}$ {}", host.name, shell_words(command))),
          job_(host, command, limit, transcript.folder() / std::to_string(transcript.jobs_++)) {}

    std::optional<std::string> await_text(const std::string& text) { return job_.await_text(text); }
    Output wait() { return note(job_.wait()); }
    Output stop() { return note(job_.stop()); }

   private:
    Output note(Output output) {
      transcript_.text_ +=
          fmt::format("\n{}\n{}{}(status {})\n", heading_, output.out, output.err, output.status);
      return output;
    }

    Transcript& transcript_;
    std::string heading_;
    Job job_;
  };

  Entry start(const Host& host, const Words& command, Duration limit) {
    return {*this, host, command, limit};
  }
  Output run(const Host& host, const Words& command, Duration limit) {
    return start(host, command, limit).wait();
  }

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_.path(); }
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  cli::TemporaryFolder folder_{"framecast-qualify"};
  std::size_t jobs_ = 0;
  std::string text_;
};

}  // namespace framecast::qualify
