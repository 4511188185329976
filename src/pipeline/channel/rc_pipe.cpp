#include "engine/log.hpp"
#include "engine/poller.hpp"
#include "engine/verbs/connection.hpp"
#include "engine/verbs/reach.hpp"
#include "pipeline/channel/pipe.hpp"

namespace framecast::pipeline {
namespace {

namespace verbs = engine::verbs;
using verbs::Connection;

constexpr std::size_t kChunkBytes = Connection::kMessageBytes - sizeof(Label);
// A sealed message of any size is sent, as a READ would carry it in the clear.
constexpr std::size_t kSealedSendBytes = 8192;
// Up to here, a few sends cost less than registering memory at both ends.
constexpr std::size_t kMaxSentBytes = 16 * kChunkBytes;
// Under every device's largest message. Few at a time, because Soft-RoCE drops a long burst of responses.
constexpr std::size_t kReadBytes = 256U << 10U;
constexpr std::size_t kMaxReads = 8;
// A card gives up much sooner. Soft-RoCE never does.
constexpr Duration kLongestSilence = std::chrono::seconds(5);

class RcPipe final : public Pipe {
 public:
  explicit RcPipe(const PipeSetup& setup)
      : interface_(setup.interface),
        device_(setup.device),
        pool_(setup.pool),
        port_(std::make_shared<verbs::Port>(interface_)),
        terms_{Connection::Readers::both, setup.ticket,
               setup.keys ? kSealedSendBytes : Connection::kMessageBytes, setup.sealing()} {
    // A channel's sends rely on the card to wait for a receive.
    if (port_->is_iwarp())
      engine::fail(ErrorCode::unavailable, "{} is iWARP, which carries no channel", port_->name());
    const engine::Buffer trial = device_.allocate(verbs::kLargestMtu);
    const auto reached = setup.staged || sealed()
                             ? std::nullopt
                             : verbs::reach(*port_, device_, trial.bytes(), IBV_ACCESS_LOCAL_WRITE);
    if (reached) means_ = reached->means;
    if (setup.remote) {
      connection_ = Connection::connect(*port_, channel_, *setup.remote, terms_);
    } else {
      listener_ = verbs::listen(*port_, channel_);
    }
    poller_.add(port_->fd(), 0);
    poller_.add(channel_.fd(), 0);
  }

  /// Listens in place of `other`.
  RcPipe(const RcPipe& other, verbs::CmId listener)
      : interface_(other.interface_),
        device_(other.device_),
        pool_(other.pool_),
        port_(std::make_shared<verbs::Port>(interface_)),
        terms_(other.terms_),
        means_(other.means_) {
    channel_.take_over(*listener);
    listener_ = std::move(listener);
    poller_.add(port_->fd(), 0);
    poller_.add(channel_.fd(), 0);
  }

  [[nodiscard]] int fd() const override { return poller_.fd(); }
  [[nodiscard]] engine::Address address() const override {
    return verbs::listening_address(*port_, *listener_);
  }
  [[nodiscard]] std::string fault() const override { return connection_ ? connection_->fault() : ""; }
  [[nodiscard]] std::size_t chunk_bytes() const override {
    return sealed() ? kSealedSendBytes - engine::kSealBytes - sizeof(Label) : kChunkBytes;
  }
  [[nodiscard]] std::size_t max_sent_bytes() const override { return sealed() ? SIZE_MAX : kMaxSentBytes; }
  [[nodiscard]] bool direct() const override { return !means_.empty(); }
  [[nodiscard]] bool hung_up() const override { return disconnected_; }
  bool stuck(Duration silence) override { return !fault().empty() || silence >= kLongestSilence; }
  bool lost_card() override { return port_->gone(); }

  std::unique_ptr<Pipe> settle() override {
    return listener_ ? std::make_unique<RcPipe>(*this, std::move(listener_)) : nullptr;
  }

  [[nodiscard]] Path path() const override {
    const bool staged = !direct() && !device_.cpu_accessible();
    const std::string_view copied = staged ? "staged through host memory" : "copied";
    return {.transport = Transport::rdma,
            .interface = interface_.name,
            .fragment_bytes = chunk_bytes(),
            .staged = staged,
            .copies = staged ? 2U : 1U,
            .why = fmt::format("{} on {}", direct() ? means_ : copied, port_->name()),
            .sealed = sealed()};
  }

