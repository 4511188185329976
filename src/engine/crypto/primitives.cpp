#include "engine/crypto/primitives.hpp"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <sys/random.h>

#include <cstring>

#include "engine/fail.hpp"

namespace framecast::engine {
namespace {

unsigned char* native(const std::byte* bytes) {
  return reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes));
}

}  // namespace

void check_crypto(bool succeeded) {
  if (succeeded) return;
  const char* reason = ERR_reason_error_string(ERR_get_error());
  fail(ErrorCode::system, "OpenSSL failed: {}", reason != nullptr ? reason : "it gives no reason");
}

std::string random_text(std::size_t bytes) {
  std::string text(bytes, '\0');
  check(getentropy(text.data(), bytes), "read random bytes");
  return text;
}

Secret random_secret() {
  Secret secret;
  check(getentropy(secret.data(), secret.size()), "read random bytes");
  return secret;
}

Secret derive(ConstBytes secret, std::string_view context) {
  Secret derived;
  check_crypto(HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
                    reinterpret_cast<const unsigned char*>(context.data()), context.size(),
                    native(derived.data()), nullptr) != nullptr);
  return derived;
}

std::uint64_t derive_number(ConstBytes secret, std::string_view context) {
  std::uint64_t number = 0;
  std::memcpy(&number, derive(secret, context).data(), sizeof number);
  return number;
}

Aead::Aead(const Secret& key) : context_(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free) {
  check_crypto(context_ && EVP_EncryptInit_ex(context_.get(), EVP_aes_256_gcm(), nullptr, native(key.data()),
                                              nullptr) == 1);
}

void Aead::begin(std::uint64_t nonce, bool encrypts, ConstBytes clear) {
  std::array<unsigned char, 12> padded{};
  std::memcpy(padded.data(), &nonce, sizeof nonce);
  check_crypto(
      EVP_CipherInit_ex(context_.get(), nullptr, nullptr, nullptr, padded.data(), encrypts ? 1 : 0) == 1);
  update(clear, nullptr);
}

void Aead::update(ConstBytes from, std::byte* to) {
  int written = 0;
  check_crypto(from.empty() || EVP_CipherUpdate(context_.get(), native(to), &written, native(from.data()),
                                                static_cast<int>(from.size())) == 1);
}

void Aead::encrypt(std::uint64_t nonce, ConstBytes clear, std::initializer_list<Part> parts, std::byte* tag) {
  begin(nonce, true, clear);
  for (const Part& part : parts) update(part.from, part.to);
  int written = 0;
  check_crypto(EVP_CipherFinal_ex(context_.get(), native(tag), &written) == 1 &&
               EVP_CIPHER_CTX_ctrl(context_.get(), EVP_CTRL_AEAD_GET_TAG, kTagBytes, tag) == 1);
}

bool Aead::decrypt(std::uint64_t nonce, ConstBytes clear, std::initializer_list<Bytes> parts,
                   const std::byte* tag) {
  begin(nonce, false, clear);
  for (const Bytes part : parts) update(part, part.data());
  check_crypto(EVP_CIPHER_CTX_ctrl(context_.get(), EVP_CTRL_AEAD_SET_TAG, kTagBytes, native(tag)) == 1);
  unsigned char nothing = 0;
  int written = 0;
  return EVP_CipherFinal_ex(context_.get(), &nothing, &written) == 1;
}

}  // namespace framecast::engine
