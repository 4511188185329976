#pragma once

#include "engine/notifier.hpp"
#include "pipeline/channel/handshake.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::pipeline {

/// How a channel's ends find each other. The one whose name sorts first listens, and the other calls with the
/// ticket. Both leave the registry once they have met.
class Meeting : Immovable {
 public:
  /// Opens the listeners and registers. Throws.
  Meeting(Runtime& runtime, BlockPool& pool, const std::string& name, const std::string& peer,
          const ChannelOptions& options);
  ~Meeting() { runtime_.leases().drop(member_.id); }

  /// Blocks until the ends have greeted each other. Gives null if `stop` comes first, which must ring
  /// `notifier`. That outlives the meeting. Throws if they never can.
  std::unique_ptr<Pipe> hold(const std::stop_token& stop, const engine::Notifier& notifier);
  /// Leaves the registry, and closes the listeners that `hold` did not give.
  void part();

  // These are about the pipe that `hold` has given.
  [[nodiscard]] bool listens() const { return listens_; }
  [[nodiscard]] const Handshake& handshake() const { return handshake_; }
  [[nodiscard]] std::optional<unsigned> node() const { return localities_.at(met_.transport).node; }
  [[nodiscard]] engine::Address remote() const { return met_.address; }
  /// A listener on the same interface, unless `present` is still at that one's address. Throws.
  std::unique_ptr<Pipe> listen_anew(const Pipe* present);
  /// Lists a new listener in the registry, until `part`. Blocks; throws.
  void announce(const Pipe& listener);
  std::unique_ptr<Pipe> call_again(engine::Address remote);
  /// Tells where the listener is, whenever it is listed, until `stop`. Any thread may call it. Throws.
  void watch_listener(const std::stop_token& stop,
                      const std::function<void(engine::Address)>& on_address) const;
  /// Why the pipe is not of a better kind.
  [[nodiscard]] const std::string& passed_over() const { return passed_over_; }

 private:
  std::unique_ptr<Pipe> open(Transport transport, std::optional<engine::Address> remote,
                             const control::Grant& grant);
  std::unique_ptr<Pipe> open_at(Transport transport, const Locality& locality,
                                std::optional<engine::Address> remote, const control::Grant& grant);
  void listen(const control::Grant& grant);
  [[nodiscard]] control::Endpoint endpoint_of(Transport transport, const Pipe& listener) const;
  control::Admission enrol();
  void follow_rights();
  std::unique_ptr<Pipe> await_caller(const std::stop_token& stop, const engine::Notifier& notifier);
  std::unique_ptr<Pipe> call(const control::Member& listener, const control::Grant& grant,
                             const std::stop_token& stop, const engine::Notifier& notifier);

  Runtime& runtime_;
  BlockPool& pool_;
  std::string record_;
  bool listens_;
  Transport transport_;
  engine::Device& device_;
  control::Member member_;
  std::vector<std::unique_ptr<Pipe>> listeners_;
  std::optional<control::Grant> grant_;  // A listener's.
  Handshake handshake_;
  control::Endpoint met_;  // Where the two have met.
  control::MemberId listener_ = 0;
  control::Grant listeners_grant_;  // A caller's.
  std::map<Transport, Locality> localities_;
  std::string passed_over_;

  // From the thread that renews leases to a listener that waits.
  std::mutex mutex_;
  std::optional<control::Grant> latest_grant_;
  std::optional<Error> expulsion_;
  const engine::Notifier* waiter_ = nullptr;
};

}  // namespace framecast::pipeline
