#pragma once

#include "engine/fifo.hpp"
#include "mcast/transport_receiver.hpp"
#include "pipeline/lineage.hpp"

namespace framecast::pipeline {

/// What has become of the frames that one connection has lent before their publisher confirmed them. Every
/// member needs the inbox's lock, but for the user's reading of a loan's fixed fields.
class EarlyLoans : Immovable {
 public:
  enum class State : std::uint8_t { whole, unconfirmed, void_frame };

  struct Loan {
    std::uint64_t number = 0;  ///< Among the connection's early frames, from one. Zero if it was not early.
    State state = State::whole;
    bool delivered = false;
    std::shared_ptr<EarlyInput::Hold> hold{};  ///< If it is void.
  };

  EarlyLoans(std::uint64_t publisher, std::uint32_t slots, std::uint32_t window_slots)
      : publisher_(publisher), loans_(slots), unconfirmed_(window_slots) {}
  ~EarlyLoans() { on_told(); }

  [[nodiscard]] const EarlyInput* input() const { return input_.get(); }
  [[nodiscard]] const Loan& operator[](mcast::SlotId id) const { return loans_[id]; }
  [[nodiscard]] bool any_unconfirmed() const { return !unconfirmed_.empty(); }

  void on_taken(const mcast::TransportReceiver::Arrival& arrival, Time now) {
    loans_[arrival.id] = {arrival.early ? ++taken_ : 0, arrival.early ? State::unconfirmed : State::whole};
    if (!arrival.early) return;
    input_->on_taken(now);
    unconfirmed_.push({arrival.id, now});
  }

  /// The frame is in the account as delivered. Returns false if it is known to be void.
  bool on_delivered(mcast::SlotId id) {
    loans_[id].delivered = true;
    return loans_[id].state != State::void_frame;
  }

  void on_released(mcast::SlotId id, Time now) {
    Loan& loan = loans_[id];
    if (loan.hold) EarlyInput::on_reached(std::exchange(loan.hold, nullptr)->until, now);
    if (loan.state != State::unconfirmed) return;
    Unconfirmed& record = unconfirmed_[loan.number - 1 - judged_];
    record.released_at = now;
    record.delivered = loan.delivered;
    loan.state = State::whole;
  }

  /// Takes the verdict on the oldest. Returns whether the account must take a delivery back.
  bool judge(bool whole) {
    const Unconfirmed record = unconfirmed_.pop();
    const bool held = record.released_at == kNever;
    Loan& loan = loans_[record.id];
    if (held) loan.state = whole ? State::whole : State::void_frame;
    if (!whole) {
      const Time later = first_taken_after(record.released_at);
      std::shared_ptr<EarlyInput::Hold> hold =
          input_->on_void(publisher_, record.taken_at, record.released_at, later);
      if (later == kNever) untold_.push_back(hold);
      if (held) loan.hold = std::move(hold);
    }
    ++judged_;
    input_->on_judged();
    return !whole && (held ? loan.delivered : record.delivered);
  }

  /// The user has asked for more, and so learns of every void frame.
  void on_told() {
    for (const auto& hold : untold_) EarlyInput::on_reached(hold->left_behind, Clock::now());
    untold_.clear();
  }

 private:
  struct Unconfirmed {
    mcast::SlotId id = 0;
    Time taken_at{};
    Time released_at = kNever;
    bool delivered = false;
  };

  [[nodiscard]] Time first_taken_after(Time time) const {
    for (std::size_t place = 0; time != kNever && place < unconfirmed_.size(); ++place) {
      if (unconfirmed_[place].taken_at > time) return unconfirmed_[place].taken_at;
    }
    return kNever;
  }

  std::uint64_t publisher_;
  std::shared_ptr<EarlyInput> input_ = EarlyInput::make();
  std::vector<Loan> loans_;  // By id.
  engine::Fifo<Unconfirmed> unconfirmed_;
  std::vector<std::shared_ptr<EarlyInput::Hold>> untold_;
  std::uint64_t taken_ = 0;
  std::uint64_t judged_ = 0;
};

}  // namespace framecast::pipeline