  bool send(const Label& label, ConstBytes chunk) override {
    std::array<std::byte, kSealedSendBytes> message;
    const std::byte* end = copy_bytes(chunk, copy_bytes(label.bytes(), message.data()));
    // The side that accepts may hear a message before it hears that it is connected.
    return connection_ && (connection_->established() || heard_) && connection_->send({message.data(), end});
  }

  std::optional<ConstBytes> receive() override {
    port_->take_notifications();
    port_->events().read(Clock::now());
    while (const std::optional<verbs::CmEvent> event = channel_.next()) on_event(*event);
    if (!connection_) return std::nullopt;
    while (const std::optional<Connection::Arrival> arrival = connection_->next()) {
      heard_ = true;
      if (arrival->message) return arrival->message;
      --reads_;
    }
    return std::nullopt;
  }

  std::uint32_t expose(Parcel* parcel) override {
    exposed_.reset();
    exposed_block_ = parcel != nullptr ? parcel->block.get() : nullptr;
    return parcel != nullptr ? region_of(*parcel, exposed_, IBV_ACCESS_REMOTE_READ).rkey : 0;
  }

  bool fetch(Parcel& parcel, const Label& offer) override {
    const Bytes to = parcel.bytes();
    target_block_ = parcel.block.get();
    const std::uint32_t key = region_of(parcel, target_, IBV_ACCESS_LOCAL_WRITE).lkey;
    for (; asked_ < to.size() && reads_ < kMaxReads; ++reads_) {
      const std::size_t bytes = std::min(kReadBytes, to.size() - asked_);
      if (!connection_->read(verbs::gather(&to[asked_], bytes, key), offer.second + asked_, offer.key, 0))
        break;
      asked_ += bytes;
    }
    if (asked_ < to.size() || reads_ > 0) return false;
    target_.reset();
    target_block_ = nullptr;
    asked_ = 0;
    device_.order_peer_writes();
    return true;
  }

 private:
  [[nodiscard]] bool sealed() const { return terms_.sealing.keys != nullptr; }

  void on_event(const verbs::CmEvent& event) {
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
      if (!listener_) return verbs::CmId(event.id).reset();
      try {
        connection_ = Connection::accept(*port_, event, terms_);
        heard_ = disconnected_ = false;
      } catch (const Error& error) {  // It may have given up meanwhile, and will call again.
        engine::log_warning(fmt::format("turned a channel's caller away: {}", error.what()));
      }
    } else if (connection_ && connection_->id() == event.id) {
      disconnected_ = disconnected_ || event.type == RDMA_CM_EVENT_DISCONNECTED;
      connection_->on_event(event);
    }
  }

  // Host memory is registered for one message, in `passing`. A block holds only what the peer has sent or is
  // sent, so it may stay readable.
  const ibv_mr& region_of(Parcel& parcel, verbs::Region& passing, unsigned access) {
    if (!parcel.block) {
      if (!passing) passing = port_->register_host(parcel.bytes(), access);
      return *passing;
    }
    Block& block = *parcel.block;
    if (block.port == port_) return *block.region;
    block.deregister();
    const auto attempt = [&] {
      return port_->register_payload(device_, block.memory.bytes(),
                                     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
    };
    std::optional<verbs::Registration> registration;
    try {
      registration = attempt();
    } catch (const Error& error) {  // Pinned memory meets the memlock limit instead.
      engine::log_info(error.what());
    }
    if (!registration) {
      pool_.make_room_in_bar({exposed_block_, target_block_});
      registration = attempt();
    }
    if (!registration) {
      engine::fail(ErrorCode::exhausted, "{} cannot register {} B of GPU memory; check the size of BAR1",
                   port_->name(), block.memory.bytes().size());
    }
    block.port = port_;
    return *(block.region = std::move(registration->region));
  }

  engine::Interface interface_;
  engine::Device& device_;
  BlockPool& pool_;
  std::shared_ptr<verbs::Port> port_;
  Connection::Terms terms_;
  std::string_view means_;
  verbs::Region exposed_;
  verbs::Region target_;
  const Block* exposed_block_ = nullptr;
  const Block* target_block_ = nullptr;
  std::size_t asked_ = 0;
  std::size_t reads_ = 0;
  bool heard_ = false;
  bool disconnected_ = false;
  engine::Poller poller_;

  // The queue pair comes last, so that it is gone before the memory that it reaches.
  verbs::CmChannel channel_;
  verbs::CmId listener_;
  std::unique_ptr<Connection> connection_;
};

}  // namespace

std::unique_ptr<Pipe> open_rc_pipe(const PipeSetup& setup) {
  return std::make_unique<RcPipe>(setup);
}

}  // namespace framecast::pipeline
