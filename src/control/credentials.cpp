#include "control/credentials.hpp"

#include <algorithm>

#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::control {
namespace {

constexpr std::size_t kShortestToken = 16;
constexpr std::size_t kLongestToken = 1024;

std::string read_pem(const std::string& path, std::string_view ending, std::string_view what) {
  std::string text = engine::read_text(path);
  if (text.find(ending) == std::string::npos || text.find("ENCRYPTED") != std::string::npos) {
    engine::fail(ErrorCode::invalid_argument, "{} is not {} in PEM format", engine::quote(path), what);
  }
  return text;
}

}  // namespace

std::string read_certificates(const std::string& path) {
  return read_pem(path, "-----END CERTIFICATE-----", "a certificate");
}

std::string read_key(const std::string& path) {
  return read_pem(path, "PRIVATE KEY-----", "an unencrypted private key");
}

std::string read_token(const std::string& path) {
  return checked_token(engine::read_text(path), "the token in " + engine::quote(path));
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
