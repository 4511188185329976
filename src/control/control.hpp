#pragma once

// The control plane as plain structs. proto/framecast/v1/control.proto documents each call.

#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <vector>

#include "control/counters.hpp"
#include "engine/basics.hpp"
#include "engine/net/address.hpp"
#include "engine/net/marking.hpp"
#include "framecast/core/description.hpp"

namespace framecast::control {

inline constexpr const char* kDefaultAddress = "127.0.0.1:7461";
inline constexpr const char* kEmbedded = "embedded";
inline constexpr Duration kLease = std::chrono::seconds(5);
inline constexpr Duration kReportInterval = std::chrono::seconds(1);

struct Endpoint {
  Transport transport = Transport::udp;
  engine::Address address{};
  std::uint32_t packet_bytes = 0;
  bool unicast = false;
};

struct Member {
  MemberId id = 0;
  std::string name{};
  std::string host{};
  std::string network{};
  std::vector<Endpoint> endpoints{};
  Counters counters{};
};

struct Stream {
  std::string name{};
  std::optional<Description> description{};
  std::vector<Member> publishers{};
  std::vector<Member> subscribers{};

  /// The frames that a subscriber has yet to finish with, as the publishers see it.
  [[nodiscard]] std::uint64_t lag_of(MemberId subscriber) const {
    std::uint64_t lag = 0;
    for (const Member& publisher : publishers) {
      const auto found = publisher.counters.lags.find(subscriber);
      if (found != publisher.counters.lags.end()) lag += found->second;
    }
    return lag;
  }
};

struct Grant {
  std::uint64_t key = 0;
  std::uint64_t ticket = 0;
  engine::Address rdma_group{};
  engine::Address udp_group{};
  engine::Marking marking{};

  [[nodiscard]] engine::Address group(Transport transport) const {
    return transport == Transport::rdma ? rdma_group : udp_group;
  }
  bool operator==(const Grant&) const = default;
};

/// A member's request to be in a stream. With a description it is a publisher's.
struct Enrolment {
  std::string stream{};
  Member member{};
  std::optional<Description> description{};
  std::optional<Grant> grant{};
  std::optional<MemberId> wanted{};  ///< The one publisher whose grant a subscriber needs.
  std::string owner{};               ///< The client, as the daemon knows it.
};

struct Admission {
  std::map<MemberId, Grant> grants{};  ///< A publisher gets its own, and a subscriber every publisher's.
  std::uint32_t waiting = 0;
};

using Reports = std::map<MemberId, Counters>;

/// A way to a registry. Thread-safe; every call may block, and throws Error.
class Control : Immovable {
 public:
  /// Returns true when it has seen enough.
  using Watcher = std::function<bool(const Stream&)>;

  virtual ~Control() = default;

  /// Where the registry is. The route to it chooses a publisher's interface.
  [[nodiscard]] virtual engine::Address address() const = 0;
  /// For messages, such as "the daemon at 10.0.0.1:7461".
  [[nodiscard]] virtual std::string name() const = 0;
  virtual Admission enrol(const Enrolment& enrolment) = 0;
  virtual void leave(MemberId member) = 0;
  /// Returns the members that must enrol again.
  virtual std::vector<MemberId> report(const Reports& reports) = 0;
  /// All streams if `name` is empty.
  virtual std::vector<Stream> list(const std::string& name) = 0;
  /// Runs until the watcher has seen enough, or `stop` is requested.
  virtual void watch(const std::string& name, const std::stop_token& stop, const Watcher& watcher) = 0;
};

}  // namespace framecast::control
