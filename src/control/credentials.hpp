#pragma once

// Certificates, keys and tokens. No message from here repeats a secret.

#include <string>
#include <string_view>

namespace framecast::control {

/// One end's part in TLS, as PEM text. Each may be empty.
struct Tls {
  std::string authority{};  ///< Vouches for the other end.
  std::string certificate{};
  std::string key{};
};

struct Credentials {
  Tls tls{};
  std::string token{};
};

/// Each throws if the file cannot be read or holds something else.
std::string read_certificates(const std::string& path);
std::string read_key(const std::string& path);
std::string read_token(const std::string& path);

/// Throws unless the key is the certificate's, and that has not expired.
void check_identity(const Tls& tls);

/// Without the space around it. `what` names it in the error.
std::string checked_token(std::string_view text, std::string_view what);

}  // namespace framecast::control
