#pragma once

#include "engine/notifier.hpp"
#include "engine/prefetch.hpp"
#include "engine/shared_memory.hpp"
#include "mcast/delivery/dispatcher.hpp"
#include "mcast/local/early_rows.hpp"

namespace framecast::mcast::local {

/// The publisher's side of one subscriber's mailbox. It believes nothing that it reads there.
class Loans : Immovable {
 public:
  Loans(std::uint32_t slots, engine::Notifier notifier, std::uint32_t pin_owner)
      : mailbox_(slots),
        memory_(engine::allocate_shared_host(mailbox_.bytes(), engine::Access::write)),
        notifier_(std::move(notifier)),
        offers_(mailbox_.entries()),
        lent_(slots) {
    mailbox_.place(memory_.buffer.data());
    mailbox_.head().pin_owner = pin_owner;
  }

  /// The mailbox's descriptor, which is needed once.
  engine::Fd take_file() { return std::move(memory_.file); }
  [[nodiscard]] std::uint64_t offered() const { return offered_; }
  [[nodiscard]] std::uint64_t taken() const { return std::min(mailbox_.head().taken.load(), offered_); }
  [[nodiscard]] std::uint64_t returned() const { return returned_; }
  [[nodiscard]] std::uint32_t outstanding() const { return outstanding_; }
  [[nodiscard]] std::uint32_t holds(SlotId slot) const { return lent_[slot].holds; }

  [[nodiscard]] bool has_trait(std::uint32_t trait) const { return (mailbox_.head().traits & trait) != 0; }
  [[nodiscard]] std::optional<std::uint32_t> early_row() const {
    return rows_ != nullptr ? std::optional(row_) : std::nullopt;
  }

  /// Makes the subscriber an early one. `rows` outlives this.
  void use_row(EarlyRows& rows, std::uint32_t row) {
    rows_ = &rows;
    row_ = row;
    announced_.emplace(lent_.size());
    mailbox_.head().early_row = row + 1;
  }

  /// Offers a frame that the dispatcher has yet to get, and whose signal this row will. Frames go in order.
  void announce(SlotTable& slot_table, const OutFrame& frame) {
    slot_table.hold(frame.slot);
    announced_below_ = frame.info.sequence + 1;
    if (announced_) announced_->push(frame.info.sequence);
    post(frame, rows_->announced_value(row_, frame.slot) | SignalTable::kAnnounced);
    mailbox_.head().offered.store(offered_, std::memory_order_release);
  }

  /// Tells the verdict on a frame, if that was announced.
  void confirm(std::uint64_t sequence, bool whole) {
    if (!announced_ || announced_->empty() || announced_->front() != sequence) return;
    announced_->pop();
    rows_->judge(row_, whole);
    confirmed_ = true;
  }

  /// Whether a return should notify the publisher. Set it before `reap`.
  void set_dozing(bool dozing) {
    if (std::exchange(dozing_, dozing) != dozing) mailbox_.head().publisher_dozes = dozing ? 1 : 0;
  }

  /// If there is `news`, or has been an offer or a verdict since the last call.
  void wake_subscriber(bool news) {
    news = std::exchange(confirmed_, false) || news;
    if (std::exchange(rung_at_, offered_) == offered_ && !news) return;
    std::atomic<std::uint32_t>& dozes = mailbox_.head().subscriber_dozes;
    if (dozes != 0 && dozes.exchange(0) != 0) notifier_.notify();
  }

  /// Returns whether the subscriber has any news.
  bool offer(SlotTable& slot_table, Reader& reader, Time now) {
    const std::uint64_t before = offered_;
    while (const OutFrame* frame = Dispatcher::take(reader, now)) {
      if (frame->info.sequence < announced_below_) {
        slot_table.release(frame->slot);
      } else {
        post(*frame, rows_ != nullptr ? rows_->new_value(row_, frame->slot) : 0);
      }
    }
    if (offered_ == before) return confirmed_ || rung_at_ != offered_;
    mailbox_.head().offered.store(offered_, std::memory_order_release);
    return true;
  }

