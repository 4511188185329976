#include "files/isolated_source.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "control/rules.hpp"
#include "engine/log.hpp"
#include "files/description_json.hpp"
#include "files/input_file.hpp"

namespace framecast::files {
namespace {

// The parent asks for a batch by its first frame's number. The child decodes it into memory that they share,
// and answers in JSON.
constexpr std::size_t kBatchBytes = 1U << 20U;
constexpr std::size_t kMaxAnswerBytes = 128U << 10U;
constexpr std::size_t kLibraryBytes = 1U << 30U;
constexpr std::size_t kStepSeconds = 10;  // Of processor time, and one more for each 16 MiB to decode.

std::uint64_t batch_frames(const Description& description) {
  return std::max<std::size_t>(kBatchBytes / std::max<std::size_t>(description.frame_bytes, 1), 1);
}

/// The child's side.
class Decoding {
 public:
  Decoding(int socket, int memory) : socket_(socket), memory_(memory) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_DUMPABLE, 0);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, SIG_IGN);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
      dup2(open("/dev/null", O_RDWR), stream);
    std::ifstream("/proc/self/statm") >> start_bytes_;
    start_bytes_ *= static_cast<std::size_t>(getpagesize());
  }

  void serve(const std::function<std::unique_ptr<StackReader>()>& open) const try {
    allow(0);
    const std::unique_ptr<StackReader> reader = open();
    control::check_description(reader->description);
    const std::size_t bytes = reader->description.frame_bytes;
    const std::uint64_t batch = batch_frames(reader->description);
    allow(bytes);
    const std::size_t room = std::max<std::size_t>(batch * bytes, 1);
    engine::check(ftruncate(memory_, static_cast<off_t>(room)), "make room for a frame");
    auto* frames = static_cast<std::byte*>(mmap(nullptr, room, PROT_WRITE, MAP_SHARED, memory_, 0));
    if (frames == MAP_FAILED) throw std::bad_alloc();
    answer({{"description", json_of(reader->description)},
            {"frames", reader->frames},
            {"warning", reader->warning}});
    for (std::uint64_t first = 0; recv(socket_, &first, sizeof first, 0) > 0;) {
      std::uint64_t done = 0;
      std::string error;
      allow(bytes);
      try {
        for (; done < std::min(batch, reader->frames - first); ++done)
          reader->read(first + done, {frames + done * bytes, bytes});
      } catch (const Error& failure) {
        error = failure.what();
      }
      answer({{"frames", done}, {"error_after", error}});
    }
  } catch (const std::bad_alloc&) {
    answer({{"error", "it is damaged, or needs more memory than the limit allows"}});
  } catch (const std::exception& error) {
    answer({{"error", error.what()}});
  }

 private:
  void allow(std::size_t frame_bytes) const {
    rlimit space{};
    getrlimit(RLIMIT_AS, &space);
    space.rlim_cur = std::min<rlim_t>(space.rlim_max, start_bytes_ + kLibraryBytes + 4 * frame_bytes);
    setrlimit(RLIMIT_AS, &space);
    made_progress(frame_bytes);
  }

  void answer(const Json& json) const {
    const std::string text = to_text(json);
    if (text.size() > kMaxAnswerBytes || send(socket_, text.data(), text.size(), MSG_NOSIGNAL) < 0) _exit(1);
  }

  int socket_;
  int memory_;
  std::size_t start_bytes_ = 0;
};

/// Ends its process.
struct Child : Immovable {
  pid_t id = -1;

  ~Child() {
    if (id > 0 && kill(id, SIGKILL) == 0) waitpid(id, nullptr, 0);
  }
};

