#pragma once

#include <string>

#include "engine/fifo.hpp"
#include "mcast/protocol/hangup.hpp"
#include "mcast/wire.hpp"

namespace framecast::mcast {

/// A range of a frame to READ from the publisher's window, straight to its place in a slot.
struct Fetch {
  std::uint64_t lane_sequence;
  std::uint32_t slot;
  std::uint32_t offset;
  std::uint32_t bytes;
  std::uint64_t address;
  std::uint32_t key;
  const FrameInfo* frame;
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
  /// Makes a firewall on this side expect the packets that will come from that port.
  virtual void knock(std::uint32_t /*port*/) {}
  /// False for a moment while its children in a tree have yet to be sent the last packets.
  virtual bool may_leave(Time /*now*/) { return true; }
  /// Report `on_read` when it has finished.
  virtual bool read(const Fetch& /*fetch*/) { return false; }
};

struct ReceiverConfig {
  Identity identity{};
  std::uint64_t ticket = 0;
  std::string name{};
  Layout layout{};
  Interest interest{};
  std::string group{};
  Duration silence_limit{};
  std::uint32_t ring_entries = 0;
  std::uint32_t repair_port = 0;
  std::uint16_t probe_port = 0;  ///< As in `Hello`.
  bool can_read = false;
  bool own_lane = false;  ///< Its packets are sent to it alone.
  bool attaches =
      false;  ///< They come on a second connection, which it opens with another Hello, and none is lost.
  bool can_move = false;  ///< There is another transport to try.
  bool remote = true;     ///< A network lies between, which may leave a connection dead with no word.
  bool outlasts = false;  ///< Once it knows the end, it needs nothing more of the publisher.
  /// Its publisher sends a message each second, by a connection that can die while packets still come.
  bool nudged = false;
  bool stripe = false;  ///< It takes only the parts of frames that it is told to expect.
  bool on_rails =
      false;  ///< Its publisher has several interfaces, so that another may do if one falls silent.
  bool lacks_rail = false;  ///< It does without one of them.
  std::uint64_t features =
      0;                    ///< That it offers. If the publisher agrees to a tree, it has no lane of its own.
  bool keeps_lane = false;  ///< Even if it is asked to change.
  StripeRange stripes{};    ///< As in `Hello`.
};

/// A silence limit that is as good as none.
inline constexpr Duration kNoSilenceLimit = std::chrono::years(100);

/// A whole StreamEvent.
struct WholeEvent {
  StreamEvent stream_event;  ///< Without its metadata.
  Attributes metadata;
  std::size_t bytes = 0;  ///< Of the metadata, as it travelled.
};

/// Why a running subscriber would do better to join again.
struct Complaint {
  enum class Remedy : std::uint8_t {
    rejoin,     ///< A new connection of the same kind will do.
    tcp,        ///< Or if it is there already, a lane of its own.
    tree,       ///< The connection works, but its publisher now has other subscribers to share a lane with.
    all_rails,  ///< The connection works, but the rail that it lacks may be back.
  };

  Remedy remedy;
  const char* why;
};

/// A subscriber's standing with one publisher: the handshake, the end, and every way to fail.
class Session {
 public:
  enum class State : std::uint8_t { connecting, greeting, probing, starting, running, closed };

  enum class Cause : std::uint8_t {
    finished,    ///< Every frame has arrived.
    left,        ///< The subscriber chose to.
    unanswered,  ///< The publisher may be gone, or the request lost: worth another try.
    absent,      ///< Nobody listens where the publisher did.
    broken,      ///< It was running. If the publisher lives, it can join again.
    silent,      ///< For the whole silence limit.
    failed,
  };

  /// `config.interest` takes the role that the publisher gives it.
  Session(ReceiverConfig& config, ReceiverPort& port, Time now);

  void on_connect();
  /// Takes effect in `advance`, which first sees whether everything has arrived after all.
  void on_close(std::string_view why, Hangup hangup = Hangup::closed) {
    hung_up_ = why;
    hangup_ = hangup;
  }
  /// The publisher has given this subscriber up, and could not say why.
  void on_drop() {
    dropped_ = dropped_ || state_ == State::running;
    close(Cause::broken, "the publisher dropped this subscriber");
  }
  /// The publisher has given no sign for the whole silence limit.
  void on_silence();
  /// Its link can take no more packets. `why` outlives the session.
  void on_deafness(const char* why) { deafness_ = why; }
  /// Nothing stands for a malformed message.
  void on_message(const std::optional<Message>& decoded, Time now);
  /// Notes a sign of life from the way that frames come.
  void on_packet(bool full_size, Time now) {
    heard_at_ = now;
    heard_any_ = true;
    heard_full_size_ = heard_full_size_ || full_size;
    if (heard_full_size_) unheard_answers_ = 0;
  }

  /// It has had no reason to hear from the publisher.
  void excuse_silence(Time now) { heard_at_ = told_at_ = now; }

  /// Whether the publisher has given this subscriber up.
  [[nodiscard]] bool dropped() const { return dropped_; }

  /// Whether it has closed because the publisher answers, and no multicast at all arrives.
  [[nodiscard]] bool multicast_blocked() const { return multicast_blocked_; }

  /// Says goodbye, unless already closed.
  void close(Cause cause, std::string why = {});
  /// `received_below` is the oldest frame still awaited. Returns when to call again.
  Time advance(Time now, std::uint64_t received_below);
  bool feed_back(const Body& body);
  /// Verdicts go out in order, and before a goodbye.
  void report(const Verdict& verdict) {
    if (!verdicts_.full()) verdicts_.push(verdict);
  }

