#pragma once

#include "mcast/link.hpp"

namespace framecast::mcast {

/// A publisher's end of one transport. One thread calls `receive`, `exchange` and `send` in turn, and none
/// blocks. Those that return a time want another poll then, unless `fd` becomes readable first.
class TransportSender : Immovable {
 public:
  virtual ~TransportSender() = default;

  [[nodiscard]] virtual int fd() const = 0;
  [[nodiscard]] virtual Path path() const = 0;
  [[nodiscard]] virtual Endpoint endpoint() const = 0;
  [[nodiscard]] virtual SenderCounters counters() const { return {}; }
  virtual Membership& membership() = 0;

  virtual Time receive(Time now) = 0;
  virtual Time send(Time now) = 0;
  /// These two are as in `SendLink`.
  virtual void move_to(const engine::Interface& /*interface*/) {}
  virtual void call(const CallBack& /*request*/, Time /*now*/) {}
  /// Cuts every subscriber off, as an outage does, and goes on with a new link that has the same packet size.
  /// With none, it waits for one, and its endpoint has no packet size.
  virtual void replace_link(std::unique_ptr<SendLink> /*link*/) {}

  /// These need the lock that guards the dispatcher.
  virtual Time exchange(Time now) = 0;
  /// Whether a new frame or a shortage of slots needs a poll.
  [[nodiscard]] virtual bool wants_polls() const = 0;
  /// Whether the stream has ended, and no subscriber needs the publisher any more.
  [[nodiscard]] virtual bool done() const = 0;
};

/// Drives the protocol over a link, which fills in its part of `config`.
std::unique_ptr<TransportSender> make_sender(std::unique_ptr<SendLink> link, const SenderConfig& config,
                                             Dispatcher& dispatcher);

}  // namespace framecast::mcast
