#pragma once

#include "control/control.hpp"

struct evp_pkey_st;  // NOLINT(readability-identifier-naming)

namespace framecast::control {

/// Keeps a grant's secrets from whoever reads etcd. Each daemon has an X25519 key pair for as long as it
/// runs. A box is those secrets under AES key wrap, with a key that the two daemons' pairs agree on. The same
/// secrets always make the same box.
class KeyBoxes : Immovable {
 public:
  KeyBoxes();

  [[nodiscard]] const std::string& public_key() const { return public_key_; }
  /// For a grant that has one key. Empty if `reader` is no public key.
  [[nodiscard]] std::string close(const Grant& grant, MemberId publisher, const std::string& reader) const;
  /// Fills in the grant's secrets, unless the box is not as `writer` has closed it for this daemon.
  void open(const std::string& box, MemberId publisher, const std::string& writer, Grant& grant) const;

 private:
  [[nodiscard]] std::string wrap(bool closes, std::string_view input, const std::string& peer,
                                 const std::string& context) const;

  std::unique_ptr<evp_pkey_st, void (*)(evp_pkey_st*)> pair_;
  std::string public_key_;
};

}  // namespace framecast::control
