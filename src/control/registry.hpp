#pragma once

#include <set>
#include <unordered_map>

#include "control/control.hpp"
#include "control/group_pool.hpp"
#include "control/past_runs.hpp"

namespace framecast::control {

/// Streams, their members and their group addresses. It does no I/O, reads no clock and takes no lock.
class Registry {
 public:
  /// Told the stream and the id of each publisher that has come, changed or gone.
  using Observer = std::function<void(const std::string&, MemberId)>;
  /// Given a line, fit for a log, for each member that comes or goes.
  using Journal = std::function<void(std::string_view)>;

  using MayStay = std::function<bool(const std::string& owner, const std::string& stream, bool publishes)>;

  explicit Registry(Observer observer, const Network& network = {}, Journal journal = {})
      : observer_(std::move(observer)), network_(network), journal_(std::move(journal)) {}

  Admission enrol(const Enrolment& enrolment, Time now);

  // The three steps of `enrol`, for a registry that mirrors a shared one.

  /// Throws if it must be refused. Otherwise gives it with the grant that a publisher should have.
  [[nodiscard]] Enrolment approve(Enrolment enrolment) const;
  void put(const Enrolment& approved, Time now, Time expiry);
  /// Throws `unreachable` if the member has left since it was put.
  [[nodiscard]] Admission admit(const Enrolment& enrolment, Time now) const;

  /// Does nothing for a member that is not there.
  void leave(MemberId member, std::string_view why = "left");
  /// Has members enrol again after their next report: all, or only the publishers that are sealed.
  void recall(bool all);
  /// For a member whose enrolment has just been approved.
  void end_recall(MemberId member);
  /// Ends the leases of the members that may not stay, and gives them with their owners.
  std::map<MemberId, std::string> expel(const MayStay& may_stay, Time now);
  /// Gives the members that it does not know, or not as `owner`'s, and those that are invited or recalled.
  std::vector<MemberId> report(const Reports& reports, Time now, const std::string& owner = {});
  /// How long these members' client may wait until its next report.
  [[nodiscard]] Duration interval_for(const Reports& reports) const;
  /// The members whose lease has run out.
  [[nodiscard]] std::vector<MemberId> expired(Time now) const;
  /// Removes them.
  void expire(Time now);

  [[nodiscard]] bool owns(const std::string& owner, MemberId member) const;
  /// Of the records that `Control::list` gives.
  [[nodiscard]] std::vector<std::string> names(const std::string& wanted) const;
  [[nodiscard]] std::vector<Stream> list(const std::string& name) const;
  /// The stream without its subscribers. One that does not exist has only its name.
  [[nodiscard]] Stream view(const std::string& name) const;
  /// The same with only these publishers, as far as they are there.
  [[nodiscard]] Stream view(const std::string& name, const std::vector<MemberId>& publishers) const;

 private:
  struct Record {
    std::map<MemberId, Grant> grants;       // By publisher.
    std::map<MemberId, Member> publishers;  // Each with its description.
    std::vector<MemberId> arrivals;         // Of those, oldest first.
    std::map<MemberId, Member> subscribers;
    std::set<MemberId> inviters;  // Of those.

    [[nodiscard]] std::vector<Invitation> invitations_to(MemberId publisher) const;
  };
  struct Lease {
    std::string stream;
    std::string owner;
    Time since;
    Time expiry;
    std::uint64_t weight = 0;  ///< Its part of its client, of `kClientWeight`.
    bool recalled = false;
    engine::Key old_key{};  ///< A publisher's, which it may still be sealing with.
    Time old_key_until{};
  };

  [[nodiscard]] bool has(const Enrolment& enrolment) const;
  void check(const Enrolment& enrolment) const;
  [[nodiscard]] std::uint32_t waiting_for(const std::string& stream, Time now) const;
  [[nodiscard]] Grant new_grant(std::uint32_t stripe_groups) const;
  void put_grant(const Enrolment& approved, Record& record, Lease& lease, Time now);
  void offer(const Enrolment& subscriber, MemberId publisher, Grant grant, Admission& admission,
             Time now) const;
  void note(const Lease& lease, const Member& member, bool publishes, std::string_view what) const;

  Observer observer_;
  Network network_;
  Journal journal_;
  std::map<std::string, Record> streams_;
  std::set<std::string> patterns_;  // Of those. They have subscribers alone.
  std::unordered_map<MemberId, Lease> leases_;
  GroupPool groups_;
  std::size_t publishers_ = 0;
  PastRuns past_runs_;
  std::uint64_t weight_ = 0;  // Of all leases.
};

}  // namespace framecast::control
