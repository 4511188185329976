#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "engine/crypto/primitives.hpp"

namespace framecast::engine {

struct Key {
  std::uint32_t id = 0;  ///< Random, not zero, and no secret.
  Secret secret{};

  bool operator==(const Key&) const = default;
};

/// One publisher's key, and for a moment the one that it replaces. Thread-safe.
class Keyring : Immovable {
 public:
  /// A new key is not sealed with for so long, so that the other ends can fetch it.
  static constexpr Duration kNotice = std::chrono::seconds(2);
  /// The one before it is accepted for so much longer.
  static constexpr Duration kOverlap = std::chrono::seconds(2);

  /// Oldest first. It seals with the last at once.
  Keyring(std::span<const Key> keys, Time now);

  /// Does nothing for a key that it has had.
  void add(const Key& key, Time now);
  [[nodiscard]] bool has_had(std::uint32_t id);

  Key for_sealing(Time now);
  std::optional<Secret> for_unsealing(std::uint32_t id, Time now);

  // These take no lock. If they hold, the calls above would give this key.
  [[nodiscard]] bool seals_with(std::uint32_t id) const { return id != 0 && id == settled_; }
  [[nodiscard]] bool is_newest(std::uint32_t id) const { return id == newest_; }

 private:
  struct Entry {
    Key key;
    Time sealing_from;
    Time accepted_until = kNever;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::set<std::uint32_t> had_;
  std::atomic<std::uint32_t> newest_ = 0;
  std::atomic<std::uint32_t> settled_ = 0;  // The same, once its notice is over.
};

}  // namespace framecast::engine
