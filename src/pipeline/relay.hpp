#pragma once

#include "pipeline/relay_branch.hpp"
#include "pipeline/subscribe/core.hpp"

namespace framecast::pipeline {

/// Publishes one stream's frames again from the very slots that they landed in, with a publisher for each of
/// the stream's. One thread at a time.
class Relay : Immovable {
 public:
  struct Plan {
    std::string from;
    SubscriberOptions input;
    std::string to;
    /// The description, the memory, the window and `live` come from the input. It is `patient` only if that
    /// is too.
    PublisherOptions output;
    std::size_t wait_for = 0;
  };

  Relay(const Client& upstream, const Client& downstream, Plan plan);
  ~Relay();

  /// Passes on one frame or event.
  Result<> step(Timeout timeout);
  /// Ends the input, and waits for the output's subscribers. `failure` is empty if nothing went wrong.
  Result<> finish(const std::string& failure, Timeout timeout);

  StreamCore& input() { return input_; }
  /// Those of the output's latest publisher.
  [[nodiscard]] const std::vector<Path>& paths() const { return paths_; }
  /// Closes the output, and gives the subscribers that it has abandoned and the frames that it gave up.
  PublisherStats close();

 private:
  using Branch = RelayBranch;

  Branch& branch_for(const std::shared_ptr<Connection>& connection);
  Result<> take(Timeout timeout);
  void end(std::unique_ptr<Branch> branch, const mcast::Ending& ending);
  void count_losses(Branch& branch);
  void pass_on(const Event& event, std::optional<Time> crashed_at);
  bool finished(Branch& branch, Timeout timeout);

  std::shared_ptr<Runtime> downstream_;
  Plan plan_;
  StreamCore input_;
  std::map<std::uint64_t, std::unique_ptr<Branch>> branches_;  // By the input's epoch.
  std::vector<std::unique_ptr<Branch>> finishing_;
  std::unique_ptr<Branch> resting_;  // Its source has finished, and it stays until the next one's is open.
  bool input_ended_ = false;
  std::optional<Delivered> pending_;  // Until its branch is ready.
  std::vector<Path> paths_;
  PublisherStats losses_;
  std::string failure_;  // The output's first.
};

}  // namespace framecast::pipeline
