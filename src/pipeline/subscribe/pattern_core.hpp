#pragma once

#include <future>

#include "engine/poller.hpp"
#include "pipeline/subscribe/core.hpp"

namespace framecast::pipeline {

/// Subscribes to each stream that matches a pattern, as it appears. It is in the registry under the pattern
/// too, so that their publishers wait for it.
class PatternCore final : public SubscriberCore {
 public:
  /// The options are `checked`.
  PatternCore(std::shared_ptr<Runtime> runtime, std::string pattern, const SubscriberOptions& options);
  ~PatternCore() override { close(false); }

  /// Registers, and joins the streams that are there. Throws if one cannot be joined.
  void open();
  void close(bool failed) override;
  bool closed() override;
  void put_back(Delivered frame) override;

  Result<Description> description(Timeout timeout) override;
  std::optional<Path> path() override;
  SubscriberStats stats() override;
  std::vector<Account> accounts() override;
  std::string loss() override;
  int fd() override { return poller_.fd(); }

 private:
  using Streams = std::vector<std::shared_ptr<StreamCore>>;

  Result<> receive_each(std::size_t most, bool events, Timeout timeout, const Accept& accept) override;
  void enrol();
  void review(const control::Admission& admission);
  void follow(const std::stop_token& stop);
  void look();
  void join(const std::string& name);
  void stop_following();
  Streams streams();

  // These need the lock.
  std::size_t take(std::size_t number, std::size_t most, bool events, const Accept& accept);
  std::size_t take_ready(std::size_t most, bool events, const Accept& accept);
  [[nodiscard]] Result<> timed_out() const;
  std::optional<Result<>> conclude(std::size_t& count, std::size_t most, bool events, const Accept& accept);
  void fail(const Failure& failure);
  std::string unseen_loss(Time heard_by);

  std::shared_ptr<Runtime> runtime_;
  std::string pattern_;
  SubscriberOptions options_;
  control::Member member_;
  Time subscribed_at_ = kNever;  // It is set once, under the lock.
  std::once_flag leaving_;
  engine::Notifier news_;  // Of anything but a stream's frames.

  std::mutex mutex_;  // Guards all up to `closed_`. It comes before any stream's lock.
  std::condition_variable_any changed_;
  engine::Poller poller_;             // Each stream's descriptor, by its place, and `news_`.
  std::vector<std::uint64_t> turns_;  // Those that were ready, and have not had theirs.
  Streams streams_;
  std::map<std::string, std::size_t> places_;  // By name.
  std::size_t runs_before_ = 0;                // Publishers that earlier outcomes have covered.
  bool any_ended_ = false;                     // Since the last outcome.
  Time quiet_since_ = kNever;                  // No stream has had a publisher since.
  Time looked_at_{};                           // It has begun to join all that the registry listed then.
  Failure failure_;  // The first since the last outcome, but a loss gives way to any other.
  std::map<std::size_t, std::string>
      losses_;                             // The first of each stream's runs that have ended, by its place.
  std::map<std::string, Error> refusals_;  // By name, since the last outcome.
  // Runs of streams that it did not follow, with when it heard of each. That is kNever once it has
  // joined one after all, or an outcome has had it.
  std::map<control::MemberId, std::pair<control::PastRun, Time>> unseen_;
  std::string last_unseen_loss_;  // Of the last outcome, until more comes.
  std::size_t joins_ = 0;         // Under way.
  std::string awaited_;
  std::optional<Result<>> end_;  // Once there is no more to wait for.
  bool concluded_ = false;       // Nothing has come since the last outcome.
  bool closed_ = false;

  bool following_ = false;                            // It has opened.
  std::map<std::string, std::future<void>> joining_;  // By name. The follower's, once it runs.
  std::jthread follower_;
};

}  // namespace framecast::pipeline
