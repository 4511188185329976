#include "engine/verbs/reach.hpp"

#include <thread>

#include "engine/host.hpp"
#include "engine/log.hpp"
#include "engine/verbs/connection.hpp"

namespace framecast::engine::verbs {
namespace {

constexpr std::size_t kTrialBytes = kLargestMtu;
constexpr Duration kStepLimit = std::chrono::seconds(2);

bool await(const std::function<bool()>& done) {
  for (const Time limit = Clock::now() + kStepLimit; !done();
       std::this_thread::sleep_for(std::chrono::microseconds(100))) {
    if (Clock::now() > limit) return false;
  }
  return true;
}

/// A port's connection to itself.
class Loopback {
 public:
  explicit Loopback(Port& port) : listener_(listen(port, channel_)) {
    reader_ = Connection::connect(port, channel_, listening_address(port, *listener_), {});
    await([&] {
      while (const std::optional<CmEvent> event = channel_.next()) {
        if (event->id == reader_->id()) reader_->on_event(*event);
        if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) source_ = Connection::accept(port, *event, {});
      }
      return reader_->established() || !reader_->fault().empty();
    });
  }

  /// Returns false if there is no connection to READ through.
  bool read(std::byte* to, const std::byte* from, const ibv_mr& region) {
    if (!reader_->established()) return false;
    reader_->read(gather(to, kTrialBytes, region.lkey), reinterpret_cast<std::uintptr_t>(from), region.rkey,
                  0);
    await([&] { return reader_->next() || !reader_->fault().empty(); });
    return true;
  }

 private:
  CmChannel channel_;
  CmId listener_;
  std::unique_ptr<Connection> source_;
  std::unique_ptr<Connection> reader_;
};

// Has the card READ random bytes from the GPU into the GPU, which tries both directions at once.
bool garbles(Port& port, Device& device) {
  const Buffer host = device.allocate_staging(2 * kTrialBytes);
  const Buffer gpu = device.allocate(2 * kTrialBytes);
  const std::unique_ptr<CopyQueue> copies = device.copy_queue(Device::Route::across_bus);
  const auto copy = [&](const Move& move) {
    const std::uint64_t before = copies->finished();
    copies->submit({&move, 1});
    while (copies->finished() == before) std::this_thread::yield();
  };
  const auto trial =
      port.register_payload(device, gpu.bytes(), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
  if (!trial) return true;
  fill_randomly({host.data(), 2 * kTrialBytes});
  copy({gpu.data(), host.data(), 2 * kTrialBytes});
  // The connection is gone before the bytes are compared, so a READ that is late cannot change them.
  const bool tried = Loopback(port).read(gpu.data() + kTrialBytes, gpu.data(), *trial->region);
  if (port.gone()) fail(ErrorCode::unavailable, "{} has failed or been removed", port.name());
  if (!tried) {
    log_warning(fmt::format("GPUDirect on {} is untested: the port cannot connect to itself", port.name()));
    return false;
  }
  device.order_peer_writes();
  copy({host.data() + kTrialBytes, gpu.data() + kTrialBytes, kTrialBytes});
  return !std::ranges::equal(host.bytes().first(kTrialBytes), host.bytes().last(kTrialBytes));
}

}  // namespace

std::optional<Registration> reach(Port& port, Device& device, Bytes range, unsigned access) {
  std::optional<Registration> registration = port.register_payload(device, range, access);
  if (!registration || device.cpu_accessible() || !garbles(port, device)) return registration;
  log_warning(
      fmt::format("{} accepts GPU memory, but test bytes did not arrive in it; check PCIe ACS and the IOMMU",
                  port.name()));
  return std::nullopt;
}

}  // namespace framecast::engine::verbs
