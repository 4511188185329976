#pragma once

#include "engine/log.hpp"
#include "mcast/sockets/sockets.hpp"

namespace framecast::mcast::sockets {

/// A publisher's reliable side, over byte streams: one connection for each subscriber.
class Listener : Immovable {
 public:
  /// The poller's tags below this one are the listener's.
  static constexpr std::uint64_t kFirstFreeTag = std::uint64_t{1} << 32U;

  /// Asked for each new connection.
  using Sealing = std::function<engine::Association::Terms()>;

  Listener(engine::Poller& poller, std::unique_ptr<engine::StreamListener> listener, Sealing sealing)
      : poller_(poller), listener_(std::move(listener)), sealing_(std::move(sealing)) {
    poller_.add(listener_->fd(), kEveryone);
  }

  [[nodiscard]] engine::Address address() const { return listener_->address(); }
  [[nodiscard]] engine::Address remote(PeerId peer) const { return connections_.at(peer).remote(); }
  [[nodiscard]] std::optional<Duration> unanswered(PeerId peer) const {
    return connections_.at(peer).unanswered();
  }
  [[nodiscard]] const engine::Association* association(PeerId peer) const {
    return connections_.at(peer).association();
  }
  void move_to(const engine::Interface& interface) {
    move_listener(listener_, interface, poller_, kEveryone);
  }
  bool tell(PeerId peer, ConstBytes message) { return connections_.at(peer).send(message); }
  /// Takes effect in `finish_closings`.
  void close(PeerId peer, std::string why = {}, Hangup hangup = Hangup::closed) {
    closing_.emplace_back(peer, std::move(why), hangup);
  }

  /// The peer goes on without its connection, which `finish_closings` ends with no word to the sender.
  void hand_over(PeerId peer) { handed_over_.push_back(peer); }

  /// `prepare` opens what the link needs only once it has subscribers. If it throws, the caller is turned
  /// away.
  template <class Prepare>
  void on_ready(std::uint64_t tag, Sender& sender, Time now, Prepare prepare) {
    if (tag != kEveryone) return read(static_cast<PeerId>(tag), sender, now);
    std::unique_ptr<engine::ByteStream> stream = listener_->accept();
    if (!stream) return;
    try {
      poller_.open();
      prepare();
    } catch (const Error& error) {
      return engine::log_info(std::string("a subscriber is turned away: ") + error.what());
    }
    adopt(std::move(stream), sender, now);
  }

  /// Tells the sender, and `forget`, of each connection that has ended. Returns whether any had.
  template <class Forget>
  bool finish_closings(Sender& sender, Forget forget) {
    for (const PeerId peer : std::exchange(handed_over_, {})) connections_.erase(peer);
    const bool any = !closing_.empty();
    for (const auto& [peer, why, hangup] : std::exchange(closing_, {})) {
      if (connections_.erase(peer) == 0) continue;
      sender.on_close(peer, why, hangup);
      forget(peer);
    }
    return any;
  }

  void adopt(std::unique_ptr<engine::ByteStream> stream, Sender& sender, Time now, ConstBytes greeting = {}) {
    const PeerId peer = sender.next_peer();
    engine::FramedConnection::Setup setup = for_messages(poller_, peer, sealing_());
    setup.greeting = greeting;
    connections_.try_emplace(peer, setup, std::move(stream));
    sender.on_connect(peer, now);
  }

 private:
  void read(PeerId peer, Sender& sender, Time now) {
    engine::FramedConnection& connection = connections_.at(peer);
    connection.flush();
    while (const std::optional<ConstBytes> message = connection.receive())
      sender.on_message(peer, *message, now);
    if (!connection.fault().empty()) close(peer, connection.fault(), hangup_of(connection));
  }

  engine::Poller& poller_;
  std::unique_ptr<engine::StreamListener> listener_;
  Sealing sealing_;
  std::map<PeerId, engine::FramedConnection> connections_;
  std::vector<std::tuple<PeerId, std::string, Hangup>> closing_;
  std::vector<PeerId> handed_over_;
};

}  // namespace framecast::mcast::sockets
