// Multicast sockets that put as many small frames in a datagram as fit, with offload, and with no header,
// checksum or repair. The source sees how far the sinks are through shared memory, and never overruns them.
#include "engine/host_device.hpp"
#include "raw.hpp"

namespace framecast::bench {
namespace {

constexpr std::uint32_t kInFlight = 1U << 19U;  // In bytes.

std::size_t datagram_bytes(const Trial& trial) {
  if (trial.sizes.size() != 1 || trial.largest() - 1 >= kDatagramBytes)
    engine::fail(ErrorCode::invalid_argument, "raw-packed needs frames of one size, which fit a datagram");
  return kDatagramBytes - kDatagramBytes % trial.largest();
}

class PackedSource final : public Source {
 public:
  explicit PackedSource(const Ends& ends)
      : ends_(ends),
        window_(engine::allocate_host(Pool::bytes_for(ends.trial))),
        pool_(ends.trial, ends.payloads, window_.data()),
        buffer_(kOffloadBytes / kDatagramBytes * datagram_bytes(ends.trial)) {
    new (&ends.commons) Commons();
  }

  std::span<Parcel> acquire(std::size_t /*most*/) override { return pool_.take(1); }

  void send(std::span<const Parcel> parcels) override {
    copy_bytes({parcels[0].data, parcels[0].bytes}, &buffer_[used_]);
    used_ += parcels[0].bytes;
    if (used_ == buffer_.size()) flush();
  }

  void flush() override {
    if (used_ == 0) return;
    spin_until([&] { return sent_ - Commons::least(ends_.commons.returned, ends_.trial) < kInFlight; });
    engine::check(static_cast<int>(::send(socket_.get(), buffer_.data(), used_, 0)), "send");
    sent_ += static_cast<std::uint32_t>(std::exchange(used_, 0));
  }

 private:
  Ends ends_;
  engine::Fd socket_ = open_raw_sender(0, datagram_bytes(ends_.trial));
  engine::Buffer window_;
  Pool pool_;
  std::vector<std::byte> buffer_;
  std::size_t used_ = 0;
  std::uint32_t sent_ = 0;
};

class PackedSink final : public Sink {
 public:
  explicit PackedSink(const Ends& ends) : ends_(ends), bytes_(ends.trial.largest()), buffer_(kOffloadBytes) {}

  std::span<const Parcel> receive(std::size_t /*most*/) override {
    if (rest_.empty()) {
      spin_until<16>([&] { return read(); });
      received_ += static_cast<std::uint32_t>(rest_.size());
      ends_.commons.returned.at(ends_.place).frames.store(received_, std::memory_order_release);
    }
    parcel_ = {rest_.data(), bytes_, count_, Pool::key_of(ends_.trial, count_)};
    rest_ = rest_.subspan(bytes_);
    ++count_;
    return {&parcel_, 1};
  }

 private:
  bool read() {
    const ssize_t size = recv(socket_.get(), buffer_.data(), buffer_.size(), 0);
    if (size > 0) rest_ = Bytes(buffer_).first(static_cast<std::size_t>(size));
    return size > 0;
  }

  Ends ends_;
  std::size_t bytes_;
  engine::Fd socket_ = engine::open_group_socket(raw_interface(), raw_group(0));
  std::vector<std::byte> buffer_;
  Bytes rest_;
  Parcel parcel_;
  std::uint64_t count_ = 0;
  std::uint32_t received_ = 0;
};

}  // namespace

Way raw_packed_way() {
  return way_of<PackedSource, PackedSink>();
}

}  // namespace framecast::bench
