#include "control/grpc/server.hpp"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <mutex>
#include <thread>

#include "control/grpc/convert.hpp"
#include "control/registry.hpp"
#include "control/rules.hpp"
#include "engine/bell.hpp"
#include "engine/net/acceptor.hpp"
#include "engine/net/socket.hpp"
#include "engine/net/unix.hpp"
#include "framecast/v1/control.grpc.pb.h"

namespace framecast::control {
namespace {

using Context = grpc::CallbackServerContext;

grpc::Status status_of(const Error& error) {
  switch (error.code()) {
    case ErrorCode::invalid_argument: return {grpc::INVALID_ARGUMENT, error.what()};
    case ErrorCode::conflict: return {grpc::FAILED_PRECONDITION, error.what()};
    case ErrorCode::exhausted: return {grpc::RESOURCE_EXHAUSTED, error.what()};
    default: return {grpc::INTERNAL, error.what()};
  }
}

class Watcher;

/// The registry and its watchers, under one lock.
struct Shared {
  explicit Shared(Registry::Observer observer) : registry(std::move(observer)) {}

  std::mutex mutex;
  Registry registry;
  std::multimap<std::string, Watcher*> watchers;
  std::multiset<MemberId> attending;
  std::atomic<bool> stopping = false;  ///< Calls end because the server does, and members have not gone.
};

/// One Attend call. It deletes itself when the call is done.
class Attendance final : public grpc::ServerUnaryReactor {
 public:
  Attendance(Shared& shared, MemberId member) : shared_(shared), member_(member) {
    const std::lock_guard lock(shared_.mutex);
    shared_.attending.insert(member_);
  }

  void OnCancel() override { Finish(grpc::Status::CANCELLED); }

  void OnDone() override {
    const std::unique_ptr<Attendance> self(this);
    const std::lock_guard lock(shared_.mutex);
    shared_.attending.erase(shared_.attending.find(member_));
    if (!shared_.attending.contains(member_) && !shared_.stopping) shared_.registry.leave(member_);
  }

 private:
  Shared& shared_;
  MemberId member_;
};

/// One Watch call. It holds no thread and at most one message, and deletes itself when the call is done.
class Watcher final : public grpc::ServerWriteReactor<v1::WatchResponse> {
 public:
  Watcher(Shared& shared, const std::string& name) : shared_(shared) {
    const std::lock_guard lock(shared_.mutex);
    entry_ = shared_.watchers.emplace(name, this);
    try {
      check_record_name(name);
      refresh();
    } catch (const Error& error) {
      end(status_of(error));
    }
  }

  /// Needs the lock.
  void refresh() {
    stale_ = writing_;
    if (writing_ || ended_) return;
    writing_ = true;
    response_.Clear();
    pack(shared_.registry.view(entry_->first), *response_.mutable_stream());
    StartWrite(&response_);
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(shared_.mutex);
    writing_ = false;
    if (!ok) end(grpc::Status::CANCELLED);
    if (stale_) refresh();
  }

  void OnCancel() override {
    const std::lock_guard lock(shared_.mutex);
    end(grpc::Status::CANCELLED);
  }

  void OnDone() override {
    const std::unique_ptr<Watcher> self(this);
    const std::lock_guard lock(shared_.mutex);
    shared_.watchers.erase(entry_);
  }

 private:
  void end(const grpc::Status& status) {
    if (!std::exchange(ended_, true)) Finish(status);
  }

  Shared& shared_;
  std::multimap<std::string, Watcher*>::iterator entry_;
  v1::WatchResponse response_;
  bool writing_ = false;
  bool stale_ = false;
  bool ended_ = false;
};

}  // namespace

class Server::Service final : public v1::Control::CallbackService {
 public:
  explicit Service(engine::Fd listener) : listener_(std::move(listener)) {
    server_ = grpc::ServerBuilder().RegisterService(this).BuildAndStart();
    if (!server_) engine::fail(ErrorCode::system, "cannot start the embedded registry");
    keeper_ = std::jthread([this](const std::stop_token& stop) { keep(stop); });
  }

  explicit Service(engine::Address& address) {
    // gRPC would only log why it cannot listen, so find that out first.
    {
      const engine::Fd trial = engine::open_socket(SOCK_STREAM);
      engine::try_option(trial, SOL_SOCKET, SO_REUSEADDR, 1);
      engine::bind_to(trial, address);
    }
    int port = 0;
    grpc::ServerBuilder builder;
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // A client that is cut off gives up its connection unheard. gRPC would keep this end for two hours.
    constexpr int kPatienceMs = 2 * kLease / std::chrono::milliseconds(1);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPatienceMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPatienceMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddListeningPort(address.text(), grpc::InsecureServerCredentials(), &port);
    server_ = builder.RegisterService(this).BuildAndStart();
    if (!server_) engine::fail(ErrorCode::system, "cannot listen on {}", address.text());
    address.port = static_cast<std::uint16_t>(port);
    keeper_ = std::jthread([this](const std::stop_token& stop) { keep(stop); });
  }

