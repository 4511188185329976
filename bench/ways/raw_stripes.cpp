// As "raw-window", with a socket and a thread at each end of each stripe. The way "raw-stripes" has no
// checksum. With "raw-checked", both ends compute that of every datagram, as Framecast does.
#include <poll.h>

#include <deque>
#include <semaphore>

#include "engine/checksum.hpp"
#include "engine/host_device.hpp"
#include "raw.hpp"

namespace framecast::bench {
namespace {

constexpr std::size_t kSendsPerCall = 4;  // So that the kernel's copy finds them in the cache.
constexpr auto kQuiet = std::chrono::milliseconds(50);

/// One call's worth of messages.
struct Messages : Immovable {
  Messages() {
    for (std::size_t i = 0; i < kSendsPerCall; ++i) {
      headers.at(i).msg_hdr.msg_iov = &parts.at(i);
      headers.at(i).msg_hdr.msg_iovlen = 1;
    }
  }

  std::array<iovec, kSendsPerCall> parts{};
  std::array<mmsghdr, kSendsPerCall> headers{};
};

void checksum_each(ConstBytes datagrams) {
  for (std::size_t at = 0; at < datagrams.size(); at += kDatagramBytes)
    engine::crc32c(datagrams.subspan(at, std::min(kDatagramBytes, datagrams.size() - at)));
}

/// Each stripe goes through the window at its own pace, up to a window ahead of the slowest.
class StripedSource final : public Source {
 public:
  explicit StripedSource(const Ends& ends)
      : trial_(ends.trial),
        window_(engine::allocate_host(Pool::bytes_for(trial_))),
        pool_(trial_, ends.payloads, window_.data()) {
    for (std::size_t number = 0; number < std::max<std::size_t>(trial_.threads, 1); ++number) {
      Lane& lane = lanes_.emplace_back();
      lane.socket = open_raw_sender(number);
      lane.room.release(static_cast<std::ptrdiff_t>(trial_.slots));
      lane.thread =
          std::jthread([this, &lane, number](const std::stop_token& stop) { carry(lane, number, stop); });
    }
  }

  std::span<Parcel> acquire(std::size_t /*most*/) override {
    for (Lane& lane : lanes_) lane.room.acquire();
    return pool_.take(1);
  }
  void send(std::span<const Parcel> /*parcels*/) override {
    for (Lane& lane : lanes_) lane.work.release();
  }

 private:
  struct Lane {
    engine::Fd socket;
    std::counting_semaphore<> room{0};
    std::counting_semaphore<> work{0};
    std::jthread thread;
  };

  void carry(Lane& lane, std::size_t number, const std::stop_token& stop) const {
    const std::size_t bytes = trial_.largest() / std::max<std::size_t>(trial_.threads, 1);
    Messages messages;
    for (std::size_t frame = 0; !stop.stop_requested();) {
      if (!lane.work.try_acquire_for(kQuiet)) continue;
      Bytes rest(window_.data() + frame++ % trial_.slots * Pool::stride_for(trial_) + number * bytes, bytes);
      while (!rest.empty()) {
        unsigned count = 0;
        for (; count < kSendsPerCall && !rest.empty(); ++count) {
          const Bytes one = rest.first(std::min(kOffloadBytes, rest.size()));
          if (trial_.way == "raw-checked") checksum_each(one);
          messages.parts.at(count) = {one.data(), one.size()};
          rest = rest.subspan(one.size());
        }
        sendmmsg(lane.socket.get(), messages.headers.data(), count, 0);
      }
      lane.room.release();
    }
  }

  const Trial& trial_;
  engine::Buffer window_;
  Pool pool_;
  std::deque<Lane> lanes_;
};

/// Each frame's worth of bytes counts as a frame, whichever stripes bring them.
class StripedSink final : public Sink {
 public:
  explicit StripedSink(const Ends& ends) : trial_(ends.trial), parcel_{.bytes = trial_.largest()} {
    for (std::size_t number = 0; number < std::max<std::size_t>(trial_.threads, 1); ++number) {
      threads_.emplace_back([this, socket = engine::open_group_socket(raw_interface(), raw_group(number))](
                                const std::stop_token& stop) { take(socket, stop); });
    }
  }

  [[nodiscard]] bool loses() const override { return true; }

  std::span<const Parcel> receive(std::size_t /*most*/) override {
    if (!frames_.try_acquire_for(kQuiet)) return {};
    parcel_.number = count_++;
    return {&parcel_, 1};
  }

 private:
  void take(const engine::Fd& socket, const std::stop_token& stop) {
    constexpr std::size_t kRoom = 65536;
    std::vector<std::byte> buffer(kSendsPerCall * kRoom);
    Messages messages;
    for (std::size_t i = 0; i < kSendsPerCall; ++i) messages.parts.at(i) = {&buffer[i * kRoom], kRoom};
    for (pollfd readable{socket.get(), POLLIN, 0}; !stop.stop_requested();) {
      const int count = recvmmsg(socket.get(), messages.headers.data(), kSendsPerCall, 0, nullptr);
      if (count <= 0) poll(&readable, 1, kQuiet.count());
      std::size_t bytes = 0;
      for (std::size_t i = 0; std::cmp_less(i, count); ++i) {
        const ConstBytes one(&buffer[i * kRoom], messages.headers.at(i).msg_len);
        if (trial_.way == "raw-checked") checksum_each(one);
        bytes += one.size();
      }
      const std::size_t before = bytes_.fetch_add(bytes);
      if ((before + bytes) / trial_.largest() > before / trial_.largest()) frames_.release();
    }
  }

  const Trial& trial_;
  Parcel parcel_;
  std::uint64_t count_ = 0;
  std::atomic<std::size_t> bytes_ = 0;
  std::counting_semaphore<> frames_{0};
  std::vector<std::jthread> threads_;
};

}  // namespace

Way raw_stripes_way() {
  return way_of<StripedSource, StripedSink>();
}

}  // namespace framecast::bench
