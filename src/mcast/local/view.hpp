#pragma once

#include "engine/device.hpp"
#include "framecast/core/path.hpp"
#include "mcast/local/signal_table.hpp"
#include "mcast/slot_array.hpp"

namespace framecast::mcast::local {

struct ReceiverSetup {
  engine::Device* device = nullptr;  ///< The subscriber's. Devices and slots outlive the receiver.
  std::function<engine::Device&(Memory)> open_device{};
  int notifier = -1;
  std::size_t frame_bytes = 0;
  std::size_t control_bytes = 0;
  SlotArray slots{};  ///< Where frames must lie. With no memory, they may lie anywhere.
  bool early = false;
  bool writable = false;  ///< Frames must be the subscriber's own.
  bool same_process = false;
};

/// A publisher's window, as a subscriber's memory can reach it: in place, or through one copy.
class View : Immovable {
 public:
  /// Throws if this process cannot map the window.
  View(const ReceiverSetup& setup, const SlotDirectory::Head& head, std::uint32_t window_slots,
       const engine::Fd& file);

  [[nodiscard]] const Path& path() const { return path_; }
  /// Whether the subscriber can use `payload`.
  [[nodiscard]] bool in_place() const { return in_place_; }
  /// A slot's place has its number, and the spare place comes after the last.
  [[nodiscard]] const std::byte* payload(std::uint32_t place) const { return window_.at(place); }
  [[nodiscard]] std::size_t stride() const { return window_.stride; }
  [[nodiscard]] const WindowTail& tail() const { return tail_; }
  /// Whether this process and the publisher take turns on the window's GPU.
  [[nodiscard]] bool time_sliced() const { return time_sliced_; }
  [[nodiscard]] bool has_spare() const { return has_spare_; }
  /// Allocates what `copy` needs, which otherwise its first call does.
  void prepare_copies();
  /// Copies a frame to the subscriber's slot `id`, and returns where that is. Blocks.
  const std::byte* copy(std::uint32_t place, SlotId id, std::size_t bytes);

 private:
  engine::Device& gpu_of(const std::string& home, int hint) const;

  ReceiverSetup setup_;
  engine::Device* copier_;
  engine::Buffer mapping_;
  std::optional<engine::Buffer> pinning_;
  bool has_spare_;
  SlotArray window_;
  WindowTail tail_;
  engine::Buffer own_memory_;
  std::unique_ptr<engine::CopyQueue> queue_;
  std::uint64_t copies_ = 0;
  bool in_place_ = false;
  bool time_sliced_ = false;
  Path path_;
};

}  // namespace framecast::mcast::local
