#pragma once

#include "engine/verbs/group.hpp"
#include "mcast/link.hpp"

namespace framecast::mcast::rdma {

/// The buffers that UD receives fill, in whatever order packets come. Each entry is a header in host memory
/// and a payload in the subscriber's memory, or in pinned memory if the card cannot reach that.
class Ring {
 public:
  using Entry = std::uint32_t;

  /// The largest ring. Three quarters are kept posted: 2 ms of traffic at 100 Gb/s and MTU 4096.
  static constexpr std::uint32_t kMaxEntries = 8192;
  /// A ring on a GPU must also outlast the time slice of another process's kernels, which is 2 ms or more.
  static constexpr std::uint32_t kMaxGpuEntries = 32768;
  /// The most fragments that one launch of the placement kernel waits for.
  static constexpr std::uint32_t kMaxBatch = 2048;
  static constexpr std::uint32_t kParts = 3;

  static constexpr std::uint32_t postable(std::uint32_t entries) { return entries - entries / 4; }

  Ring(engine::verbs::Port& port, const LinkSetup& setup, const Layout& layout, bool card_reaches_device);

  /// Whether payloads arrive in the subscriber's own kind of memory.
  [[nodiscard]] bool direct() const { return payloads_.direct; }
  /// Null unless they do.
  [[nodiscard]] const engine::verbs::Registration* registration() const {
    return direct() ? &payloads_.registration : nullptr;
  }
  [[nodiscard]] std::uint32_t size() const { return payloads_.entries; }
  [[nodiscard]] std::uint32_t max_posted() const { return postable(size()); }
  [[nodiscard]] std::uint32_t posted() const { return posted_; }

  [[nodiscard]] std::byte* header(Entry entry) const {
    return headers_.data() + entry * header_stride_ + kHeaderOffset;
  }
  /// What the card has written is not in this core's cache.
  void fetch_header(Entry entry) const {
    __builtin_prefetch(header(entry));
    __builtin_prefetch(header(entry) + kFixedHeaderBytes - 1);
  }
  [[nodiscard]] std::byte* payload(Entry entry) const {
    return payloads_.buffer.data() + std::size_t{entry} * layout_.fragment_bytes;
  }

  /// A receive has completed. Its entry is the caller's until it calls `free`.
  void consume() { --posted_; }
  void free(Entry entry) {
    free_[entry] = 1;
    ++free_count_;
  }
  /// Posts free entries, up to `max_posted`.
  void replenish(engine::verbs::Group& group);
  /// Ends the card's access. Payloads stay valid.
  void deregister();

 private:
  static constexpr std::size_t kHeaderOffset =
      64;  // The routing header ends, and ours starts, on a cache line.
  static constexpr std::size_t kChain = 64;

  struct Payloads {
    std::uint32_t entries = 0;
    bool direct = false;
    engine::Buffer buffer{};
    engine::verbs::Registration registration{};
  };

  static Payloads make_payloads(engine::verbs::Port& port, const LinkSetup& setup, const Layout& layout,
                                bool card_reaches_device);
  Entry next_free();

  Layout layout_;
  std::size_t header_stride_;
  Payloads payloads_;
  std::vector<std::uint8_t> free_;
  std::uint32_t free_count_;
  std::uint32_t posted_ = 0;
  Entry cursor_ = 0;

  engine::Buffer headers_;  // Followed by the spill area.
  engine::verbs::Region header_region_;
  std::array<ibv_recv_wr, kChain> requests_{};
  std::array<std::array<ibv_sge, kParts>, kChain> parts_{};
};

}  // namespace framecast::mcast::rdma
