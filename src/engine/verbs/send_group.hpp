#pragma once

#include <future>

#include "engine/log.hpp"
#include "engine/poller.hpp"
#include "engine/verbs/group.hpp"

namespace framecast::engine::verbs {

/// A sender's Group, which is made anew after each fault. Joining can block, so another thread does that.
class SendGroup : Immovable {
 public:
  /// Blocks until joined. The poller has `tag` ready when `check_membership` has news.
  SendGroup(Port& port, Address address, ibv_qp_cap capacity, Poller& poller, std::uint64_t tag)
      : join_([&port, address, capacity] { return std::make_unique<Group>(port, address, capacity, false); }),
        address_(address),
        poller_(poller),
        tag_(tag) {
    adopt(join_());
  }

  /// Null while there is none. Sends that were posted to the last have then all ended.
  [[nodiscard]] Group* get() const { return group_.get(); }

  /// Returns when to call again. The call that finds a fault leaves no group.
  Time recover(Time now) {
    if (group_ && group_->fault() == nullptr) return kNever;
    if (group_) {
      const bool again = now - std::exchange(failed_at_, now) < kLongestPause * 2;
      (again ? log_info
             : log_warning)(fmt::format("joining {} again, as {}", address_.host(), group_->fault()));
      poller_.remove(group_->fd());
      group_.reset();
      if (!again) pause_ = {};
      back_off(now);
      return next_try_;
    }
    if (now < next_try_) return next_try_;
    if (!joining_.valid()) joining_ = std::async(std::launch::async, join_);
    if (joining_.wait_for(Duration()) != std::future_status::ready) return now + kFirstPause;
    try {
      adopt(joining_.get());
    } catch (const Error& error) {
      log_info(error.what());
      back_off(now);
    }
    return now;
  }

 private:
  static constexpr Duration kFirstPause = std::chrono::milliseconds(5);
  static constexpr Duration kLongestPause = std::chrono::milliseconds(500);

  void adopt(std::unique_ptr<Group> group) {
    poller_.add(group->fd(), tag_);
    group_ = std::move(group);
  }

  void back_off(Time now) {
    next_try_ = now + pause_;
    pause_ = std::clamp(2 * pause_, kFirstPause, kLongestPause);
  }

  std::function<std::unique_ptr<Group>()> join_;
  Address address_;
  Poller& poller_;
  std::uint64_t tag_;
  std::unique_ptr<Group> group_;
  std::future<std::unique_ptr<Group>> joining_;
  Time failed_at_{};
  Time next_try_{};
  Duration pause_{};
};

}  // namespace framecast::engine::verbs
