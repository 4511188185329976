#include "control/letterboxes.hpp"

#include <fmt/format.h>

#include <cstring>
#include <mutex>

#include "control/rules.hpp"
#include "engine/host.hpp"
#include "engine/net/unix.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::control {
namespace {

// What a publisher leaves at each letterbox.
struct Letter {
  MemberId publisher;
  std::uint64_t source;
  std::array<char, limits::kNameBytes + 1> name;
  std::array<char, limits::kNameBytes + 1> stream;
};

// A stream's name can be longer than a socket's, so this has its hash. The subscribers of all patterns share
// a few.
std::vector<std::string> letterbox_names(const std::string& stream) {
  constexpr std::size_t kPatternLetterboxes = 64;
  const bool pattern = is_pattern(stream);
  const std::string prefix =
      fmt::format("framecast/subscriber/{}/{:016x}/", geteuid(), hash_name(pattern ? "*" : stream));
  std::vector<std::string> names(pattern ? kPatternLetterboxes : limits::kSubscribers);
  for (std::size_t rank = 0; rank < names.size(); ++rank) names[rank] = prefix + std::to_string(rank);
  return names;
}

// The kernel keeps each call, with what was said on it, for as long as the subscriber is stopped.
class Letterbox {
 public:
  // It has no socket if all the names are taken, which is more subscribers than a publisher serves.
  Letterbox(const std::string& stream, MemberId owner) {
    const std::vector<std::string> names = letterbox_names(stream);
    for (std::size_t step = 0; step < names.size() && !listener_; ++step)
      listener_ = engine::listen_unix(names[(owner + step) % names.size()], SOCK_SEQPACKET);
  }

  // Gives all that have come and have not been taken out.
  std::vector<PastRun>& letters() {
    std::erase_if(callers_, [this](engine::UnixConnection& caller) { return read(caller); });
    while (engine::Fd socket = listener_ ? engine::accept_unix(listener_) : engine::Fd()) {
      if (engine::peer_credentials(socket).uid != geteuid()) continue;
      engine::UnixConnection caller(std::move(socket), sizeof(Letter));
      if (!read(caller)) callers_.push_back(std::move(caller));
    }
    return letters_;
  }

 private:
  // Returns whether the call is over.
  bool read(engine::UnixConnection& caller) {
    const std::optional<ConstBytes> message = caller.receive();
    if (Letter letter{}; message && message->size() == sizeof letter) {
      std::memcpy(&letter, message->data(), sizeof letter);
      letter.name.back() = letter.stream.back() = '\0';
      letters_.push_back({letter.publisher, letter.name.data(), letter.source, {}, letter.stream.data()});
    }
    return message || !caller.fault().empty();
  }

  engine::Fd listener_;
  std::vector<engine::UnixConnection> callers_;
  std::vector<PastRun> letters_;
};

class LetterboxControl final : public Control {
 public:
  explicit LetterboxControl(std::unique_ptr<Control> registry) : registry_(std::move(registry)) {}

  [[nodiscard]] engine::Address address() const override { return registry_->address(); }
  [[nodiscard]] std::string name() const override { return registry_->name(); }

  Admission enrol(const Enrolment& enrolment) override {
    if (is_channel_record(enrolment.stream)) return registry_->enrol(enrolment);
    return enrolment.description ? enrol_publisher(enrolment) : enrol_subscriber(enrolment);
  }

  void leave(MemberId member) override {
    {
      const std::lock_guard lock(mutex_);
      letterboxes_.erase(member);
      audiences_.erase(member);
    }
    registry_->leave(member);
  }

  std::vector<MemberId> report(const Reports& reports) override {
    std::vector<MemberId> to_enrol = registry_->report(reports);
    const std::lock_guard lock(mutex_);
    for (auto& [id, letterbox] : letterboxes_) {
      if (reports.contains(id) && !letterbox.letters().empty()) to_enrol.push_back(id);
    }
    return to_enrol;
  }

