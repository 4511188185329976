#pragma once

#include <string>

#include "mcast/wire.hpp"

namespace framecast::mcast {

/// A range of a frame to READ from the publisher's window, straight to its place in a slot.
struct Fetch {
  std::uint64_t sequence;
  std::uint32_t slot;
  std::uint32_t offset;
  std::uint32_t bytes;
  std::uint64_t address;
  std::uint32_t key;
};

/// What the subscriber's side of the protocol asks of a transport. No call may call back into it.
/// Each returns false if there is no room just now.
class ReceiverPort {
 public:
  virtual ~ReceiverPort() = default;
  /// Sends reliably and in order.
  virtual bool tell(ConstBytes message) = 0;
  /// Sends credit or a gap report by the quickest way, which may lose it.
  virtual bool feed_back(std::uint32_t port, ConstBytes message) = 0;
  /// Report `on_read` when it has finished.
  virtual bool read(const Fetch& fetch) = 0;
};

struct ReceiverConfig {
  Identity identity{};
  std::uint64_t ticket = 0;
  std::string name{};
  Layout layout{};
  std::uint32_t slots = 0;
  Duration silence_limit{};
  std::uint32_t ring_entries = 0;
  std::uint32_t repair_port = 0;
  bool can_read = false;
};

/// A subscriber's standing with one publisher: the handshake, the end, and every way to fail.
class Session {
 public:
  enum class State : std::uint8_t { connecting, greeting, probing, starting, running, closed };

  enum class Cause : std::uint8_t {
    finished,    ///< Every frame has arrived.
    left,        ///< The subscriber chose to.
    unanswered,  ///< The publisher may be gone, or the request lost: worth another try.
    failed,
  };

  Session(const ReceiverConfig& config, ReceiverPort& port, Time now);

  void on_connect();
  /// Takes effect in `advance`, which first sees whether everything has arrived after all.
  void on_close(std::string_view why) { hung_up_ = why; }
  void on_message(const Message& message, Time now);
  /// Notes a multicast packet of this publisher.
  void on_multicast(bool full_size, Time now) {
    heard_at_ = now;
    heard_any_ = true;
    heard_full_size_ = heard_full_size_ || full_size;
  }

  /// Says goodbye, unless already closed.
  void close(Cause cause, std::string why = {});
  /// `received_below` is the oldest frame still awaited. Returns when to call again.
  Time advance(Time now, std::uint64_t received_below);
  bool feed_back(const Body& body);

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] Cause cause() const { return cause_; }
  [[nodiscard]] const std::string& why() const { return why_; }
  [[nodiscard]] const Welcome& welcome() const { return welcome_; }
  /// Present once the subscriber has been admitted.
  [[nodiscard]] const std::optional<Start>& start() const { return start_; }
  /// One past the last frame, once the publisher has said.
  [[nodiscard]] std::optional<std::uint64_t> end() const { return end_; }

 private:
  bool tell(const Body& body);
  void time_out();

  const ReceiverConfig& config_;
  ReceiverPort& port_;
  State state_ = State::connecting;
  Cause cause_ = Cause::failed;
  std::string why_;
  std::optional<std::string> hung_up_;
  bool bye_due_ = false;
  Time step_deadline_;
  Time heard_at_{};
  bool heard_any_ = false;
  bool heard_full_size_ = false;
  std::uint32_t id_ = 0;
  Welcome welcome_;
  std::optional<Start> start_;
  std::optional<std::uint64_t> end_;
  std::string source_failure_;
};

}  // namespace framecast::mcast
