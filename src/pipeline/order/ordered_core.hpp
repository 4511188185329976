#pragma once

#include <set>

#include "engine/alarm.hpp"
#include "engine/poller.hpp"
#include "pipeline/order/marker_merger.hpp"
#include "pipeline/order/reorderer.hpp"
#include "pipeline/subscribe/core.hpp"
#include "pipeline/subscribe/held_frame.hpp"

namespace framecast::pipeline {

/// Holds a stream's frames until its reorderer says that it is their turn.
class OrderedCore final : public SubscriberCore {
 public:
  /// The options are `checked`.
  OrderedCore(const std::shared_ptr<Runtime>& runtime, const std::string& stream,
              const SubscriberOptions& options);
  ~OrderedCore() override { close(false); }

  void open() { input_.open(); }
  void close(bool failed) override;
  bool closed() override;
  void put_back(Delivered frame) override;

  Result<Description> description(Timeout timeout) override { return input_.description(timeout); }
  std::optional<Path> path() override { return input_.path(); }
  SubscriberStats stats() override;
  std::vector<Account> accounts() override { return input_.accounts(); }
  std::string loss() override;
  int fd() override { return poller_.fd(); }

 private:
  /// What it has of one publisher's.
  struct Queue {
    std::set<std::uint64_t> in_slots;  // Indices.
    std::size_t aside = 0;
    std::optional<Event> end;
  };

  Result<> receive_each(std::size_t most, bool events, Timeout timeout, const Accept& accept) override;

  // These need the lock.
  bool fetch();
  void take(HeldFrame frame);
  void note(Delivered&& item);
  void refuse(const std::string& why);
  bool advance(bool drained);
  void give(std::uint64_t index);
  void give_ends();
  void make_room();
  Result<> conclude(const Result<>& end);
  [[nodiscard]] std::string describe_late() const;
  [[nodiscard]] std::string describe_loss() const;

  std::string stream_;
  Reorderer::Config config_;
  bool persistent_;
  bool busy_poll_;
  StreamCore input_;
  engine::Poller poller_;  // The input's descriptor, and the alarm.

  std::mutex mutex_;  // Guards the rest. It comes before the input's lock.
  engine::Alarm alarm_;
  Reorderer reorderer_{config_};
  MarkerMerger markers_;
  std::map<std::uint64_t, HeldFrame> waiting_;  // By index.
  std::map<std::uint64_t, Queue> queues_;       // By epoch.
  std::vector<Delivered> fetched_;
  std::deque<Delivered> ready_;
  std::optional<Result<>> end_;  // It follows what waits.
  bool closed_ = false;
  bool any_died_ = false;
  Result<> timeout_{Outcome::timed_out};  // As the input last gave it.
  std::uint64_t given_ = 0;
  std::uint64_t repeats_ = 0;
  std::uint64_t late_ = 0;
  std::uint64_t first_late_ = 0;
  std::uint64_t earlier_late_ = 0;  // These two are of earlier runs.
  std::uint64_t earlier_unexplained_ = 0;
  std::string last_run_loss_;
};

}  // namespace framecast::pipeline
