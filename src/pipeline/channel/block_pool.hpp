#pragma once

#include <list>
#include <mutex>
#include <set>

#include "engine/verbs/port.hpp"

namespace framecast::pipeline {

/// Memory for one message at a time. It stays registered from one to the next.
struct Block {
  engine::Buffer memory;
  std::shared_ptr<engine::verbs::Port> port{};  ///< Which `region` is for.
  engine::verbs::Region region{};

  void deregister() {
    region.reset();
    port.reset();
  }
};

/// A channel's GPU memory. To allocate and register it takes far longer than a message does to travel, so it
/// keeps the blocks that were used last. Thread-safe.
class BlockPool : public std::enable_shared_from_this<BlockPool>, Immovable {
 public:
  explicit BlockPool(engine::Device& device);
  ~BlockPool();

  /// It comes back when its last owner goes, which may be after the pool.
  std::shared_ptr<Block> take(std::size_t bytes);
  /// Frees the blocks that nobody has.
  void trim();
  /// Trims every pool of the process, and deregisters this one's blocks but those that are `busy`. Only for
  /// the thread that registers them.
  void make_room_in_bar(std::initializer_list<const Block*> busy);

 private:
  static void trim_all();
  void give_back(std::unique_ptr<Block> block);

  engine::Device& device_;
  std::mutex mutex_;
  std::set<Block*> taken_;
  std::list<std::unique_ptr<Block>> idle_;  // The newest first.
  std::size_t idle_bytes_ = 0;
};

}  // namespace framecast::pipeline