  /// Says what the program has finished with. A required subscriber's session ends only when it is closed.
  void confirm(const Progress& progress) { progress_ = progress; }
  /// Sends a required subscriber's progress by the quickest way. Call it with each Status.
  void repeat_progress() {
    if (config_.interest.role == Role::required) feed_back(progress_);
  }
  /// Asks which frames are too old. `syncing` holds until `floor` has the answer.
  void sync() { sync_due_ = true; }
  [[nodiscard]] bool syncing() const { return state_ == State::running && (sync_due_ || sync_sent_); }
  [[nodiscard]] std::uint64_t floor() const { return floor_; }

  [[nodiscard]] bool in_tree() const { return config_.attaches && !config_.own_lane; }
  std::optional<Parent> take_parent() { return std::exchange(parent_, std::nullopt); }
  /// The publisher is told whenever it changes.
  void report_place(const TreeReport& report) { tree_report_ = report; }

  /// Says that another transport or lane would do better, if there is one.
  void complain(const char* why) {
    if ((config_.can_move || in_tree()) && !config_.own_lane) complaint_ = {Complaint::Remedy::tcp, why};
  }
  /// For a lead: the first of its stripes to have had trouble.
  void blame(std::uint32_t stripe) { culprit_ = culprit_.value_or(stripe); }
  [[nodiscard]] std::optional<std::uint32_t> culprit() const { return culprit_; }
  [[nodiscard]] bool complains() const { return complaint_.has_value(); }
  /// How many it has been sent.
  [[nodiscard]] std::uint64_t messages() const { return messages_; }
  std::optional<Complaint> take_complaint() { return std::exchange(complaint_, std::nullopt); }
  std::vector<WholeEvent> take_whole_events() { return std::exchange(whole_events_, {}); }
  std::vector<GroupLoss> take_group_losses() { return std::exchange(group_losses_, {}); }
  std::optional<StripePorts> take_stripe_ports() { return std::exchange(stripe_ports_, std::nullopt); }
  /// As the publisher has given it in its welcome.
  [[nodiscard]] std::uint32_t id() const { return id_; }
  [[nodiscard]] const Interest& interest() const { return config_.interest; }

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] Cause cause() const { return cause_; }
  [[nodiscard]] const std::string& why() const { return why_; }
  [[nodiscard]] Time heard_at() const { return heard_at_; }
  /// The last sign of life from the source of its frames.
  [[nodiscard]] Time alive_until() const { return std::min(heard_at_, ended_at_); }
  [[nodiscard]] const Welcome& welcome() const { return welcome_; }
  /// Present once the subscriber has been admitted.
  [[nodiscard]] const std::optional<Start>& start() const { return start_; }
  /// Without its failure, which is `source_failure`.
  [[nodiscard]] const std::optional<End>& end() const { return end_; }
  [[nodiscard]] const std::string& source_failure() const { return source_failure_; }
  [[nodiscard]] Identity packet_identity() const {
    return config_.identity.of_lane(config_.own_lane ? id_ : 0);
  }
  /// Whether nothing waits to be told.
  [[nodiscard]] bool said_all() const { return !bye_due_ || hung_up_; }

 private:
  bool tell(const Body& body);
  [[nodiscard]] Hello hello() const;
  void on_stream_event(const StreamEvent& stream_event);
  void on_welcome(const Welcome& welcome, std::uint32_t id, Time now);
  bool tell_progress();
  bool tell_tree_report();
  void on_floor(const Floor& floor, Time now);
  void on_refusal(const Refuse& refusal);
  Time check_hearing(Time now);
  Time check_silence(Time now);
  Time check_rails(Time now);
  Time check_lane(Time now);
  void time_out(Time now);

  ReceiverConfig& config_;
  ReceiverPort& port_;
  State state_ = State::connecting;
  Cause cause_ = Cause::failed;
  std::string why_;
  std::optional<std::string> hung_up_;
  Hangup hangup_ = Hangup::closed;
  bool bye_due_ = false;
  bool dropped_ = false;
  bool multicast_blocked_ = false;
  Time step_deadline_;
  Time heard_at_{};
  Time told_at_{};  // The last message.
  std::uint64_t messages_ = 0;
  Time ended_at_ = kNever;
  bool heard_any_ = false;
  bool heard_full_size_ = false;
  std::uint32_t id_ = 0;
  Welcome welcome_;
  std::optional<Start> start_;
  std::optional<End> end_;
  std::optional<StripePorts> stripe_ports_;
  std::optional<Parent> parent_;
  std::optional<TreeReport> tree_report_;
  std::optional<TreeReport> told_tree_report_;
  std::string source_failure_;
  engine::Fifo<Verdict> verdicts_;
  std::vector<std::byte> metadata_;  // Of a stream event that continues.
  std::vector<WholeEvent> whole_events_;
  std::vector<GroupLoss> group_losses_;
  Progress progress_;
  Progress told_progress_;  // By the reliable connection.
  bool sync_due_ = false;
  bool sync_sent_ = false;
  std::uint64_t floor_ = 0;
  Time next_check_{};
  int unheard_answers_ = 0;
  const char* deafness_ = nullptr;
  Time next_complaint_{};
  std::optional<Complaint> complaint_;
  std::optional<std::uint32_t> culprit_;
  Time rails_due_ = kNever;
  Duration rails_pause_{};
  Time lane_due_ = kNever;  // Once the publisher has asked it to change.
  Duration lane_pause_{};
};

}  // namespace framecast::mcast
