#pragma once

#include <functional>
#include <list>

#include "cli/commands.hpp"
#include "cli/report.hpp"
#include "cli/waiting.hpp"

namespace framecast::cli {

/// After a signal, so long is spent on sending a sensor's queued datagrams. The rest are counted as lost.
inline constexpr Duration kLastDatagrams = std::chrono::seconds(1);

/// One publisher of `pub` or `replay`. Its waits end at a signal.
struct Output {
  std::string stream;
  Publisher publisher;
  std::uint64_t source;
  Waiting waiting{stream};
  bool ending = false;

  /// Waits for as long as it takes. Gives nothing after a signal.
  std::optional<Slot> await_slot();
  /// Waits for no subscriber. `failure` is empty if its source ended well.
  void end(const std::string& failure);
};

/// The publishers of `pub` or `replay`, from their opening until their subscribers have everything.
class Publishing {
 public:
  Publishing(const SendArguments& arguments, bool live) : arguments_(arguments), live_(live) {}

  /// It lasts until the first `open` after its `end`.
  Output& open(const std::string& stream, const Description& description, std::uint64_t source);
  /// Waits for those that the arguments ask for. Throws at the timeout.
  void await_subscribers(Output& output) const;
  /// Waits for the lossless subscribers of another publisher of its stream, or for a signal.
  void await_audience_of(const Output& other, Output& output);
  /// Runs `send`, and then finishes and closes the publishers. If it throws, they are told why first.
  void run(const std::function<void()>& send);

  /// By stream, of the publishers that have closed.
  [[nodiscard]] const std::map<std::string, Sending>& sent() const { return sent_; }

 private:
  const Client& client();
  std::uint64_t lossless_listed(const std::string& stream);
  void close(Output& output, const Result<>& finished);

  const SendArguments& arguments_;
  bool live_;
  std::optional<Client> client_;
  std::list<Output> outputs_;
  std::map<std::string, Sending> sent_;
  std::string failure_;  // The first.
};

}  // namespace framecast::cli
