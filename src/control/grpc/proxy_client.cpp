#include <dlfcn.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <filesystem>
#include <mutex>

#include "control/grpc/convert.hpp"
#include "control/grpc/proxy_call.hpp"
#include "control/proxy.hpp"
#include "engine/fail.hpp"
#include "engine/fork.hpp"
#include "engine/net/unix.hpp"

namespace framecast::control {
namespace {

std::pair<engine::Fd, engine::Fd> socket_pair(int type) {
  std::array<int, 2> ends{};
  engine::check(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()), "open a Unix socket");
  return {engine::Fd(engine::close_in_children(ends[0])), engine::Fd(engine::close_in_children(ends[1]))};
}

class ProxyProcess : Immovable {
 public:
  ProxyProcess() {
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(&socket_pair), &library);
    std::string program = std::filesystem::path(library.dli_fname).replace_filename("framecast-proxy");
    auto [own, theirs] = socket_pair(SOCK_SEQPACKET);
    posix_spawn_file_actions_t files{};
    posix_spawn_file_actions_adddup2(&files, theirs.get(), STDIN_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
    posix_spawnattr_t attributes{};
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);  // Ctrl-C must not end it before its client.
    const std::array<char*, 2> arguments{program.data()};
    const int error = posix_spawn(&process_, program.c_str(), &files, &attributes, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&files);
    if (error != 0) {
      engine::fail(ErrorCode::system,
                   "this process was forked from one with a Framecast client, so its own needs {}: {}",
                   program, std::generic_category().message(error));
    }
    line_ = std::make_unique<engine::UnixConnection>(std::move(own), 1);
  }

  ~ProxyProcess() {
    line_.reset();
    waitpid(process_, nullptr, 0);
  }

  [[nodiscard]] bool has_ended() const {
    pollfd line{line_->fd(), 0, 0};
    return poll(&line, 1, 0) > 0;
  }

  engine::Fd open_call() {
    auto [own, theirs] = socket_pair(SOCK_STREAM);
    line_->send(std::array<std::byte, 1>(), std::array{theirs.get()});
    return std::move(own);
  }

 private:
  pid_t process_ = 0;
  std::unique_ptr<engine::UnixConnection> line_;
};

proxy::Answer answer_to(ProxyCall& call) {
  proxy::Answer answer;
  if (!call.read(answer)) engine::fail(ErrorCode::unreachable, "this process's framecast-proxy has ended");
  if (!answer.has_failure()) return answer;
  const proxy::Failure& failure = answer.failure();
  throw Error(static_cast<ErrorCode>(failure.code()), failure.message(),
              static_cast<ErrorCause>(failure.cause()));
}

proxy::Answer exchange(engine::Fd socket, const proxy::Call& request) {
  ProxyCall call(std::move(socket));
  call.write(request);
  return answer_to(call);
}

class ProxiedControl final : public Control {
 public:
  explicit ProxiedControl(proxy::Call connect) : connect_(std::move(connect)) { name_ = locate().name(); }

  [[nodiscard]] engine::Address address() const override {
    engine::Address address;
    locate().address().copy(reinterpret_cast<char*>(&address), sizeof address);
    return address;
  }

  [[nodiscard]] std::string name() const override { return name_; }

  Admission enrol(const Enrolment& enrolment) override {
    proxy::Call request;
    pack(enrolment, *request.mutable_enrol()->mutable_enrolment());
    if (enrolment.wanted) request.mutable_enrol()->set_wanted(*enrolment.wanted);
    const proxy::Answer answer = exchange(open_call(), request);
    Admission admission{.waiting = answer.opened().waiting(),
                        .same_source = answer.opened().same_source(),
                        .invitations = unpack(answer.opened().invitations())};
    for (const auto& grant : answer.grants()) admission.grants[grant.first] = unpack(grant.second);
    for (const v1::PastRun& run : answer.past_runs()) admission.past_runs.push_back(unpack(run));
    return admission;
  }

  void leave(MemberId member) override {
    proxy::Call request;
    request.set_leave(member);
    exchange(open_call(), request);
  }

  std::vector<MemberId> report(const Reports& reports) override {
    proxy::Call request;
    pack(reports, *request.mutable_report());
    const proxy::Answer answer = exchange(open_call(), request);
    report_interval_ = std::chrono::nanoseconds(answer.report_interval_ns());
    return {answer.unknown().begin(), answer.unknown().end()};
  }

  [[nodiscard]] Duration report_interval() const override { return report_interval_; }

  std::vector<Stream> list(const std::string& name) override {
    proxy::Call request;
    request.set_list(name);
    const proxy::Answer answer = exchange(open_call(), request);
    std::vector<Stream> streams;
    for (const v1::Stream& stream : answer.streams()) streams.push_back(unpack(stream));
    return streams;
  }

  void watch(const std::string& name, const std::stop_token& stop, const Watcher& watcher) override try {
    proxy::Call request;
    request.set_watch(name);
    ProxyCall call(open_call());
    const std::stop_callback cancel(stop, [&] { call.hang_up(); });
    call.write(request);
    while (!watcher(unpack(answer_to(call).streams(0)))) continue;
  } catch (const Error&) {
    if (!stop.stop_requested()) throw;
  }

 private:
  [[nodiscard]] proxy::Answer locate() const {
    proxy::Call request;
    request.set_locate(true);
    return exchange(open_call(), request);
  }

  // A proxy that has been killed is replaced, and members then enrol again as after a daemon's restart.
  engine::Fd open_call() const {
    const std::lock_guard lock(mutex_);
    if (!process_ || process_->has_ended()) {
      auto started = std::make_unique<ProxyProcess>();
      exchange(started->open_call(), connect_);
      process_ = std::move(started);
    }
    return process_->open_call();
  }

  proxy::Call connect_;
  std::string name_;
  std::atomic<Duration> report_interval_ = kReportInterval;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<ProxyProcess> process_;
};

}  // namespace

std::shared_ptr<Control> connect_by_proxy(const std::string& daemons, Duration timeout,
                                          const Credentials& credentials) {
  proxy::Call request;
  proxy::Connect& connect = *request.mutable_connect();
  connect.set_daemons(daemons);
  connect.set_timeout_ns(std::chrono::nanoseconds(timeout).count());
  connect.set_authority(credentials.tls.authority);
  connect.set_certificate(credentials.tls.certificate);
  connect.set_key(credentials.tls.key);
  connect.set_token(credentials.token);
  connect.set_authority_file(credentials.tls.authority_file);
  connect.set_certificate_file(credentials.tls.certificate_file);
  connect.set_key_file(credentials.tls.key_file);
  connect.set_token_file(credentials.token_file);
  return std::make_shared<ProxiedControl>(std::move(request));
}

}  // namespace framecast::control
