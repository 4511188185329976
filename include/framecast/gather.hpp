#pragma once

#include "framecast/client.hpp"

namespace framecast {

namespace pipeline {
class BlockStock;
class GatherCore;
}  // namespace pipeline

/// Options for a `Gather`.
struct GatherOptions {
  std::vector<std::uint64_t> sources{};  ///< In the order that a block has them. Others are passed over.
  std::size_t depth = 1;                 ///< Indices in a block.
  std::uint64_t step = 0;  ///< From one index to the next. Zero means as the sources' first frames show.
  /// How long a block waits for the other sources once one is past it. A live source cuts that short, rather
  /// than lose frames.
  Timeout deadline = std::chrono::seconds(1);
  /// Blocks that can be filling or held at once. Zero means about 64 MiB of them and two more.
  std::size_t blocks = 0;
  /// Blocks lie in its memory. Its `rows` or `bytes` say what they keep of each frame. It cannot be a worker,
  /// early, ordered, persistent or required, and has no `sources` of its own.
  SubscriberOptions subscriber{};
};

/// A gather's counters.
struct GatherStats {
  std::uint64_t blocks = 0;   ///< Given to the program. The rest count frames.
  std::uint64_t present = 0;  ///< In those blocks.
  std::uint64_t absent = 0;   ///< Missing from them.
  std::uint64_t late = 0;     ///< They came after their block had gone, came twice, or were far out of step.
  std::uint64_t others = 0;   ///< Of sources that it does not gather.
  std::uint64_t copied = 0;   ///< Of those present: they had landed outside their blocks.
};

/// Puts the frames of many sources side by side, aligned by index. Frames move only during `next`, which is
/// for one thread at a time. The other members are thread-safe.
class Gather {
 public:
  /// The loan of `depth` indices of every source, packed as (depth, sources, a frame's shape). Absent frames
  /// are zeros. It may outlive its gather. After a release or a move, its members throw.
  class Block {
   public:
    Block(Block&& other) noexcept = default;
    Block& operator=(Block&& other) noexcept;
    /// Releases it on the stream that it was received for.
    ~Block();

    /// In the subscriber's kind of memory. Any CUDA stream may read it at once, and it is yours to change.
    [[nodiscard]] void* data() const;
    /// `data`, as elements of type `T`.
    template <class T>
    [[nodiscard]] T* as() const {
      return static_cast<T*>(data());
    }
    /// In bytes.
    [[nodiscard]] std::size_t size() const;
    /// Of the whole block, with the attributes of the first publisher that was gathered.
    [[nodiscard]] const Description& description() const;

    /// Row `r` has the index `index() + r * step()`.
    [[nodiscard]] std::uint64_t index() const;
    /// From one row's index to the next.
    [[nodiscard]] std::uint64_t step() const;
    /// The depth, unless a run ended within the block. Further rows are absent, and in no count.
    [[nodiscard]] std::size_t rows() const;
    /// 1 or 0 for each frame, as (depth, sources), in host memory.
    [[nodiscard]] std::span<const std::uint8_t> present() const;
    /// `present`, in the block's own kind of memory.
    [[nodiscard]] const std::uint8_t* present_data() const;

    /// Copies it to the start of host memory that can hold it, whatever its kind. Blocks until done.
    void read(std::span<std::byte> bytes) const;
    /// Gives it back once the work now on `stream` has finished. Never blocks.
    void release(CudaStream stream);
    /// Gives it back on the stream that it was received for.
    void release() { release(stream_); }

   private:
    friend class Gather;
    Block(std::shared_ptr<pipeline::BlockStock> stock, std::size_t id, CudaStream stream);

    std::shared_ptr<pipeline::BlockStock> stock_;
    std::size_t id_;
    CudaStream stream_;
  };

  /// Joins the stream as `Client::subscriber` does. Throws for a range that its frames lack.
  Gather(const Client& client, const std::string& stream, const GatherOptions& options);
  Gather(Gather&& other) noexcept;
  Gather& operator=(Gather&& other) noexcept;
  ~Gather();

  /// Waits for the next block. After the last, the outcome is that of `Subscriber::next`. It is also `failed`
  /// if a frame has another size than the first, or an index between two rows; and for a lossless gather, if
  /// any frame was `late`.
  Result<Block> next(Timeout timeout, CudaStream stream = nullptr);

  /// Its counters.
  [[nodiscard]] GatherStats stats() const;
  /// For its accounts, path and losses. It lasts as long as the gather.
  [[nodiscard]] const Subscriber& subscriber() const;
  /// Leaves the stream, and ends another thread's wait. Held blocks stay valid.
  void close();

 private:
  std::unique_ptr<pipeline::GatherCore> core_;
};

}  // namespace framecast
