#include "engine/verbs/rc_stream.hpp"

#include <cstring>
#include <thread>

#include "engine/log.hpp"
#include "engine/notifier.hpp"
#include "engine/poller.hpp"
#include "engine/verbs/connection.hpp"

namespace framecast::engine::verbs {
namespace {

// Each chunk starts with the number of the peer's that have been taken. That is its credit: iWARP ends a
// connection whose send finds no receive.
using ChunkCount = std::uint32_t;
constexpr ChunkCount kChunkWindow = 48;
// A card acknowledges in microseconds, even for a process that is stopped.
constexpr Duration kLastWordsLimit = std::chrono::milliseconds(100);

class RcStream final : public RcCaller {
 public:
  RcStream(const Interface& interface, const RcTerms& terms)
      : port_(interface, terms.memory),
        terms_{.ticket = terms.ticket, .message_bytes = terms.chunk_bytes},
        last_words_(terms.last_words) {
    for (const int source : {port_.fd(), channel_.fd(), notifier_.fd()}) poller_.add(source, 0);
    notifier_.notify();  // The first read arms the completion queue.
  }

  ~RcStream() override {
    if (!last_words_ || !connection_) return;
    try {
      for (const Time limit = Clock::now() + kLastWordsLimit;
           !connection_->flushed() && connection_->fault().empty() && Clock::now() < limit; take_events()) {
        if (!connection_->next()) std::this_thread::yield();
      }
    } catch (const Error& error) {
      log_info(error.what());
    }
  }

  void connect(Address to) {
    remote_ = to;
    connection_ = Connection::connect(port_, channel_, to, terms_);
  }

  void accept(CmId id) {
    channel_.take_over(*id);
    connection_ = Connection::accept(port_, {.id = id.release(), .ticket = terms_.ticket}, terms_);
  }

  [[nodiscard]] int fd() const override { return poller_.fd(); }
  [[nodiscard]] std::uint32_t room_event() const override { return EPOLLIN; }
  [[nodiscard]] Address remote() const override { return remote_; }
  [[nodiscard]] const Ending& ending() const override { return ending_; }
  [[nodiscard]] std::uint64_t fetched() const override { return fetched_; }

  bool fetch(ibv_sge to, std::uint64_t address, std::uint32_t key) override {
    const bool started = connection_->read(to, address, key, 0);
    if (!connection_->fault().empty()) notifier_.notify();
    return started;
  }

  std::size_t write(std::span<iovec> parts) override {
    port_.events().read(Clock::now());
    connection_->check_completions();
    std::size_t written = 0;
    ConstBytes part;
    const auto more = [&] {
      for (; part.empty() && !parts.empty(); parts = parts.subspan(1)) {
        part = {static_cast<const std::byte*>(parts.front().iov_base), parts.front().iov_len};
      }
      return !part.empty();
    };
    for (; more() && writable(); ++sent_) {
      const Bytes chunk = connection_->room().subspan(sizeof(ChunkCount));
      std::size_t used = 0;
      while (used < chunk.size() && more()) used += move_some(part, chunk.subspan(used));
      send_chunk(used);
      written += used;
    }
    if (!connection_->fault().empty()) notifier_.notify();
    held_up_ = more() && connection_->fault().empty();
    return connection_->fault().empty() ? written : SIZE_MAX;
  }

  std::size_t read(Bytes into) override {
    notifier_.clear();
    port_.take_notifications();
    take_events();
    std::size_t filled = 0;
    while (filled < into.size() && (!unread_.empty() || take_chunk()))
      filled += move_some(unread_, into.subspan(filled));
    if (taken_ - told_ >= kChunkWindow / 4 && !connection_->room().empty()) send_chunk(0);

    const bool over = !connection_->fault().empty();
    if (over && filled == 0) ending_ = {connection_->fault(), connection_->refused(), connection_->cut_off()};
    if (filled == into.size() || (over && filled > 0) || (held_up_ && writable())) notifier_.notify();
    return filled;
  }

 private:
  static std::size_t move_some(ConstBytes& from, Bytes to) {
    const std::size_t bytes = std::min(from.size(), to.size());
    copy_bytes(from.first(bytes), to.data());
    from = from.subspan(bytes);
    return bytes;
  }

  void take_events() {
    while (const std::optional<CmEvent> event = channel_.next()) connection_->on_event(*event);
  }

  // The side that accepts may hear a message before it hears that it is connected.
  bool writable() {
    return (connection_->established() || taken_ > 0) && sent_ - credited_ < kChunkWindow &&
           !connection_->room().empty();
  }

  void send_chunk(std::size_t bytes) {
    told_ = taken_;
    std::memcpy(connection_->room().data(), &told_, sizeof told_);
    connection_->send_room(sizeof told_ + bytes);
  }

  bool take_chunk() {
    while (const std::optional<Connection::Arrival> arrival = connection_->next()) {
      if (!arrival->message) ++fetched_;
      const ConstBytes chunk = arrival->message.value_or(ConstBytes());
      if (chunk.size() < sizeof credited_) continue;
      std::memcpy(&credited_, chunk.data(), sizeof credited_);
      unread_ = chunk.subspan(sizeof credited_);
      if (unread_.empty()) continue;
      ++taken_;
      return true;
    }
    return false;
  }

  Port port_;
  Connection::Terms terms_;
  bool last_words_;
  Notifier notifier_;  // Notified when there is work that no descriptor shows.
  Poller poller_;
  CmChannel channel_;
  std::unique_ptr<Connection> connection_;
  Address remote_;
  Ending ending_;
  ConstBytes unread_;
  ChunkCount sent_ = 0;
  ChunkCount credited_ = 0;
  ChunkCount taken_ = 0;
  ChunkCount told_ = 0;
  std::uint64_t fetched_ = 0;
  bool held_up_ = false;
};

class RcListener final : public StreamListener {
 public:
  RcListener(const Interface& interface, const RcTerms& terms)
      : interface_(interface), terms_(terms), port_(interface), id_(listen(port_, channel_)) {}

  [[nodiscard]] int fd() const override { return channel_.fd(); }
  [[nodiscard]] Address address() const override { return listening_address(port_, *id_); }

  std::unique_ptr<ByteStream> accept() override try {
    const std::optional<CmEvent> event = channel_.next();
    if (!event || event->type != RDMA_CM_EVENT_CONNECT_REQUEST) return nullptr;
    CmId caller(event->id);
    if (event->ticket != terms_.ticket) fail(ErrorCode::denied, "it has no ticket");
    auto stream = std::make_unique<RcStream>(interface_, terms_);
    stream->accept(std::move(caller));
    return stream;
  } catch (const Error& error) {
    log_warning(fmt::format("turned an RDMA caller away: {}", error.what()));
    return nullptr;
  }

 private:
  Interface interface_;
  RcTerms terms_;
  Port port_;
  CmChannel channel_;
  CmId id_;
};

}  // namespace

std::unique_ptr<StreamListener> listen_rc(const Interface& interface, const RcTerms& terms) {
  return std::make_unique<RcListener>(interface, terms);
}

std::unique_ptr<RcCaller> connect_rc(const Interface& interface, Address to, const RcTerms& terms) {
  auto stream = std::make_unique<RcStream>(interface, terms);
  stream->connect(to);
  return stream;
}

}  // namespace framecast::engine::verbs
