#pragma once

#include "engine/crypto/association.hpp"
#include "engine/verbs/group.hpp"

namespace framecast::engine::verbs {

/// An RC queue pair that carries short messages and RDMA READs. Never blocks. Once it is destroyed, the
/// peer can read nothing more through it, and none of its own READs writes anything more.
class Connection : Immovable {
 public:
  static constexpr std::size_t kMessageBytes = 2048;

  /// A message, valid until the next call, or else the tag of a READ that has finished.
  struct Arrival {
    std::optional<ConstBytes> message;
    std::uint64_t read_tag = 0;
  };

  /// Which side may READ the other's memory. Both must say the same.
  enum class Readers : std::uint8_t { caller, both };

  /// The same at both ends.
  struct Terms {
    Readers readers = Readers::caller;
    /// A remote key is no secret, so the caller shows this before it has a queue pair to READ through.
    std::uint64_t ticket = 0;
    std::size_t message_bytes = kMessageBytes;  ///< With its seal.
    Association::Terms sealing{};               ///< Of what goes by `send`. The side that accepts listens.
  };

  /// Starts to connect. Pass on every event of `channel` that is for `id()`.
  static std::unique_ptr<Connection> connect(Port& port, CmChannel& channel, Address remote,
                                             const Terms& terms);
  /// Takes over the new id of a connection request. Throws `denied` if it lacks the ticket.
  static std::unique_ptr<Connection> accept(Port& port, const CmEvent& request, const Terms& terms);

  Connection(Port& port, CmId id, const Terms& terms);
  ~Connection();

  [[nodiscard]] const rdma_cm_id* id() const { return id_.get(); }
  void on_event(const CmEvent& event);
  /// Ends it if its completion queue has failed. `next` does so too.
  void check_completions();

  /// Null if it is in the clear.
  [[nodiscard]] const Association* association() const { return association_.get(); }
  [[nodiscard]] bool established() const { return established_; }
  /// Why the connection ended. Empty while it has not. Messages that came before still arrive.
  [[nodiscard]] const std::string& fault() const { return fault_; }
  /// Whether that was a failed request, where the peer's closing or death would have brought an event.
  [[nodiscard]] bool cut_off() const { return cut_off_; }
  [[nodiscard]] bool refused() const { return refused_; }
  /// Whether the peer has acknowledged every message.
  [[nodiscard]] bool flushed() const { return sends_done_ == sends_posted_; }

  /// Each returns false if its queue is full, or the connection has ended.
  bool send(ConstBytes message);
  /// In two steps: the next message's place, which is empty if `send` would fail, and then its size.
  Bytes room();
  bool send_room(std::size_t bytes);
  bool read(ibv_sge to, std::uint64_t address, std::uint32_t key, std::uint64_t tag);

  /// After it returns nothing, the next arrival makes the port readable.
  std::optional<Arrival> next();

  /// The way to a UD queue pair on the peer's port.
  Destination route_to(std::uint32_t queue_pair);

 private:
  void prepare();
  [[nodiscard]] rdma_conn_param parameters() const;
  [[nodiscard]] ibv_sge buffer(std::size_t index, std::size_t bytes) const;
  void post_receive(std::size_t index);
  bool post(ibv_send_wr& request);
  bool send_clear(ConstBytes message);
  std::optional<ConstBytes> unseal(Bytes message);
  void end(std::string why);

  Port& port_;
  CmId id_;
  Terms terms_;
  std::unique_ptr<Association> association_;
  Buffer buffers_;  // The receives, then the sends.
  Region region_;
  CompletionQueue completions_;
  QueuePair queue_pair_;
  std::uint32_t inline_bytes_ = 0;

  std::span<const ibv_wc> polled_;
  std::optional<std::size_t> lent_;
  std::uint64_t sends_posted_ = 0;
  std::uint64_t sends_done_ = 0;
  std::size_t reads_ = 0;
  bool established_ = false;
  bool cut_off_ = false;
  bool refused_ = false;
  std::string fault_;
};

/// An id that listens on a free port number of `port`. Requests arrive as events of `channel`.
CmId listen(Port& port, CmChannel& channel);
Address listening_address(const Port& port, rdma_cm_id& listener);

}  // namespace framecast::engine::verbs
