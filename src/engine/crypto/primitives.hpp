#pragma once

// AES-256-GCM and HMAC-SHA-256. Each throws only if its library or the CPU lacks it, or for want of memory.

#include <array>
#include <bit>
#include <memory>
#include <string>

#include "engine/basics.hpp"

namespace framecast::engine {

using Secret = std::array<std::byte, 32>;

/// Throws unless an OpenSSL call has succeeded.
void check_crypto(bool succeeded);

/// As many bytes from the kernel's generator.
std::string random_text(std::size_t bytes);
Secret random_secret();
/// A secret of its own for each context, from which neither `secret` nor another's can be learnt.
Secret derive(ConstBytes secret, std::string_view context);
/// Its first 8 bytes.
std::uint64_t derive_number(ConstBytes secret, std::string_view context);

inline std::string_view as_text(ConstBytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
/// As C libraries take them.
inline unsigned char* as_octets(const std::byte* bytes) {
  return reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes));
}
template <class Plain>
ConstBytes bytes_of(const Plain& value) {
  return std::as_bytes(std::span(&value, 1));
}

/// Authenticated encryption under one key. No nonce may be given to `encrypt` twice. The build chooses
/// between aead_ipsec_mb.cpp and aead_openssl.cpp.
class Aead {
 public:
  static constexpr std::size_t kTagBytes = 16;

  /// `to` may be where `from` is.
  struct Part {
    ConstBytes from;
    std::byte* to;
  };

  explicit Aead(const Secret& key);

  /// The tag also covers `clear`.
  void encrypt(std::uint64_t nonce, ConstBytes clear, std::initializer_list<Part> parts, std::byte* tag);
  /// In place. If it returns false, the parts hold rubbish.
  bool decrypt(std::uint64_t nonce, ConstBytes clear, std::initializer_list<Bytes> parts,
               const std::byte* tag);

 private:
  struct Cipher;

  static std::array<unsigned char, 12> padded(std::uint64_t nonce) {
    return std::bit_cast<std::array<unsigned char, 12>>(
        std::array{static_cast<std::uint32_t>(nonce), static_cast<std::uint32_t>(nonce >> 32U), 0U});
  }

  std::unique_ptr<Cipher, void (*)(Cipher*)> cipher_;
};

}  // namespace framecast::engine
