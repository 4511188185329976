#pragma once

// Certificates, keys and tokens. No message from here repeats a secret.

#include <chrono>
#include <string>
#include <string_view>

namespace framecast::control {

/// One end's part in TLS, as PEM text. Each may be empty.
struct Tls {
  std::string authority{};  ///< Vouches for the other end.
  std::string certificate{};
  std::string key{};
  // Where each came from, as an absolute path.
  std::string authority_file{};
  std::string certificate_file{};
  std::string key_file{};

  /// Each reads one, and notes its file.
  void read_authority(const std::string& path);
  void read_certificate(const std::string& path);
  void read_key(const std::string& path);
  /// Reads all again. Returns whether any has changed. Files that do not make a sound whole change nothing.
  bool reread();

  bool operator==(const Tls&) const = default;
};

struct Credentials {
  Tls tls{};
  std::string token{};
  std::string token_file{};
};

/// Throws if the file cannot be read or holds something else, as do the calls of `Tls`.
std::string read_token(const std::string& path);

/// Throws unless the key is the certificate's, and that has not expired.
void check_identity(const Tls& tls);

/// When the first of a chain of certificates expires, or the last of an authority's.
std::chrono::sys_seconds expiry_of_chain(const std::string& certificates);
std::chrono::sys_seconds expiry_of_authority(const std::string& certificates);

/// Without the space around it. `what` names it in the error.
std::string checked_token(std::string_view text, std::string_view what);

}  // namespace framecast::control
