#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>

#include "framecast/core/limits.hpp"
#include "mcast/stripes/scheduler.hpp"

namespace framecast::pipeline {

/// A client's I/O threads, each on the CPUs of one NUMA node or of none. Each starts when it is first needed.
/// Thread-safe.
class IoThreads : Immovable {
 public:
  /// How many one job may keep busy by default: half of the cores that this process may use, and up to 8.
  static std::size_t usual_count();
  /// For a publisher with frames of this size, and the `threads` of its options. One means no stripes.
  static std::uint32_t stripes_for(std::size_t frame_bytes, std::size_t threads);

  /// The node's first thread for streams.
  std::shared_ptr<engine::Loop> first(std::optional<unsigned> node);
  /// One of its first `most` that has few streams. A stream counts for as long as it keeps the result.
  std::shared_ptr<engine::Loop> least_busy(std::optional<unsigned> node, std::size_t most);
  /// The threads for one end's stripes, `most` of them at most. No stream's own task runs there.
  class Stripes;

 private:
  using Loops = std::vector<std::shared_ptr<engine::Loop>>;

  std::mutex mutex_;
  std::map<std::optional<unsigned>, Loops> for_streams_;
  std::map<std::optional<unsigned>, Loops> for_stripes_;
  std::size_t next_for_stripes_ = 0;
};

class IoThreads::Stripes final : public mcast::StripeScheduler {
 public:
  /// Stripes take the `nodes` in turn. Each node that differs gets a thread, even beyond `most`.
  Stripes(IoThreads& owner, std::vector<std::optional<unsigned>> nodes, std::size_t most,
          std::function<void()> wake_lead);

  /// For a stripe that has been added.
  [[nodiscard]] engine::Loop& loop_of(std::size_t stripe) const { return *loops_.at(stripe % most_); }

  void add(std::size_t stripe, engine::Task& task) override;
  void remove(std::size_t stripe, engine::Task& task) override { loop_of(stripe).remove(task); }
  void wake(std::size_t stripe, engine::Task& task) override { loop_of(stripe).wake(task); }
  void wake_lead() override { wake_lead_(); }

 private:
  IoThreads& owner_;
  const std::vector<std::optional<unsigned>> nodes_;
  std::size_t most_;
  const std::function<void()> wake_lead_;
  std::optional<std::size_t> first_;
  std::array<engine::Loop*, limits::kThreads> loops_{};
};

}  // namespace framecast::pipeline
