#include "engine/crypto/keyring.hpp"

#include <algorithm>

namespace framecast::engine {

Keyring::Keyring(std::span<const Key> keys, Time now) {
  for (const Key& key : keys) add(key, now);
  for (Entry& entry : entries_) entry.sealing_from = Time::min();
}

void Keyring::add(const Key& key, Time now) {
  const std::lock_guard lock(mutex_);
  if (!had_.insert(key.id).second) return;
  std::erase_if(entries_, [&](const Entry& entry) { return entry.accepted_until <= now; });
  if (!entries_.empty()) entries_.back().accepted_until = now + kNotice + kOverlap;
  entries_.push_back({key, now + kNotice});
  settled_ = 0;
  newest_ = key.id;
}

bool Keyring::has_had(std::uint32_t id) {
  const std::lock_guard lock(mutex_);
  return had_.contains(id);
}

Key Keyring::for_sealing(Time now) {
  const std::lock_guard lock(mutex_);
  auto entry = entries_.end() - 1;
  while (entry != entries_.begin() && entry->sealing_from > now) --entry;
  if (entry->key.id == newest_) settled_ = entry->key.id;
  return entry->key;
}

std::optional<Secret> Keyring::for_unsealing(std::uint32_t id, Time now) {
  const std::lock_guard lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.key.id == id && now < entry.accepted_until) return entry.key.secret;
  }
  return std::nullopt;
}

}  // namespace framecast::engine
