// A publisher's side of the protocol: it sends and grants nothing but its frames, and gets every slot back.
#include "mcast/protocol/sender.hpp"

#include "fuzz/peer.hpp"

namespace framecast::test {
namespace {

using namespace mcast;

constexpr std::uint32_t kSlots = 4;
constexpr PeerId kPeers = 4;

SenderConfig any_config(Input& input) {
  SenderConfig config{{kIdentity, 0, kLayout, {.slots = kSlots}}};
  config.reliable = input.below(2) == 0;
  config.has_tree = config.reliable && input.below(2) == 0;
  config.readable = !config.has_tree;
  return config;
}

class Subject final : SenderPort {
 public:
  explicit Subject(Input& input)
      : input_(input),
        dispatcher_({kSlots, input.below(2), std::chrono::seconds(1),
                     input.below(2) == 0 ? std::set<std::string>() : std::set<std::string>{"r"},
                     input.below(2) == 0}),
        sender_(any_config(input), dispatcher_, *this) {}

  void step() {
    const PeerId peer = last_peer_ - std::min(last_peer_, input_.below(kPeers));
    switch (input_.below(10)) {
      case 0: join(); break;
      case 1: sender_.on_message(peer, any_message(input_, peer), now_); break;
      case 2: sender_.on_close(peer, "", static_cast<Hangup>(input_.below(2))); break;
      case 3: now_ += any_wait(input_); break;
      case 4: publish(); break;
      case 5: sender_.on_message(peer, message(Verdict{input_.number<std::uint64_t>(), 1}), now_); break;
      case 8:
        sender_.on_message(peer, message(TreeReport{number<std::uint16_t>(), 0, input_.below(4)}), now_);
        break;
      case 7:
        sender_.on_datagram(message(Progress{number<std::uint64_t>(), number<std::uint64_t>()}, peer), now_);
        break;
      case 6:
        sender_.on_datagram(
            message(Status{number<std::uint64_t>(), number<std::uint64_t>(), number(), number(), number()},
                    peer),
            now_);
        break;
      default:
        sender_.on_datagram(
            message(Nak{0, 2, {any_gap(input_), any_gap(input_)}, number(), number(), number()}, peer), now_);
    }
    poll();
  }

  void finish() {
    for (PeerId peer = 1; peer <= last_peer_; ++peer) sender_.on_close(peer, "");
    dispatcher_.finish({});
    for (int round = 0; round < 6; ++round, now_ += std::chrono::seconds(1)) poll();
    promise(sender_.idle() && dispatcher_.slot_table().free() + dispatcher_.slot_table().history() >= kSlots);
  }

 private:
  template <class T = std::uint32_t>
  T number() {
    return input_.number<T>();
  }

  bool tell(PeerId /*peer*/, ConstBytes bytes) override {
    const std::optional<Message> told = decode_message(bytes);
    promise(told.has_value());
    if (const auto* grant = told ? std::get_if<Grant>(&told->body) : nullptr) {
      check_inside(grant->address + grant->range.begin, grant->range.end - grant->range.begin);
    }
    return true;
  }
  void route(PeerId /*peer*/, std::uint32_t /*repair_port*/, std::size_t /*bytes_in_flight*/) override {}
  void close(PeerId /*peer*/) override {}

  void check_inside(std::uint64_t address, std::uint64_t bytes) const {
    const std::uint64_t offset = address - reinterpret_cast<std::uintptr_t>(window_.data());
    promise(offset < window_.size() && offset % kLayout.frame_bytes + bytes <= kLayout.frame_bytes);
  }

  void join() {
    const Interest interest{input_.below(3),
                            static_cast<Delivery>(input_.below(4)),
                            number(),
                            number<std::int64_t>(),
                            number(),
                            number<std::uint16_t>(),
                            number<std::uint64_t>(),
                            number()};
    sender_.on_connect(++last_peer_, now_);
    sender_.on_message(last_peer_,
                       message(Hello{0, input_.below(4), kLayout, number(), 0, number<std::uint8_t>(),
                                     input_.below(2) == 0 ? "" : "r", interest}),
                       now_);
    sender_.on_message(last_peer_, message(Ready{}), now_);
  }

  void publish() {
    const std::optional<SlotId> slot = dispatcher_.acquire([](SlotId) { return true; });
    if (!slot) return;
    if (!dispatcher_.absent().empty()) return dispatcher_.slot_table().release(*slot);
    const FrameInfo info{.bytes = input_.below(kLayout.frame_bytes + 1),
                         .sequence = dispatcher_.next_sequence()};
    dispatcher_.dispatch({info, &window_[std::size_t{*slot} * kLayout.frame_bytes], *slot}, now_);
  }

  void poll() {
    sender_.exchange(0, now_);
    dispatcher_.advance(now_);
    PacketBatch batch(headers_, kLayout.header_bytes());
    sender_.fill(batch, now_);
    for (const PacketBatch::Packet& packet : batch.packets()) {
      if (packet.payload != nullptr)
        check_inside(reinterpret_cast<std::uintptr_t>(packet.payload), packet.bytes);
    }
  }

  Input& input_;
  Time now_{std::chrono::seconds(1)};
  PeerId last_peer_ = 0;
  std::vector<std::byte> window_{std::size_t{kSlots} * kLayout.frame_bytes};
  std::vector<std::byte> headers_{16 * kLayout.header_bytes()};
  Dispatcher dispatcher_;
  Sender sender_;
};

}  // namespace

void fuzz(Input& input) {
  Subject subject(input);
  while (!input.empty()) subject.step();
  subject.finish();
}

}  // namespace framecast::test
