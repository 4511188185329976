// A subscriber's side of the protocol: no payload lands outside a slot, or in a frame that has been handed
// over. It is a plain lane, a lead or a stripe.
#include "mcast/protocol/receiver.hpp"

#include <deque>
#include <map>
#include <set>

#include "fuzz/peer.hpp"
#include "mcast/protocol/packet_batch.hpp"

namespace framecast::test {
namespace {

using namespace mcast;

constexpr std::uint32_t kSlots = 3;

enum class Kind : std::uint8_t { plain, lead, stripe };

Layout layout_of(Kind kind) {
  Layout layout = kLayout;
  layout.stripes = kind == Kind::lead ? 2 : 0;
  return layout;
}

class Subject final : ReceiverPort {
 public:
  explicit Subject(Input& input)
      : input_(input),
        receiver_({.identity = kIdentity,
                   .layout = layout_of(kind_),
                   .interest = {1, static_cast<Delivery>(input.below(4)), kSlots, 1'000'000},
                   .silence_limit = std::chrono::minutes(1),
                   .ring_entries = 128,
                   .can_read = input.below(2) == 0 && kind_ == Kind::plain,
                   .attaches = input.below(2) == 0,
                   .can_move = true,
                   .stripe = kind_ == Kind::stripe},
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
    switch (input_.below(9)) {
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
      case 6: follow_the_other_lanes(); break;
      default:
        offer({{kWireVersion, static_cast<Type>(input_.below(6)), gap.end, kIdentity},
               {gap.lane_sequence, gap.begin},
               frame},
              input_.below(18));
    }
    while (const std::optional<Reassembly::Settled> settled = receiver_.pop()) {
      promise(settled->slot < kSlots && held_.insert(settled->slot).second);
      promise(std::ranges::count(with_stripes_, settled->slot) == 0);
      expected_.erase(settled->slot);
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
    if (kind_ == Kind::lead) promise(bytes == 0);
    if (kind_ == Kind::stripe) promise(expected_.contains(slot) && offset + bytes <= expected_.at(slot));
  }

  // As `StripeReceivers` does, for whichever of the two this is.
  void follow_the_other_lanes() {
    if (receiver_.session().state() != Session::State::running) return;
    if (kind_ == Kind::stripe) {
      if (input_.below(4) == 0) receiver_.pass_over(receiver_.next_lane_sequence() + input_.below(8));
      const std::uint32_t bytes = input_.below(kLayout.frame_bytes + 1);
      if (const std::optional<SlotId> slot = receiver_.expect(bytes, now_)) expected_[*slot] = bytes;
    } else if (kind_ == Kind::lead) {
      if (!with_stripes_.empty() && input_.below(2) == 0) {
        receiver_.on_parts(given_below_ - with_stripes_.size(), input_.below(4) != 0, now_);
        with_stripes_.pop_front();
      }
      if (with_stripes_.empty()) given_below_ = std::max(given_below_, receiver_.next_lane_sequence());
      for (; const std::optional<SlotId> slot = receiver_.await_parts(given_below_); ++given_below_)
        with_stripes_.push_back(*slot);
    }
  }

  void offer(const Header& header, std::size_t payload_bytes) {
    std::vector<std::byte> bytes(kLayout.header_bytes());
    encode(header.prefix, header.position, header.frame, bytes);
    if (by_reference_) {
      if (const auto slot = receiver_.on_reference(bytes, payload_bytes, now_))
        read({receiver_.record(*slot).lane_sequence, *slot, header.position.offset,
              static_cast<std::uint32_t>(payload_bytes), 0, 0, nullptr});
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
  Kind kind_ = static_cast<Kind>(input_.below(3));
  bool by_reference_ = input_.below(3) == 0 && kind_ == Kind::plain;
  Time now_{std::chrono::seconds(1)};
  std::set<SlotId> held_;
  std::vector<Fetch> reads_;
  std::map<SlotId, std::uint32_t> expected_;  // A stripe's: the size of the part for each slot.
  std::deque<SlotId> with_stripes_;           // A lead's.
  std::uint64_t given_below_ = 0;
  Receiver receiver_;
};

}  // namespace

void fuzz(Input& input) {
  Subject subject(input);
  while (!input.empty()) subject.step();
}

}  // namespace framecast::test
