#pragma once

// The calls that stay open: Attend and Watch. Neither holds a thread, and each deletes itself when it is
// done.

#include "control/grpc/convert.hpp"
#include "control/grpc/outage.hpp"
#include "control/store.hpp"
#include "control/workers.hpp"
#include "framecast/core/error.hpp"
#include "framecast/v1/control.grpc.pb.h"

namespace framecast::control {

class Attendance;
class Watcher;

/// Under the store's lock.
struct LongCalls {
  Store& store;
  Workers& workers;
  std::multimap<std::string, Watcher*> watchers{};
  std::multimap<std::pair<MemberId, std::string>, Attendance*> attending{};  ///< By member and owner.
  bool stopping = false;  ///< Calls end because the server does, and members have not gone.

  static grpc::Status stopped() { return {grpc::UNAVAILABLE, "the daemon is stopping"}; }
};

class Attendance final : public grpc::ServerUnaryReactor {
 public:
  Attendance(LongCalls& calls, MemberId member, const std::string& owner) : calls_(calls) {
    const Store::Lock lock = calls_.store.lock();
    entry_ = calls_.attending.emplace(std::pair(member, owner), this);
    if (calls_.stopping) end(LongCalls::stopped());
  }

  /// Needs the lock.
  void end(const grpc::Status& status) {
    if (!std::exchange(ended_, true)) Finish(status);
  }

  void OnCancel() override {
    const Store::Lock lock = calls_.store.lock();
    end(grpc::Status::CANCELLED);
  }

  void OnDone() override {
    const std::unique_ptr<Attendance> self(this);
    Store::Lock lock = calls_.store.lock();
    const auto key = calls_.attending.extract(entry_).key();
    if (calls_.attending.contains(key) || calls_.stopping) return;
    lock.unlock();
    calls_.workers.run(key.first, [&store = calls_.store, key] {
      try {
        store.leave(key.first, key.second, Store::Parting::hung_up);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): in an outage, its lease sees to it.
      }
    });
  }

 private:
  LongCalls& calls_;
  decltype(LongCalls::attending)::iterator entry_;
  bool ended_ = false;
};

/// It holds at most one message.
class Watcher final : public grpc::ServerWriteReactor<v1::WatchResponse> {
 public:
  /// Ends at once unless `verdict` is ok.
  Watcher(LongCalls& calls, const v1::WatchRequest& request, const grpc::Status& verdict)
      : calls_(calls), changes_only_(request.changes_only()) {
    const Store::Lock lock = calls_.store.lock();
    entry_ = calls_.watchers.emplace(request.stream(), this);
    if (!verdict.ok()) end(verdict);
    if (calls_.stopping) end(LongCalls::stopped());
    refresh();
  }

  // These need the lock.
  void on_change(MemberId publisher) {
    partial_ = partial_ && changed_.size() < kMaxChanges;
    if (partial_ && std::ranges::find(changed_, publisher) == changed_.end()) changed_.push_back(publisher);
    refresh();
  }

  void refresh() try {
    stale_ = writing_;
    if (writing_ || ended_) return;
    response_.Clear();
    const Registry& registry = calls_.store.registry();
    const Stream stream = partial_ ? registry.view(entry_->first, changed_) : registry.view(entry_->first);
    pack(stream, *response_.mutable_stream());
    response_.set_partial(std::exchange(partial_, changes_only_));
    for (const MemberId id : std::exchange(changed_, {})) {
      if (response_.partial() && std::ranges::count(stream.publishers, id, &Member::id) == 0)
        response_.add_gone(id);
    }
    writing_ = true;
    StartWrite(&response_);
  } catch (const Error& outage) {
    end(outage_status(outage.what()));
  }

  void end(const grpc::Status& status) {
    if (!std::exchange(ended_, true)) Finish(status);
  }

  void OnWriteDone(bool ok) override {
    const Store::Lock lock = calls_.store.lock();
    writing_ = false;
    if (!ok) end(grpc::Status::CANCELLED);
    if (stale_) refresh();
  }

  void OnCancel() override {
    const Store::Lock lock = calls_.store.lock();
    end(grpc::Status::CANCELLED);
  }

  void OnDone() override {
    const std::unique_ptr<Watcher> self(this);
    const Store::Lock lock = calls_.store.lock();
    calls_.watchers.erase(entry_);
  }

 private:
  static constexpr std::size_t kMaxChanges = 256;  // A reader that is further behind gets the whole stream.

  LongCalls& calls_;
  const bool changes_only_;
  bool partial_ = false;           // The next response may be.
  std::vector<MemberId> changed_;  // Since the last one.
  decltype(LongCalls::watchers)::iterator entry_;
  v1::WatchResponse response_;
  bool writing_ = false;
  bool stale_ = false;
  bool ended_ = false;
};

}  // namespace framecast::control
