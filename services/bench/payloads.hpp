#pragma once

#include "bench/trial.hpp"
#include "engine/device.hpp"

namespace framecast::bench {

/// One frame, on its way out or in.
struct Parcel {
  static constexpr std::uint32_t kKeys = 4096;
  static constexpr std::uint32_t kUnwritten = kKeys;

  std::byte* data = nullptr;
  std::size_t bytes = 0;
  std::uint64_t number = 0;
  std::uint32_t key = kUnwritten;  ///< Says which random bytes it holds.
};

/// Random bytes that both ends can make, and the means to write and compare them in one kind of memory.
class Payloads : Immovable {
 public:
  Payloads(const Trial& trial, Memory memory);
  virtual ~Payloads() = default;

  [[nodiscard]] Memory memory() const { return memory_; }
  /// Orders the next two, which may be only queued.
  [[nodiscard]] virtual CudaStream stream() { return nullptr; }
  virtual void write(const Parcel& parcel);
  virtual void check(const Parcel& parcel);
  /// Waits for the stream. Returns how many checks have failed so far.
  virtual std::uint64_t failures() { return failures_; }

 protected:
  static constexpr std::size_t kKeyBytes = 16;

  [[nodiscard]] ConstBytes reference() const { return reference_; }

 private:
  Memory memory_;
  std::shared_ptr<engine::Device> device_;
  std::vector<std::byte> reference_;
  std::vector<std::byte> fetched_;
  std::uint64_t failures_ = 0;
};

/// Slots in a row, each filled once with bytes of its own. Frames take them in turn.
class Pool {
 public:
  /// `memory` has room for `bytes_for(trial)`.
  Pool(const Trial& trial, std::byte* memory)
      : trial_(trial), memory_(memory), stride_(stride_for(trial)), parcels_(trial.batch) {}
  /// Fills it too.
  Pool(const Trial& trial, Payloads& payloads, std::byte* memory);

  static std::size_t stride_for(const Trial& trial) { return round_up(trial.largest(), 64); }
  static std::size_t bytes_for(const Trial& trial) { return stride_for(trial) * trial.slots; }
  /// Which bytes that frame holds once it is ready.
  static std::uint32_t key_of(const Trial& trial, std::uint64_t number) {
    return static_cast<std::uint32_t>((trial.work == Work::rewrite ? number : number % trial.slots) %
                                      Parcel::kKeys);
  }

  /// The next frames' slots: up to `most`, side by side.
  std::span<Parcel> take(std::size_t most);
  [[nodiscard]] std::uint64_t taken() const { return taken_; }

 private:
  const Trial& trial_;
  std::byte* memory_;
  std::size_t stride_;
  std::vector<Parcel> parcels_;
  std::uint64_t taken_ = 0;
};

}  // namespace framecast::bench
