#include "control/grpc/etcd.hpp"

#include <grpcpp/channel.h>

#include "engine/fail.hpp"
#include "etcd/etcd.grpc.pb.h"

namespace framecast::control {
namespace {

namespace api = etcdserverpb;

constexpr Duration kEtcdLimit = std::chrono::seconds(2);

struct EtcdContext : grpc::ClientContext {
  explicit EtcdContext(std::optional<Duration> limit = kEtcdLimit) {
    AddMetadata("hasleader", "true");  // A member that has lost its quorum then says so, and does not wait.
    if (limit) set_deadline(std::chrono::system_clock::now() + *limit);
  }
};

template <class Request>
void set_prefix(Request& request, std::string prefix) {
  request.set_key(prefix);
  ++prefix.back();
  request.set_range_end(prefix);
}

Etcd::Entry entry_of(const api::KeyValue& pair, bool erased) {
  return {pair.key(), erased ? std::nullopt : std::optional(pair.value()), pair.lease(), pair.mod_revision()};
}

}  // namespace

Dialler::Channel Etcd::channel() {
  const std::lock_guard lock(mutex_);
  return channel_;
}

void Etcd::move_on() {
  const std::lock_guard lock(mutex_);
  channel_ = dialler_->dial();
}

void Etcd::raise(const grpc::Status& status) {
  if (status.error_code() == grpc::RESOURCE_EXHAUSTED) {
    engine::fail(ErrorCode::exhausted,
                 "etcd has no room ({}); run etcdctl compact, defrag and alarm disarm, and start it with "
                 "--auto-compaction-retention",
                 describe(status));
  }
  throw Error(ErrorCode::unreachable, fmt::format("{} ({})", kOutage, describe(status)), ErrorCause::no_etcd);
}

Etcd::Lease Etcd::grant(Duration term) {
  EtcdContext context;
  api::LeaseTerm request;
  request.set_seconds(term / std::chrono::seconds(1));
  api::LeaseResponse response;
  const grpc::Status status = api::Lease::Stub(channel()).LeaseGrant(&context, request, &response);
  if (!status.ok()) raise(status);
  return response.id();
}

bool Etcd::renew(Lease lease) {
  EtcdContext context;
  api::LeaseId request;
  request.set_id(lease);
  api::LeaseResponse response;
  api::Lease::Stub stub(channel());
  const auto call = stub.LeaseKeepAlive(&context);
  const bool answered = call->Write(request) && call->Read(&response);
  call->WritesDone();
  const grpc::Status status = call->Finish();
  if (!answered) raise(status);
  return response.seconds() > 0;
}

std::pair<std::vector<Etcd::Entry>, Etcd::Revision> Etcd::read(const std::string& prefix) {
  EtcdContext context(5 * kEtcdLimit);
  api::RangeRequest request;
  set_prefix(request, prefix);
  api::RangeResponse response;
  const grpc::Status status = api::KV::Stub(channel()).Range(&context, request, &response);
  if (!status.ok()) raise(status);
  std::vector<Entry> entries;
  for (const api::KeyValue& pair : response.kvs()) entries.push_back(entry_of(pair, false));
  return {std::move(entries), response.header().revision()};
}

std::optional<Etcd::Revision> Etcd::commit(const std::vector<Unchanged>& conditions,
                                           const std::vector<Entry>& changes) {
  api::TxnRequest request;
  for (const Unchanged& condition : conditions) {
    api::Compare& compare = *request.add_compare();
    set_prefix(compare, condition.prefix);
    compare.set_target(api::Compare::MOD);
    compare.set_result(api::Compare::LESS);
    compare.set_mod_revision(condition.revision + 1);
  }
  for (const Entry& change : changes) {
    if (!change.value) {
      request.add_success()->mutable_erase()->set_key(change.key);
      continue;
    }
    api::Put& put = *request.add_success()->mutable_put();
    put.set_key(change.key);
    put.set_value(*change.value);
    put.set_lease(change.lease);
  }
  EtcdContext context;
  api::TxnResponse response;
  const grpc::Status status = api::KV::Stub(channel()).Txn(&context, request, &response);
  if (!status.ok()) raise(status);
  return response.succeeded() ? std::optional(response.header().revision()) : std::nullopt;
}

void Etcd::follow(const std::string& prefix, Revision after, const std::stop_token& stop,
                  const std::function<void(const std::vector<Entry>&)>& accept) {
  EtcdContext context(std::nullopt);
  const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
  api::WatchRequest request;
  set_prefix(*request.mutable_create(), prefix);
  request.mutable_create()->set_start_revision(after + 1);
  const auto stub = api::Watch::NewStub(channel());
  const auto call = stub->Watch(&context);
  call->Write(request);
  for (api::WatchResponse response; call->Read(&response);) {
    if (response.canceled()) raise({grpc::ABORTED, "it ended the watch"});
    std::vector<Entry> entries;
    for (const auto& event : response.events()) entries.push_back(entry_of(event.kv(), event.erased()));
    accept(entries);
  }
  const grpc::Status status = call->Finish();
  raise(stop.stop_requested() ? grpc::Status(grpc::CANCELLED, "the lease was not renewed") : status);
}

}  // namespace framecast::control