  /// `reader` is null once the subscriber has left or been dropped.
  void reap(SlotTable& slot_table, Reader* reader) {
    const std::uint64_t claimed = mailbox_.head().returned;
    for (std::size_t most = mailbox_.returns(); returned_ < claimed && most > 0; --most) {
      const Mailbox::Return entry = mailbox_.return_at(returned_++);
      if (entry.slot >= lent_.size()) continue;
      if (reader != nullptr && reader->group != nullptr && (entry.flags & Mailbox::kJudged) == 0) {
        reader->group->judge(*reader->member, {lent_[entry.slot].sequence,
                                               static_cast<std::uint8_t>(entry.flags & Mailbox::kDone)});
      }
      const bool from_old_place = entry.slot == moved_ && (entry.flags & Mailbox::kSpare) == 0;
      if ((entry.flags & Mailbox::kPromised) != 0 && rows_ != nullptr && rows_->takes_promises() &&
          lent_[entry.slot].holds > 0)
        rows_->take_promise(row_, entry.slot, lent_[entry.slot].value);
      if ((entry.flags & Mailbox::kKept) == 0 && !from_old_place) end_loan(slot_table, entry.slot);
    }
  }

  /// Takes back the offers that the subscriber has not taken. It sets `taken` and then reads `withdrawn`.
  void withdraw(SlotTable& slot_table) {
    mailbox_.head().withdrawn = 1;
    const std::uint64_t oldest = offered_ - std::min<std::uint64_t>(offered_, offers_.size());
    for (std::uint64_t lane_sequence = std::max(taken(), oldest); lane_sequence < offered_; ++lane_sequence) {
      end_loan(slot_table, offers_[lane_sequence & (offers_.size() - 1)]);
    }
    if (moved_) end_loans(slot_table, *moved_);  // If it is copying that frame, it will throw the copy away.
  }

  /// The slot has moved to the spare place, so what the subscriber holds of it no longer keeps it from use.
  void move(SlotTable& slot_table, SlotId slot) {
    end_loans(slot_table, slot);
    moved_ = slot;
  }

  /// For a subscriber that can read nothing any more.
  void end_all(SlotTable& slot_table) {
    for (SlotId slot = 0; outstanding_ > 0; ++slot) end_loans(slot_table, slot);
  }

 private:
  static constexpr std::uint64_t kFetchAhead = 4;

  struct Lent {
    std::uint64_t sequence = 0;
    std::uint32_t holds = 0;
    std::uint32_t value = 0;  ///< Of its signals.
  };

  void post(const OutFrame& frame, std::uint32_t value) {
    engine::prefetch_for_writing(&mailbox_.offer(offered_ + kFetchAhead));
    Mailbox::Offer& offer = mailbox_.offer(offered_);
    offer.facts = Facts::of(frame.info);
    offer.slot = static_cast<std::uint16_t>(frame.slot);
    offer.attempt = frame.info.attempt;
    offer.value = value;
    offer.stamp.store(offered_ + 1, std::memory_order_release);
    offers_[offered_++ & (offers_.size() - 1)] = frame.slot;
    Lent& lent = lent_[frame.slot];
    lent.sequence = frame.info.sequence;
    lent.value = value & ~SignalTable::kAnnounced;
    if (lent.holds++ == 0) ++outstanding_;
  }

  void end_loan(SlotTable& slot_table, SlotId slot) {
    if (lent_[slot].holds == 0) return;
    slot_table.release(slot);
    if (--lent_[slot].holds == 0) --outstanding_;
  }

  void end_loans(SlotTable& slot_table, SlotId slot) {
    while (lent_[slot].holds > 0) end_loan(slot_table, slot);
  }

  Mailbox mailbox_;
  engine::SharedBuffer memory_;
  engine::Notifier notifier_;
  std::vector<SlotId> offers_;
  std::vector<Lent> lent_;  // By slot.
  std::optional<SlotId> moved_;
  std::uint64_t offered_ = 0;
  std::uint64_t rung_at_ = 0;  // The subscriber has been woken for so many.
  std::uint64_t returned_ = 0;
  std::uint32_t outstanding_ = 0;
  bool dozing_ = false;

  // For an early subscriber.
  EarlyRows* rows_ = nullptr;
  std::uint32_t row_ = 0;
  std::optional<engine::Fifo<std::uint64_t>> announced_;  // The sequence numbers that lack a verdict.
  std::uint64_t announced_below_ = 0;
  bool confirmed_ = false;  // Since the subscriber was last woken.
};

}  // namespace framecast::mcast::local