  // The name is free before any client finds its connection broken.
  ~Service() override {
    keeper_ = {};
    listener_.reset();
    shared_.stopping = true;
    server_->Shutdown(std::chrono::system_clock::now());
  }

  grpc::ServerUnaryReactor* Open(Context* context, const v1::OpenRequest* request,
                                 v1::OpenResponse* response) override {
    return answer(context, [&](Registry& registry) {
      Enrolment enrolment{request->stream(), unpack(request->member()), unpack(request->description())};
      if (request->has_grant()) enrolment.grant = unpack(request->grant());
      const Admission admission = registry.enrol(enrolment, Clock::now());
      pack(admission.grants.at(enrolment.member.id), *response->mutable_grant());
      response->set_waiting(admission.waiting);
    });
  }

  grpc::ServerUnaryReactor* Join(Context* context, const v1::JoinRequest* request,
                                 v1::JoinResponse* response) override {
    return answer(context, [&](Registry& registry) {
      const Admission admission =
          registry.enrol({request->stream(), unpack(request->member())}, Clock::now());
      for (const auto& [id, grant] : admission.grants) pack(grant, (*response->mutable_grants())[id]);
    });
  }

  grpc::ServerUnaryReactor* Leave(Context* context, const v1::LeaveRequest* request,
                                  v1::LeaveResponse* /*response*/) override {
    return answer(context, [&](Registry& registry) { registry.leave(request->member()); });
  }

  grpc::ServerUnaryReactor* Attend(Context* /*context*/, const v1::AttendRequest* request,
                                   v1::AttendResponse* /*response*/) override {
    return new Attendance(shared_, request->member());
  }

  grpc::ServerUnaryReactor* Report(Context* context, const v1::ReportRequest* request,
                                   v1::ReportResponse* response) override {
    return answer(context, [&](Registry& registry) {
      Reports reports;
      for (const auto& member : request->members()) reports[member.first] = unpack(member.second);
      for (const MemberId id : registry.report(reports, Clock::now())) response->add_unknown(id);
    });
  }

  grpc::ServerUnaryReactor* List(Context* context, const v1::ListRequest* request,
                                 v1::ListResponse* response) override {
    return answer(context, [&](const Registry& registry) {
      for (const Stream& stream : registry.list(request->stream())) pack(stream, *response->add_streams());
    });
  }

  grpc::ServerWriteReactor<v1::WatchResponse>* Watch(Context* /*context*/,
                                                     const v1::WatchRequest* request) override {
    return new Watcher(shared_, request->stream());
  }

 private:
  grpc::ServerUnaryReactor* answer(Context* context, const std::function<void(Registry&)>& work) {
    grpc::Status status;
    try {
      const std::lock_guard lock(shared_.mutex);
      work(shared_.registry);
    } catch (const Error& error) {
      status = status_of(error);
    }
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(status);
    return reactor;
  }

  void notify(const std::string& name) {
    for (auto [entry, end] = shared_.watchers.equal_range(name); entry != end; ++entry)
      entry->second->refresh();
  }

  // Expires leases, and lets in this user's processes. Unlike a file, an abstract socket has no permissions.
  void keep(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [&] { stopping_.ring(); });
    while (!stop.stop_requested()) {
      std::array watched{pollfd{stopping_.fd(), POLLIN, 0},
                         pollfd{listener_ ? listener_->fd() : -1, POLLIN, 0}};
      engine::poll_until(watched, Clock::now() + kLease / 20);
      engine::Fd caller = listener_ ? listener_->accept() : engine::Fd();
      if (caller && engine::peer_credentials(caller).uid == geteuid()) {
        grpc::AddInsecureChannelFromFd(server_.get(), caller.release());
      }
      const std::lock_guard lock(shared_.mutex);
      shared_.registry.expire(Clock::now());
    }
  }

  Shared shared_{[this](const std::string& name) { notify(name); }};
  std::optional<engine::Acceptor> listener_;
  engine::Bell stopping_;
  std::unique_ptr<grpc::Server> server_;
  std::jthread keeper_;
};

Server::Server(engine::Address listen) : address_(listen), service_(std::make_unique<Service>(address_)) {}

Server::Server(engine::Fd listener) : service_(std::make_unique<Service>(std::move(listener))) {}

Server::~Server() = default;

}  // namespace framecast::control
