#include "control/credentials.hpp"

#include <openssl/pem.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::control {
namespace {

constexpr std::size_t kShortestToken = 16;
constexpr std::size_t kLongestToken = 1024;

// What cannot be opened may be the secret itself, given in place of its file's name.
std::string read_secret(const std::string& path, std::string_view what) {
  if (access(path.c_str(), R_OK) != 0) {
    engine::fail(ErrorCode::invalid_argument,
                 "cannot read the file of {}: {} (its name is not shown, in case that is the secret itself)",
                 what, engine::error_text());
  }
  return engine::read_text(path);
}

std::string checked_pem(std::string text, const std::string& path, std::string_view ending,
                        std::string_view what) {
  if (text.find(ending) == std::string::npos || text.find("ENCRYPTED") != std::string::npos) {
    engine::fail(ErrorCode::invalid_argument, "{} is not {} in PEM format", engine::quote(path), what);
  }
  return text;
}

template <class Object>
std::unique_ptr<Object, void (*)(Object*)> parse_pem(const std::string& text,
                                                     Object* (*read)(BIO*, Object**, pem_password_cb*, void*),
                                                     void (*destroy)(Object*)) {
  const std::unique_ptr<BIO, int (*)(BIO*)> input(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())),
                                                  BIO_free);
  return {read(input.get(), nullptr, nullptr, nullptr), destroy};
}

}  // namespace

void check_identity(const Tls& tls) {
  const auto certificate = parse_pem(tls.certificate, PEM_read_bio_X509, X509_free);
  const auto key = parse_pem(tls.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!certificate || !key || X509_check_private_key(certificate.get(), key.get()) != 1) {
    engine::fail(ErrorCode::invalid_argument, "the private key is not the key of its certificate");
  }
  if (X509_cmp_current_time(X509_get0_notAfter(certificate.get())) < 0) {
    engine::fail(ErrorCode::invalid_argument, "the key's certificate has expired; renew it");
  }
}

std::string read_certificates(const std::string& path) {
  return checked_pem(
      path.find("-----") == std::string::npos ? engine::read_text(path) : read_secret(path, "a certificate"),
      path, "-----END CERTIFICATE-----", "a certificate");
}

std::string read_key(const std::string& path) {
  return checked_pem(read_secret(path, "a private key"), path, "PRIVATE KEY-----",
                     "an unencrypted private key");
}

std::string read_token(const std::string& path) {
  return checked_token(read_secret(path, "a token"), "the token in " + engine::quote(path));
}

std::string checked_token(std::string_view text, std::string_view what) {
  text = engine::trim(text);
  if (text.size() < kShortestToken || text.size() > kLongestToken ||
      !std::ranges::all_of(text, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    engine::fail(ErrorCode::invalid_argument,
                 "{} must be one word of {} to {} ASCII characters; make one with `openssl rand -hex 32`",
                 what, kShortestToken, kLongestToken);
  }
  return std::string(text);
}

}  // namespace framecast::control
