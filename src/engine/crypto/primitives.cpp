#include "engine/crypto/primitives.hpp"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <cstring>

#include "engine/fail.hpp"
#include "engine/host.hpp"

namespace framecast::engine {

void check_crypto(bool succeeded) {
  if (succeeded) return;
  const char* reason = ERR_reason_error_string(ERR_get_error());
  fail(ErrorCode::system, "OpenSSL failed: {}", reason != nullptr ? reason : "it gives no reason");
}

std::string random_text(std::size_t bytes) {
  std::string text(bytes, '\0');
  fill_randomly(std::as_writable_bytes(std::span(text)));
  return text;
}

Secret random_secret() {
  Secret secret;
  fill_randomly(secret);
  return secret;
}

Secret derive(ConstBytes secret, std::string_view context) {
  Secret derived;
  check_crypto(HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
                    reinterpret_cast<const unsigned char*>(context.data()), context.size(),
                    as_octets(derived.data()), nullptr) != nullptr);
  return derived;
}

std::uint64_t derive_number(ConstBytes secret, std::string_view context) {
  std::uint64_t number = 0;
  std::memcpy(&number, derive(secret, context).data(), sizeof number);
  return number;
}

}  // namespace framecast::engine
