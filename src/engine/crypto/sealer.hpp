#pragma once

// One direction of one flow. Its cipher's key is derived from the publisher's key and a context that no other
// sealer ever has, so a counter is all that a nonce needs.

#include "engine/crypto/keyring.hpp"
#include "engine/crypto/replay_window.hpp"

namespace framecast::engine {

/// What a sealer adds to each message.
struct [[gnu::packed]] Seal {
  std::uint32_t key_id;
  std::uint64_t counter;
  std::array<std::byte, Aead::kTagBytes> tag;

  static Seal at(const std::byte* place);
};
inline constexpr std::size_t kSealBytes = sizeof(Seal);

class Sealer : Immovable {
 public:
  Sealer(std::shared_ptr<Keyring> keys, std::string context, std::uint64_t first_counter = 0)
      : keys_(std::move(keys)), context_(std::move(context)), counter_(first_counter) {}

  /// Encrypts the parts, and writes a `Seal` that covers them and `clear`.
  void seal(ConstBytes clear, std::initializer_list<Aead::Part> parts, std::byte* seal);
  [[nodiscard]] std::uint64_t next_counter() const { return counter_; }

 private:
  std::shared_ptr<Keyring> keys_;
  std::string context_;
  std::uint64_t counter_;
  std::uint32_t key_id_ = 0;
  std::optional<Aead> cipher_;
};

enum class Unsealed : std::uint8_t {
  good,
  forged,    ///< Or damaged.
  replayed,  ///< Or too late.
  no_key,    ///< It is not yet known, or no longer accepted.
};

class Unsealer : Immovable {
 public:
  Unsealer(std::shared_ptr<Keyring> keys, std::string context, std::uint64_t first_counter = 0)
      : keys_(std::move(keys)), context_(std::move(context)), seen_(first_counter) {}

  /// Decrypts the parts in place. Unless they are good, it is as it was, and they must not be used.
  Unsealed unseal(ConstBytes clear, std::initializer_list<Bytes> parts, const Seal& seal);

 private:
  Aead* cipher_for(std::uint32_t key_id);

  std::shared_ptr<Keyring> keys_;
  std::string context_;
  ReplayWindow seen_;
  std::vector<std::pair<std::uint32_t, Aead>> ciphers_;  // By key.
};

}  // namespace framecast::engine