  std::vector<Stream> list(const std::string& name) override { return registry_->list(name); }

  void watch(const std::string& name, const std::stop_token& stop, const Watcher& watcher) override {
    registry_->watch(name, stop, watcher);
  }

 private:
  Admission enrol_subscriber(const Enrolment& enrolment) {
    const MemberId id = enrolment.member.id;
    std::unique_lock lock(mutex_);
    letterboxes_.try_emplace(id, enrolment.stream, id);
    lock.unlock();
    Admission admission = registry_->enrol(enrolment);
    lock.lock();
    if (const auto letterbox = letterboxes_.find(id); letterbox != letterboxes_.end())
      std::ranges::move(std::exchange(letterbox->second.letters(), {}),
                        std::back_inserter(admission.past_runs));
    return admission;
  }

  // Only the registry can say which patterns match a stream, so a publisher waits until it has heard of them
  // all. Those that are stopped get its letter, if it has one.
  bool lacks_patterns(const Letter* letter) {
    std::size_t awake = 0;
    engine::connect_each_unix(letterbox_names("*"), SOCK_SEQPACKET, [&](std::size_t, engine::Fd socket) {
      const ucred owner = engine::peer_credentials(socket);
      if (owner.uid != geteuid()) return;
      if (!engine::is_stopped(owner.pid)) {
        ++awake;
      } else if (letter != nullptr) {
        engine::UnixConnection(std::move(socket), 0).send(std::as_bytes(std::span(letter, 1)));
      }
    });
    if (awake == 0) return false;
    std::size_t listed = 0;
    for (const Stream& stream : registry_->list(""))
      listed += is_pattern(stream.name) ? stream.subscribers.size() : 0;
    return listed < awake;
  }

  // The first call looks for letterboxes and leaves the letter. Later ones count those that are still there.
  Admission enrol_publisher(const Enrolment& enrolment) {
    const Member& publisher = enrolment.member;
    if (publisher.endpoints.empty()) return registry_->enrol(enrolment);
    Letter letter{publisher.id, publisher.source, {}, {}};
    publisher.name.copy(letter.name.data(), limits::kNameBytes);
    enrolment.stream.copy(letter.stream.data(), limits::kNameBytes);
    std::unique_lock lock(mutex_);
    const bool known = audiences_.contains(publisher.id);
    lock.unlock();
    const bool uncertain = lacks_patterns(known ? nullptr : &letter);
    Admission admission = registry_->enrol(enrolment);
    if (uncertain) admission.waiting = UINT32_MAX;

    lock.lock();
    const auto audience = audiences_.find(publisher.id);
    const bool first = audience == audiences_.end();
    const std::vector<std::string> names = first ? letterbox_names(enrolment.stream) : audience->second;
    std::vector<std::string> awake;
    engine::connect_each_unix(names, SOCK_SEQPACKET, [&](std::size_t place, engine::Fd socket) {
      const ucred owner = engine::peer_credentials(socket);
      if (owner.uid != geteuid()) return;
      if (first) engine::UnixConnection(std::move(socket), 0).send(std::as_bytes(std::span(&letter, 1)));
      if (!engine::is_stopped(owner.pid)) awake.push_back(names[place]);
    });
    admission.waiting = std::max(admission.waiting, static_cast<std::uint32_t>(awake.size()));
    audiences_[publisher.id] = std::move(awake);
    return admission;
  }

  std::unique_ptr<Control> registry_;
  std::mutex mutex_;
  std::map<MemberId, Letterbox> letterboxes_;               // By subscriber.
  std::map<MemberId, std::vector<std::string>> audiences_;  // By publisher: the letterboxes that it counts.
};

}  // namespace

std::shared_ptr<Control> with_letterboxes(std::unique_ptr<Control> registry) {
  return std::make_shared<LetterboxControl>(std::move(registry));
}

}  // namespace framecast::control
