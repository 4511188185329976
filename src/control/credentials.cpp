#include "control/credentials.hpp"

#include <unistd.h>

#include <algorithm>

#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::control {
namespace {

constexpr std::size_t kShortestToken = 16;
constexpr std::size_t kLongestToken = 1024;

// What cannot be opened may be the secret itself, given in place of its file's name.
std::string read_secret(const std::string& path, std::string_view what) {
  if (access(path.c_str(), R_OK) != 0) {
    engine::fail(ErrorCode::invalid_argument, "cannot read the file of {}: {}; give its path, not its text",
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

}  // namespace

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
