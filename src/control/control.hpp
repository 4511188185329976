#pragma once

// The control plane as plain structs. proto/framecast/v1/control.proto documents each call.

#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <vector>

#include "control/counters.hpp"
#include "engine/basics.hpp"
#include "engine/crypto/keyring.hpp"
#include "engine/net/address.hpp"
#include "engine/net/marking.hpp"
#include "framecast/core/description.hpp"
#include "framecast/core/error.hpp"

namespace framecast::control {

inline constexpr const char* kDefaultAddress = "127.0.0.1:7461";
inline constexpr const char* kEmbedded = "embedded";
inline constexpr Duration kLease = std::chrono::seconds(5);
inline constexpr Duration kReportInterval = std::chrono::seconds(1);

inline constexpr std::size_t kMaxAlternatives = 32;
inline constexpr std::size_t kMaxRails = 4;
inline constexpr std::size_t kMaxStripeGroups = 256;

struct Endpoint {
  Transport transport = Transport::udp;
  engine::Address address{};
  std::uint32_t packet_bytes = 0;
  bool unicast = false;
  bool readable = false;
  std::vector<engine::Address> alternatives{};  ///< The same port at the host's other addresses.
  std::uint32_t extension_bytes = 0;
  std::uint32_t stripes = 0;
  std::uint16_t lead_port = 0;
  std::vector<engine::Address> rails{};  ///< The lead on each, which does without the previous one.
  bool sealed = false;
  std::uint32_t partition_bytes = 0;

  bool operator==(const Endpoint&) const = default;
};

/// A subscriber's request to be called by a publisher that it cannot reach.
struct Invitation {
  MemberId publisher = 0;
  engine::Address address{};
  std::uint64_t secret = 0;
};

struct Member {
  MemberId id = 0;
  std::string name{};
  std::string host{};
  std::string network{};
  std::vector<Endpoint> endpoints{};
  Counters counters{};
  std::uint64_t source = 0;
  std::uint64_t process = 0;
  std::optional<Description> description{};
  std::vector<Invitation> invitations{};  ///< Never listed.
  std::uint32_t key_id = 0;               ///< A publisher's, as the registry lists it.

  /// A process may open a stream's next run while its last is still open, as a notebook does.
  [[nodiscard]] bool shares_process(const Member& other) const {
    return process != 0 && process == other.process;
  }
};

/// FNV-1a, which every build agrees on.
constexpr std::uint64_t hash_name(std::string_view name, std::uint64_t hash = 0xCBF29CE484222325) {
  for (const char letter : name) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001B3;
  return hash;
}

/// The id by which the subscriber of a pattern joins one of its streams. The registry then sees that it has.
constexpr MemberId member_for(MemberId of_pattern, std::string_view stream) {
  return hash_name(stream, of_pattern);
}

struct Stream {
  std::string name{};
  std::optional<Description> description{};
  std::vector<Member> publishers{};
  std::vector<Member> subscribers{};

  [[nodiscard]] const std::optional<Description>& description_of(const Member& publisher) const {
    return publisher.description ? publisher.description : description;
  }

  /// Takes in a view of it that lists only the publishers that have come or changed.
  void apply(Stream changes, const std::vector<MemberId>& gone) {
    std::erase_if(publishers, [&](const Member& one) { return std::ranges::count(gone, one.id) > 0; });
    for (Member& publisher :
         std::span(publishers).first(description == changes.description ? 0 : publishers.size())) {
      publisher.description = description_of(publisher);
      if (publisher.description == changes.description) publisher.description.reset();
    }
    name = std::move(changes.name);
    description = std::move(changes.description);
    const std::size_t known = publishers.size();
    for (Member& publisher : changes.publishers) {
      const std::span old = std::span(publishers).first(known);
      const auto found = std::ranges::find(old, publisher.id, &Member::id);
      (found == old.end() ? publishers.emplace_back() : *found) = std::move(publisher);
    }
  }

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
  std::uint32_t stripe_groups = 0;  ///< After `udp_group`, for stripes on rdma and for partitions.
  std::uint32_t key_id = 0;
  std::vector<engine::Key> keys{};  ///< A daemon's mirror of etcd may lack them for a moment.
  std::uint64_t audience = 0;
  std::vector<std::uint64_t> tickets{};
  bool no_multicast = false;

  [[nodiscard]] bool sealed() const { return key_id != 0; }
  [[nodiscard]] bool lacks_key() const { return sealed() && keys.empty(); }
  /// A new one. Null if it is not sealed.
  [[nodiscard]] std::shared_ptr<engine::Keyring> keyring() const {
    if (lacks_key()) throw Error(ErrorCode::invalid_argument, "a sealed grant has no key");
    return sealed() ? std::make_shared<engine::Keyring>(keys, Clock::now()) : nullptr;
  }
  /// What an RC connection request shows. That is in the clear, but a sealed end has nothing to READ.
  [[nodiscard]] std::uint64_t rc_ticket() const { return sealed() ? key : ticket; }
  /// For a sender or a listener at the address `own`.
  [[nodiscard]] engine::Address group(Transport transport, const engine::Address& own) const {
    engine::Address address = transport == Transport::rdma ? rdma_group : udp_group;
    constexpr std::array<std::uint8_t, 12> kOrganisationLocal{0xff, 0x18};
    if (own.is_ipv6()) std::ranges::copy(kOrganisationLocal, address.ip.begin());
    return address;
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
  std::uint32_t stripe_groups = 0;   ///< What a publisher wants in a new grant.
  bool seals = false;                ///< The daemon's choice for a new grant.
  std::uint64_t audience = 0;        ///< As in a grant, by the daemon's present settings.
};

/// A publisher that a subscriber may have missed while it was away.
struct PastRun {
  MemberId publisher = 0;
  std::string name{};
  std::uint64_t source = 0;
  Duration age{};        ///< Since it came, or less.
  std::string stream{};  ///< For the subscriber of a pattern.
};

struct Admission {
  std::map<MemberId, Grant> grants{};  ///< A publisher gets its own, and a subscriber every publisher's.
  std::uint32_t waiting = 0;
  std::string same_source{};
  std::vector<Invitation> invitations{};  ///< For a publisher.
  std::vector<PastRun> past_runs{};       ///< For a subscriber.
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
  /// The one that a daemon has shown, as PEM text. Empty without TLS.
  [[nodiscard]] virtual std::string certificate() const { return {}; }
  virtual Admission enrol(const Enrolment& enrolment) = 0;
  virtual void leave(MemberId member) = 0;
  /// Returns the members that must enrol again: those that it does not know, and those for which it has news.
  virtual std::vector<MemberId> report(const Reports& reports) = 0;
  /// How long the last report may stand. A daemon with very many clients makes it longer.
  [[nodiscard]] virtual Duration report_interval() const { return kReportInterval; }
  /// All streams if `name` is empty, and those that it matches if it is a pattern.
  virtual std::vector<Stream> list(const std::string& name) = 0;
  /// Runs until the watcher has seen enough, or `stop` is requested.
  virtual void watch(const std::string& name, const std::stop_token& stop, const Watcher& watcher) = 0;
};

}  // namespace framecast::control
