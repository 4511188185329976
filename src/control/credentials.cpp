#include "control/credentials.hpp"

#include <openssl/pem.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <vector>

#include "engine/fail.hpp"
#include "engine/log.hpp"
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
std::unique_ptr<Object, void (*)(Object*)> parse_pem(std::string_view text,
                                                     Object* (*read)(BIO*, Object**, pem_password_cb*, void*),
                                                     void (*destroy)(Object*)) {
  const std::unique_ptr<BIO, int (*)(BIO*)> input(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())),
                                                  BIO_free);
  return {read(input.get(), nullptr, nullptr, nullptr), destroy};
}

// Empty if any is damaged.
std::vector<std::chrono::sys_seconds> expiries_in(const std::string& text) {
  constexpr std::string_view kStart = "-----BEGIN CERTIFICATE";
  std::vector<std::chrono::sys_seconds> times;
  for (std::size_t at = text.find(kStart), next = 0; at != std::string::npos; at = next) {
    next = text.find(kStart, at + 1);
    const auto certificate =
        parse_pem(std::string_view(text).substr(at, next - at), PEM_read_bio_X509, X509_free);
    std::tm end{};
    if (!certificate || ASN1_TIME_to_tm(X509_get0_notAfter(certificate.get()), &end) != 1) return {};
    times.emplace_back(std::chrono::seconds(timegm(&end)));
  }
  return times;
}

std::string read_certificates(const std::string& path) {
  std::string text = checked_pem(
      path.find("-----") == std::string::npos ? engine::read_text(path) : read_secret(path, "a certificate"),
      path, "-----END CERTIFICATE-----", "a certificate");
  if (expiries_in(text).empty())
    engine::fail(ErrorCode::invalid_argument, "{} has a certificate that is damaged", engine::quote(path));
  return text;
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

void Tls::read_authority(const std::string& path) {
  authority = read_certificates(path);
  authority_file = std::filesystem::absolute(path);
}

void Tls::read_certificate(const std::string& path) {
  certificate = read_certificates(path);
  certificate_file = std::filesystem::absolute(path);
}

void Tls::read_key(const std::string& path) {
  key =
      checked_pem(read_secret(path, "a private key"), path, "PRIVATE KEY-----", "an unencrypted private key");
  key_file = std::filesystem::absolute(path);
}

bool Tls::reread() try {
  Tls fresh = *this;
  if (!authority_file.empty()) fresh.read_authority(authority_file);
  if (!certificate_file.empty()) fresh.read_certificate(certificate_file);
  if (!key_file.empty()) fresh.read_key(key_file);
  if (fresh == *this) return false;
  if (!fresh.key.empty()) check_identity(fresh);
  *this = std::move(fresh);
  return true;
} catch (const Error& error) {
  engine::log_info(fmt::format("the certificates stay as they were: {}", error.what()));
  return false;
}

std::chrono::sys_seconds expiry_of_chain(const std::string& certificates) {
  const std::vector<std::chrono::sys_seconds> times = expiries_in(certificates);
  return times.empty() ? std::chrono::sys_seconds() : std::ranges::min(times);
}

std::chrono::sys_seconds expiry_of_authority(const std::string& certificates) {
  const std::vector<std::chrono::sys_seconds> times = expiries_in(certificates);
  return times.empty() ? std::chrono::sys_seconds() : std::ranges::max(times);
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
