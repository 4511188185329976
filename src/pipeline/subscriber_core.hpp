#pragma once

#include "pipeline/feed.hpp"

namespace framecast::pipeline {

/// Finds a subscriber its publisher, from a thread that lasts until it has, and then keeps the feed.
class SubscriberCore : Immovable {
 public:
  SubscriberCore(std::shared_ptr<Runtime> runtime, std::string stream, const SubscriberOptions& options);
  ~SubscriberCore() { close(); }

  /// Registers, and waits for the first try to join. Throws if that fails for good.
  void open();
  void close();

  /// Waits until the subscriber has joined.
  Result<Feed*> await_feed(Timeout timeout);
  /// For the holder of a frame, which proves that there is one.
  [[nodiscard]] Feed& feed() const { return *feed_; }
  [[nodiscard]] engine::Device& device() const { return device_; }
  std::optional<Path> path();

 private:
  control::Grant enrol();
  void search(const std::stop_token& stop);
  bool consider(const control::Stream& stream, const std::stop_token& stop);
  void check_suits(const control::Member& publisher, const Description& description) const;
  std::optional<std::string> join(Feed::Plan plan, const control::Member& publisher,
                                  const std::stop_token& stop);
  void settle(const std::function<void()>& change = {});

  std::shared_ptr<Runtime> runtime_;
  std::string stream_;
  SubscriberOptions options_;
  control::Member member_;
  engine::Device& device_;
  std::once_flag closing_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::unique_ptr<Feed> feed_;  // Set once.
  std::string passed_over_;     // Why the feed does not use a better transport.
  std::optional<Error> failure_;
  bool settled_ = false;  // The first try is over.
  bool closed_ = false;

  std::atomic<bool> joining_ = false;  // The searcher has seen a publisher.
  std::jthread searcher_;
};

}  // namespace framecast::pipeline
