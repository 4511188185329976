// Shared memory that the other side scribbles on: a subscriber's frames stay inside the window, and a
// publisher gets each slot back exactly once.
#include <future>

#include "engine/host_device.hpp"
#include "engine/net/acceptor.hpp"
#include "engine/net/unix.hpp"
#include "fuzz/peer.hpp"
#include "mcast/local/loans.hpp"
#include "mcast/local/receiver.hpp"

namespace framecast::test {
namespace {

using namespace mcast;
using namespace mcast::local;
using engine::Access;

constexpr std::uint32_t kSlots = 3;
constexpr std::size_t kStride = 256;

void scribble(Input& input, Bytes memory) {
  const std::size_t at = std::size_t{4} * input.below(static_cast<std::uint32_t>(memory.size() / 4));
  const auto value = input.number<std::uint32_t>();
  std::memcpy(&memory[at], &value, sizeof value);
}

void fuzz_publisher(Input& input) {
  Dispatcher dispatcher({.slots = kSlots});
  SlotTable& slot_table = dispatcher.slot_table();
  const Interest interest{1, input.below(2) == 0 ? Delivery::lossless : Delivery::worker, kSlots, 0, 0, 2};
  Reader* reader = &dispatcher.admit("", interest, "", true);
  Loans loans(kSlots, engine::Notifier(), 0);
  const engine::Buffer mailbox =
      engine::map_shared_host(loans.take_file(), Mailbox(kSlots).bytes(), Access::write);
  while (!input.empty()) {
    scribble(input, mailbox.bytes());
    loans.reap(slot_table, reader);
    if (const std::optional<SlotId> slot = slot_table.acquire([](SlotId) { return true; })) {
      dispatcher.dispatch({{.sequence = dispatcher.next_sequence()}, nullptr, *slot}, {});
    }
    loans.offer(slot_table, *reader, {});
  }
  loans.withdraw(slot_table);
  dispatcher.remove(*reader, Dispatcher::Parting::left, {});
  loans.end_all(slot_table);
  promise(slot_table.free() == kSlots);
}

/// A stand-in for a publisher, which has only its memory and its half of the handshake.
struct Scribbler {
  Scribbler() {
    directory.place(directory_memory.buffer.data());
    directory.head().version = kSharedVersion;
    directory.head().stride = kStride;
  }

  engine::UnixConnection welcome() {
    pollfd caller{listener.fd(), POLLIN, 0};
    engine::poll_until({&caller, 1}, Clock::now() + std::chrono::seconds(10));
    engine::UnixConnection connection(listener.accept(), kMaxMessageBytes);
    connection.send(message(Welcome{.slots = kSlots}),
                    std::array{window.file.get(), directory_memory.file.get(), mailbox.file.get(),
                               pins.file.get(), notifier.fd()});
    return connection;
  }

  const std::uint64_t epoch = static_cast<std::uint64_t>(getpid());
  engine::Acceptor listener{engine::listen_unix(socket_name(epoch), SOCK_SEQPACKET)};
  SlotDirectory directory{kSlots, kLayout.control_bytes};
  engine::SharedBuffer window = engine::allocate_shared_host(kSlots * kStride, Access::read);
  engine::SharedBuffer directory_memory = engine::allocate_shared_host(directory.bytes(), Access::read);
  engine::SharedBuffer mailbox = engine::allocate_shared_host(Mailbox(kSlots).bytes(), Access::write);
  engine::SharedBuffer pins = engine::allocate_shared_host(Pins::kBytes, Access::write);
  engine::Notifier notifier;
};

void fuzz_subscriber(Input& input) try {
  engine::HostDevice device;
  Scribbler publisher;
  if (input.below(4) == 0) scribble(input, publisher.directory_memory.buffer.bytes());
  auto welcomed = std::async(std::launch::async, [&] { return publisher.welcome(); });
  const ReceiverSetup setup{&device,
                            [](Memory) -> engine::Device& { throw Error(ErrorCode::unavailable, "no GPU"); },
                            publisher.notifier.fd(),
                            kLayout.frame_bytes,
                            kLayout.control_bytes,
                            {nullptr, 0, kSlots}};
  const std::unique_ptr<TransportReceiver> receiver =
      open_receiver(setup, {.identity = {1, publisher.epoch},
                            .interest = {1, static_cast<Delivery>(input.below(4)), kSlots, 1},
                            .silence_limit = std::chrono::minutes(1)})
          .receiver;
  if (!receiver) return;
  engine::UnixConnection connection = welcomed.get();
  receiver->run(Clock::now());
  connection.send(message(Start{}));
  receiver->run(Clock::now());
  receiver->exchange(Clock::now());

  std::vector<SlotId> held;
  std::array<std::byte, kLayout.frame_bytes> frame{};
  while (!input.empty()) {
    const std::array parts{&publisher.directory_memory, &publisher.mailbox, &publisher.pins};
    scribble(input, parts.at(input.below(3))->buffer.bytes());
    if (const std::optional<TransportReceiver::Arrival> arrival = receiver->take()) {
      promise(arrival->info->bytes <= frame.size() && arrival->info->control.size() <= kLayout.control_bytes);
      copy_bytes({arrival->payload, arrival->info->bytes}, frame.data());
      promise(frame == decltype(frame){});  // As the whole window is.
      held.push_back(arrival->id);
    }
    if (input.below(2) == 0) continue;
    for (const SlotId id : std::exchange(held, {})) receiver->give_back({id, true});
  }
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the subscriber fails, which is right.
}

}  // namespace

void fuzz(Input& input) {
  (input.below(2) == 0 ? fuzz_publisher : fuzz_subscriber)(input);
}

}  // namespace framecast::test
