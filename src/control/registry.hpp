#pragma once

#include <set>
#include <unordered_map>

#include "control/control.hpp"

namespace framecast::control {

/// Streams, their members and their group addresses. It does no I/O, reads no clock and takes no lock.
class Registry {
 public:
  /// Told the name of each stream whose publishers have changed.
  using Observer = std::function<void(const std::string&)>;

  explicit Registry(Observer observer) : observer_(std::move(observer)) {}

  Admission enrol(const Enrolment& enrolment, Time now);
  void leave(MemberId member);
  std::vector<MemberId> report(const Reports& reports, Time now);
  /// Removes the members whose lease has run out.
  void expire(Time now);

  [[nodiscard]] std::vector<Stream> list(const std::string& name) const;
  /// The stream without its subscribers. One that does not exist has only its name.
  [[nodiscard]] Stream view(const std::string& name) const;

 private:
  struct Record {
    std::map<MemberId, Grant> grants;  // By publisher.
    std::optional<Description> description;
    std::map<MemberId, Member> publishers;
    std::map<MemberId, Member> subscribers;
  };
  struct Lease {
    std::string stream;
    Time expiry;
  };

  void check(const Enrolment& enrolment) const;
  Grant new_grant();

  Observer observer_;
  std::map<std::string, Record> streams_;
  std::unordered_map<MemberId, Lease> leases_;
  std::multiset<std::uint32_t> groups_;
};

}  // namespace framecast::control