class IsolatedSource final : public FrameSource {
 public:
  IsolatedSource(std::string name, const std::function<std::unique_ptr<StackReader>()>& open)
      : name_(std::move(name)),
        memory_(engine::check(memfd_create("frames", MFD_CLOEXEC), "start its reader")) {
    std::array<int, 2> ends{};
    engine::check(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "start its reader");
    socket_ = engine::Fd(ends[0]);
    engine::Fd theirs(ends[1]);
    child_.id = engine::check(fork(), "start its reader");
    if (child_.id == 0) {
      socket_ = engine::Fd();
      Decoding(theirs.get(), memory_.get()).serve(open);
      _exit(0);
    }
    theirs = engine::Fd();
    const Json opened = await_answer();
    description_ = parse_description(opened.at("description"));
    frames_ = opened.at("frames");
    // A file that only claims large frames fails here, before anyone makes room for them.
    ask();
    if (await_batch() == 0 && frames_ > 0) throw Error(ErrorCode::invalid_argument, error_);
    if (const std::string warning = opened.at("warning"); !warning.empty())
      engine::log_warning(name_ + ": " + warning);
  }

  [[nodiscard]] const Description& description() const override { return description_; }
  [[nodiscard]] std::optional<std::uint64_t> length() const override { return frames_; }

  std::optional<Sample> read(Bytes frame) override try {
    if (next_ == frames_) return std::nullopt;
    if (asked_) await_batch();
    if (taken_ == ready_) throw Error(ErrorCode::invalid_argument, error_);
    const std::size_t bytes = description_.frame_bytes;
    for (std::size_t done = 0; done < bytes;) {
      done += static_cast<std::size_t>(engine::check(
          pread(memory_.get(), &frame[done], bytes - done, static_cast<off_t>(taken_ * bytes + done)),
          "copy a frame"));
    }
    ++next_;
    if (++taken_ == ready_ && error_.empty() && next_ < frames_) ask();
    return Sample{bytes};
  } catch (const Error& error) {
    throw InputFile::about(name_, error);
  }

  void rewind() override {
    if (asked_) await_batch();
    next_ = 0;
    ask();
  }

 private:
  void ask() {
    send(socket_.get(), &next_, sizeof next_, MSG_NOSIGNAL);
    asked_ = true;
  }

  std::uint64_t await_batch() {
    const Json batch = await_answer();
    asked_ = false;
    taken_ = 0;
    error_ = batch.at("error_after");
    return ready_ = batch.at("frames");
  }

  Json await_answer() {
    answer_.resize(kMaxAnswerBytes);
    const ssize_t bytes = recv(socket_.get(), answer_.data(), answer_.size(), 0);
    if (bytes < 0 && errno != ECONNRESET) throw Error(ErrorCode::system, engine::error_text());
    if (bytes <= 0) {
      int status = 0;
      if (child_.id > 0) waitpid(std::exchange(child_.id, -1), &status, 0);
      engine::fail(ErrorCode::invalid_argument,
                   "it is damaged: it {} the library that reads it; copy it again",
                   WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF ? "stalls" : "crashes");
    }
    Json answer = Json::parse(answer_.begin(), answer_.begin() + bytes);
    if (answer.contains("error")) throw Error(ErrorCode::invalid_argument, answer["error"]);
    return answer;
  }

  std::string name_;
  engine::Fd memory_;
  engine::Fd socket_;
  Child child_;
  std::string answer_;
  Description description_;
  std::uint64_t frames_ = 0;
  std::uint64_t next_ = 0;
  bool asked_ = false;
  std::uint64_t ready_ = 0;  // Frames of the batch.
  std::uint64_t taken_ = 0;
  std::string error_;  // Why the batch stops short.
};

}  // namespace

void made_progress(std::size_t next_bytes) {
  const itimerval time{{}, {static_cast<time_t>(kStepSeconds + (next_bytes >> 24U)), 0}};
  setitimer(ITIMER_PROF, &time, nullptr);
}

std::unique_ptr<FrameSource> open_isolated(const std::string& name,
                                           const std::function<std::unique_ptr<StackReader>()>& open) {
  return std::make_unique<IsolatedSource>(name, open);
}

}  // namespace framecast::files
