// A subscriber's side of the protocol: no payload lands outside a slot, or in a frame that has been handed
// over.
#include "mcast/protocol/receiver.hpp"

#include <set>

#include "fuzz/peer.hpp"
#include "mcast/protocol/packet_batch.hpp"

namespace framecast::test {
namespace {

using namespace mcast;

constexpr std::uint32_t kSlots = 3;

class Subject final : ReceiverPort {
 public:
  explicit Subject(Input& input)
      : input_(input),
        receiver_({.identity = kIdentity,
                   .layout = kLayout,
                   .interest = {1, static_cast<Delivery>(input.below(4)), kSlots, 1'000'000},
                   .silence_limit = std::chrono::minutes(1),
                   .ring_entries = 128,
                   .can_read = input.below(2) == 0,
                   .can_move = true},
                  *this, now_) {
    receiver_.session().on_connect();
    receiver_.on_message(
        message(Welcome{.slots = input.number<std::uint32_t>(), .role = static_cast<Role>(input.below(4))}),
        now_);
    offer({{kWireVersion, Type::heartbeat, 0, kIdentity}}, kLayout.fragment_bytes);
    receiver_.advance(now_, 8);
    receiver_.on_message(message(Start{input.number<std::uint64_t>(), input.number<std::uint32_t>(), 0, 0,
                                       input.number<std::uint64_t>()}),
                         now_);
  }

  void step() {
    const Gap gap = any_gap(input_);
    const FrameInfo frame{.bytes = input_.number<std::uint32_t>(), .sequence = gap.lane_sequence};
    switch (input_.below(8)) {
      case 0: receiver_.on_message(any_message(input_), now_); break;
      case 1: receiver_.on_message(message(Grant{0, gap, 0, 0, frame}), now_); break;
      case 2: now_ += any_wait(input_); break;
      case 3:
        for (const Fetch& fetch : std::exchange(reads_, {})) {
          const bool torn = is_lossy(receiver_.session().interest().delivery) && input_.below(2) == 0;
          torn ? receiver_.on_torn_read(fetch.lane_sequence) : receiver_.on_read(fetch.lane_sequence);
        }
        break;
      case 4:
        for (const SlotId slot : std::exchange(held_, {})) receiver_.release(slot);
        break;
      case 5:
        offer_packed({{kWireVersion, Type::data, gap.end, kIdentity}, {gap.lane_sequence, 0}, frame});
        break;
      default:
        offer({{kWireVersion, static_cast<Type>(input_.below(6)), gap.end, kIdentity},
               {gap.lane_sequence, gap.begin},
               frame},
              input_.below(18));
    }
    while (const std::optional<Reassembly::Settled> settled = receiver_.pop()) {
      promise(settled->slot < kSlots && held_.insert(settled->slot).second);
      promise(std::ranges::count(reads_, settled->slot, &Fetch::slot) == 0);
      promise(receiver_.record(settled->slot).info.bytes <= kLayout.frame_bytes);
    }
    receiver_.advance(now_, 8);
    receiver_.session().take_whole_events();
  }

 private:
  bool tell(ConstBytes /*message*/) override { return true; }
  bool feed_back(std::uint32_t /*port*/, ConstBytes /*message*/) override { return true; }
  bool read(const Fetch& fetch) override {
    check_write(fetch.slot, fetch.offset, fetch.bytes);
    reads_.push_back(fetch);
    return true;
  }

  void check_write(SlotId slot, std::uint64_t offset, std::uint64_t bytes) const {
    promise(slot < kSlots && !held_.contains(slot) && offset + bytes <= kLayout.frame_bytes);
  }

  void offer(const Header& header, std::size_t payload_bytes) {
    std::vector<std::byte> bytes(kLayout.header_bytes());
    encode(header.prefix, header.position, header.frame, bytes);
    if (by_reference_) {
      if (const auto slot = receiver_.on_reference(bytes, payload_bytes, now_))
        read({receiver_.record(*slot).lane_sequence, *slot, header.position.offset,
              static_cast<std::uint32_t>(payload_bytes), 0, 0});
    } else if (const auto landing = receiver_.on_packet(bytes, payload_bytes, now_)) {
      check_write(landing->slot, landing->offset, payload_bytes);
    }
  }

  // Random bytes would seldom add up, so they replace a few of a sound packet's.
  void offer_packed(const Header& first) {
    std::array<std::byte, 1024> bytes{};
    const std::size_t header_bytes = kLayout.header_bytes();
    PacketBatch batch(Bytes(bytes).first(header_bytes), header_bytes,
                      {Bytes(bytes).subspan(header_bytes), 512});
    batch.add(first.prefix, first.position, first.frame, {kEveryone, first.frame.bytes % 32, bytes.data()});
    for (std::uint32_t further = input_.below(5); further > 0; --further)
      batch.pack({input_.below(32)}, bytes.data());
    const std::size_t size = header_bytes + batch.packets()[0].bytes;
    std::vector packet(bytes.begin(), bytes.begin() + size);
    for (std::uint32_t changes = input_.below(3); changes > 0; --changes)
      packet[input_.number<std::uint16_t>() % size] = std::byte{input_.number<std::uint8_t>()};
    receiver_.on_whole_packet(packet, now_, [&](const Landing& landing, ConstBytes payload) {
      promise(payload.data() + payload.size() <= packet.data() + size);
      check_write(landing.slot, landing.offset, payload.size());
    });
  }

  Input& input_;
  bool by_reference_ = input_.below(3) == 0;
  Time now_{std::chrono::seconds(1)};
  std::set<SlotId> held_;
  std::vector<Fetch> reads_;
  Receiver receiver_;
};

}  // namespace

void fuzz(Input& input) {
  Subject subject(input);
  while (!input.empty()) subject.step();
}

}  // namespace framecast::test
