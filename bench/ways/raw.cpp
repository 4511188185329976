// Multicast sockets with segmentation and receive offload, and nothing else: no header, no repair, and no
// duty to deliver. The way "raw" sends one hot buffer into one hot buffer. "raw-window" sends from a window
// of frames, as the others must, and still receives into one buffer.
#include <poll.h>

#include "engine/host_device.hpp"
#include "raw.hpp"

namespace framecast::bench {
namespace {

constexpr int kQuietMs = 50;

/// One frame's worth, all in one buffer.
struct HotMessages : Immovable {
  explicit HotMessages(std::size_t bytes) : parts(divide_up(bytes, kOffloadBytes)), messages(parts.size()) {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      parts[i] = {buffer.data(), std::min(kOffloadBytes, bytes - i * kOffloadBytes)};
      messages[i].msg_hdr.msg_iov = &parts[i];
      messages[i].msg_hdr.msg_iovlen = 1;
    }
  }

  std::vector<std::byte> buffer = test::random_bytes(kOffloadBytes);
  std::vector<iovec> parts;
  std::vector<mmsghdr> messages;
};

class RawSource final : public Source {
 public:
  explicit RawSource(const Ends& ends)
      : hot_(ends.trial.largest()),
        from_window_(ends.trial.way == "raw-window"),
        window_(engine::allocate_host(Pool::bytes_for(ends.trial))),
        pool_(ends.trial, ends.payloads, window_.data()) {}

  std::span<Parcel> acquire(std::size_t /*most*/) override { return pool_.take(1); }

  void send(std::span<const Parcel> parcels) override {
    for (std::size_t i = 0; from_window_ && i < hot_.parts.size(); ++i)
      hot_.parts[i].iov_base = parcels[0].data + i * kOffloadBytes;
    engine::check(
        sendmmsg(socket_.get(), hot_.messages.data(), static_cast<unsigned>(hot_.messages.size()), 0),
        "send");
  }

 private:
  engine::Fd socket_ = open_raw_sender(0);
  HotMessages hot_;
  bool from_window_;
  engine::Buffer window_;
  Pool pool_;
};

/// Each frame's worth of bytes counts as a frame.
class RawSink final : public Sink {
 public:
  explicit RawSink(const Ends& ends)
      : trial_(ends.trial),
        hot_(round_up(trial_.largest(), kOffloadBytes)),
        parcel_{.bytes = trial_.largest()} {}

  [[nodiscard]] bool loses() const override { return trial_.test != Test::latency; }

  std::span<const Parcel> receive(std::size_t /*most*/) override {
    if (trial_.busy_poll) spin_until<16>([&] { return read(); });
    for (pollfd readable{socket_.get(), POLLIN, 0}; bytes_ < parcel_.bytes && !read();) {
      if (poll(&readable, 1, loses() ? kQuietMs : 1000 * kQuietMs) == 0) return {};
    }
    bytes_ -= parcel_.bytes;
    parcel_.number = count_++;
    return {&parcel_, 1};
  }

 private:
  bool read() {
    const int count = recvmmsg(socket_.get(), hot_.messages.data(),
                               static_cast<unsigned>(hot_.messages.size()), 0, nullptr);
    for (int i = 0; i < count; ++i) bytes_ += hot_.messages[static_cast<std::size_t>(i)].msg_len;
    return bytes_ >= parcel_.bytes;
  }

  const Trial& trial_;
  engine::Fd socket_ = engine::open_group_socket(raw_interface(), raw_group(0));
  HotMessages hot_;
  Parcel parcel_;
  std::size_t bytes_ = 0;
  std::uint64_t count_ = 0;
};

}  // namespace

Way raw_socket_way() {
  return way_of<RawSource, RawSink>();
}

}  // namespace framecast::bench
