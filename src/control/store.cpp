#include "control/store.hpp"

#include "framecast/core/error.hpp"

namespace framecast::control {

Store::Store(const Network& network, Registry::Journal journal)
    : registry_(
          [this](const std::string& name, MemberId publisher) {
            if (observer_) observer_(name, publisher);
          },
          network, std::move(journal)) {}

Registry& Store::registry() {
  if (!outage_.empty()) throw Error(ErrorCode::unreachable, outage_, ErrorCause::no_etcd);
  return registry_;
}

std::string Store::outage() {
  const Lock held = lock();
  return outage_;
}

Admission Store::enrol(const Enrolment& enrolment) {
  const Lock held = lock();
  return registry().enrol(enrolment, Clock::now());
}

void Store::leave(MemberId member, const std::string& owner, Parting parting) {
  const Lock held = lock();
  if (registry().owns(owner, member)) registry().leave(member, parting == Parting::left ? "left" : "hung up");
}

std::vector<MemberId> Store::report(const Reports& reports, const std::string& owner) {
  const Lock held = lock();
  return registry().report(reports, Clock::now(), owner);
}

void Store::expire() {
  const Lock held = lock();
  registry().expire(Clock::now());
}

std::map<MemberId, std::string> Store::review(const Registry::MayStay& may_stay) {
  const Lock held = lock();
  registry_.recall(true);
  return registry_.expel(may_stay, Clock::now());
}

void Store::for_each(const std::string& name, const std::function<void(Stream&&)>& visit) {
  Lock held = lock();
  for (const std::string& each : registry().names(name)) {
    std::vector<Stream> found = registry().list(each);
    held.unlock();
    if (!found.empty()) visit(std::move(found.front()));
    held.lock();
  }
}

}  // namespace framecast::control
