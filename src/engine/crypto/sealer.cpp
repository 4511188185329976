#include "engine/crypto/sealer.hpp"

#include <cstring>

namespace framecast::engine {

Seal Seal::at(const std::byte* place) {
  Seal seal{};
  std::memcpy(&seal, place, sizeof seal);
  return seal;
}

void Sealer::seal(ConstBytes clear, std::initializer_list<Aead::Part> parts, std::byte* seal) {
  if (!cipher_ || !keys_->seals_with(key_id_)) {
    const Key key = keys_->for_sealing(Clock::now());
    if (!cipher_ || key.id != key_id_) cipher_.emplace(derive(key.secret, context_));
    key_id_ = key.id;
  }
  Seal made{key_id_, counter_++, {}};
  cipher_->encrypt(made.counter, clear, parts, made.tag.data());
  std::memcpy(seal, &made, sizeof made);
}

Aead* Unsealer::cipher_for(std::uint32_t key_id) {
  const auto known = std::ranges::find(ciphers_, key_id, &std::pair<std::uint32_t, Aead>::first);
  if (known != ciphers_.end() && keys_->is_newest(key_id)) return &known->second;
  const Time now = Clock::now();
  const std::optional<Secret> secret = keys_->for_unsealing(key_id, now);
  if (!secret) return nullptr;
  if (known != ciphers_.end()) return &known->second;
  std::erase_if(ciphers_, [&](const auto& cipher) { return !keys_->for_unsealing(cipher.first, now); });
  return &ciphers_.emplace_back(key_id, Aead(derive(*secret, context_))).second;
}

Unsealed Unsealer::unseal(ConstBytes clear, std::initializer_list<Bytes> parts, const Seal& seal) {
  Aead* cipher = cipher_for(seal.key_id);
  if (cipher == nullptr) return Unsealed::no_key;
  if (!seen_.fresh(seal.counter)) return Unsealed::replayed;
  if (!cipher->decrypt(seal.counter, clear, parts, seal.tag.data())) return Unsealed::forged;
  seen_.mark(seal.counter);
  return Unsealed::good;
}

}  // namespace framecast::engine
