#pragma once

#include "engine/bell.hpp"
#include "pipeline/channel/reconnector.hpp"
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

  /// Blocks until the ends have greeted each other. Gives null if `stop` comes first, which must ring `bell`.
  /// Throws if they never can.
  std::unique_ptr<Pipe> hold(const std::stop_token& stop, const engine::Bell& bell);
  /// Leaves the registry, and listens no more but for the end that `hold` has met by this pipe. It must
  /// outlive the result.
  Reconnector part(Pipe& pipe);
  /// Of the card that a pipe of this kind was opened on.
  std::optional<unsigned> node(Transport transport) { return nodes_[transport]; }
  /// Why the pipe is not of a better kind.
  [[nodiscard]] const std::string& passed_over() const { return passed_over_; }

 private:
  std::unique_ptr<Pipe> open(Transport transport, std::optional<engine::Address> remote,
                             const control::Grant& grant);
  void listen(const control::Grant& grant);
  control::Admission enrol();
  std::unique_ptr<Pipe> await_caller(const std::stop_token& stop, const engine::Bell& bell);
  std::unique_ptr<Pipe> call(const control::Member& listener, const control::Grant& grant,
                             const std::stop_token& stop, const engine::Bell& bell);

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
  Reconnector::Dial dial_;  // A caller's way to the listener that answered.
  std::map<Transport, std::optional<unsigned>> nodes_;
  std::string passed_over_;
};

}  // namespace framecast::pipeline
