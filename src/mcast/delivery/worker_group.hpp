#pragma once

#include <list>
#include <memory>

#include "mcast/delivery/ledger.hpp"
#include "mcast/delivery/loss_reports.hpp"
#include "mcast/delivery/slot_table.hpp"

namespace framecast::mcast {

/// Gives each frame to one member at a time, and holds its slot until one has marked it done.
class WorkerGroup : Immovable {
 public:
  struct Job {
    OutFrame frame;
    std::uint16_t strikes = 0;  ///< Rejections and deaths.
    std::uint64_t last_member = 0;
  };

  struct Member {
    std::uint64_t id;
    std::size_t depth;
    std::vector<Job> jobs{};  ///< Awaiting a verdict, in the order given.
    std::size_t taken = 0;    ///< The first so many have gone to its transport.
    std::uint64_t verdicts = 0;
    std::uint64_t served_at = 0;
    LossReports::Courier courier{};
  };

  /// Adds one to `given_up` for each frame that it closes undone. It starts out firm.
  WorkerGroup(SlotTable& slot_table, std::uint64_t first_ordinal, std::uint64_t first_sequence,
              std::uint16_t attempts, std::uint64_t& given_up);
  ~WorkerGroup() { dissolve(); }

  /// A firm group holds every frame from its arrival. Any other holds only those that members are working on,
  /// and has up to `max_jobs` of them. It must be told of each frame that is to be overwritten.
  void set_terms(bool firm, std::uint64_t max_jobs);
  /// Gives up the frames up to this ordinal that no member has been given.
  void abandon_through(std::uint64_t ordinal, Missed::Cause cause);
  /// Enters frames in its account as lost, and has a member told.
  void lose(const GroupLoss& loss);

  Member& add(std::size_t depth);
  /// Its frames go to the others. If it `died`, the oldest of them takes the blame.
  void remove(Member& member, bool died);
  /// The caller gets a hold of its own on the frame's slot.
  const OutFrame* take(Member& member);
  void judge(Member& member, const Verdict& verdict);
  /// Gives up every frame. It must have no member, and gets none again.
  void dissolve();

  [[nodiscard]] bool dissolved() const { return !cursor_; }
  [[nodiscard]] bool firm() const { return cursor_ && cursor_->kind() == Cursor::Kind::firm; }
  [[nodiscard]] std::size_t members() const { return members_.size(); }
  [[nodiscard]] std::uint16_t attempts() const { return attempts_; }
  /// The first frame that no member has been given.
  [[nodiscard]] std::uint64_t next_ordinal() const {
    return cursor_ ? cursor_->next_ordinal() : slot_table_.head();
  }
  /// Before this ordinal, the member has taken all that it gets at the first attempt.
  [[nodiscard]] std::uint64_t passed(const Member& member) const;
  /// Frames that are neither done nor given up.
  [[nodiscard]] std::uint64_t unfinished() const { return slot_table_.head() - next_ordinal() + open_jobs_; }
  [[nodiscard]] std::uint64_t redelivered() const { return redelivered_; }
  Ledger& ledger() { return ledger_; }
  LossReports& reports() { return reports_; }

 private:
  void assign();
  OutFrame take_next();
  Member* idlest(std::uint64_t except);
  void give(Member& member, Job job);
  void retry(Job job, bool blamed);
  void close(const Job& job, std::optional<Missed::Cause> loss);

  SlotTable& slot_table_;
  std::uint64_t& given_up_;
  std::unique_ptr<Cursor> cursor_;
  std::uint16_t attempts_;
  std::list<Member> members_;
  std::vector<Job> retries_;
  Ledger ledger_;
  LossReports reports_;
  std::uint64_t max_jobs_ = UINT64_MAX;
  std::uint64_t open_jobs_ = 0;
  std::uint64_t redelivered_ = 0;
  std::uint64_t ticks_ = 0;
};

}  // namespace framecast::mcast
