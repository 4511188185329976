#pragma once

#include "framecast/framecast.hpp"
#include "support/worker.hpp"

namespace framecast::test {

inline constexpr Timeout kPatience = std::chrono::seconds(120);

/// A run of frames that both ends know, each a slice of the reference bytes.
struct Workload {
  struct Slice {
    std::size_t offset;
    std::size_t bytes;
  };

  std::vector<std::byte> reference;
  std::vector<Slice> frames;

  /// Random frames: `count` of them, taking their sizes from `sizes` in turn. No two are alike.
  static Workload random(const std::vector<std::size_t>& sizes, std::size_t count);
  static Workload from_npy(const std::string& path);

  [[nodiscard]] std::size_t largest() const;
  [[nodiscard]] std::uint64_t total_bytes() const;
  /// A description that fits, with room for the control blocks that `publish` attaches.
  [[nodiscard]] PublisherOptions options(const std::string& memory, Transport transport) const;

  [[nodiscard]] FrameOptions frame_options(std::size_t number) const;
  /// Publishes one frame, with an index, a capture time and a control block that follow from its number.
  void publish(Publisher& publisher, Worker& worker, std::size_t number) const;
  void publish_all(Publisher& publisher, Worker& worker) const;

  /// Throws unless the frame's control is right, and queues a check of its payload.
  void check(const Frame& frame, Worker& worker, std::size_t number) const;
  /// Takes frames from `first` until the stream ends. Throws if one is missing or wrong.
  void receive_all(Subscriber& subscriber, Worker& worker, std::size_t first = 0) const;
};

}  // namespace framecast::test
