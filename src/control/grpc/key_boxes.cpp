#include "control/grpc/key_boxes.hpp"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/evp.h>

namespace framecast::control {
namespace {

constexpr std::size_t kPublicKeyBytes = 32;
constexpr std::size_t kWrapBytes = 8;

struct Content {
  engine::Secret secret;
  std::uint64_t ticket;
  std::uint64_t audience;
};

template <class Text>
auto* bytes_in(Text& text) {
  return reinterpret_cast<unsigned char*>(const_cast<void*>(static_cast<const void*>(text.data())));
}

std::string context_of(const Grant& grant, MemberId publisher) {
  return fmt::format("framecast box {:016x} {:08x}", publisher, grant.key_id);
}

}  // namespace

KeyBoxes::KeyBoxes()
    : pair_(EVP_PKEY_Q_keygen(nullptr, nullptr, "X25519"), EVP_PKEY_free),
      public_key_(kPublicKeyBytes, '\0') {
  std::size_t bytes = kPublicKeyBytes;
  engine::check_crypto(pair_ && EVP_PKEY_get_raw_public_key(pair_.get(), bytes_in(public_key_), &bytes) == 1);
}

// Empty if it fails, as it does for a box or a key that has been altered.
std::string KeyBoxes::wrap(bool closes, std::string_view input, const std::string& peer,
                           const std::string& context) const {
  const std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> theirs(
      EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, bytes_in(peer), peer.size()), EVP_PKEY_free);
  const std::unique_ptr<EVP_PKEY_CTX, void (*)(EVP_PKEY_CTX*)> exchange(
      EVP_PKEY_CTX_new(pair_.get(), nullptr), EVP_PKEY_CTX_free);
  const std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)> cipher(EVP_CIPHER_CTX_new(),
                                                                          EVP_CIPHER_CTX_free);
  engine::Secret shared{};
  std::size_t shared_bytes = shared.size();
  const bool agreed = theirs && exchange && cipher && EVP_PKEY_derive_init(exchange.get()) == 1 &&
                      EVP_PKEY_derive_set_peer(exchange.get(), theirs.get()) == 1 &&
                      EVP_PKEY_derive(exchange.get(), bytes_in(shared), &shared_bytes) == 1;
  const engine::Secret key = engine::derive(shared, context);
  std::string output(input.size() + 2 * kWrapBytes, '\0');
  int bytes = 0;
  const bool done = agreed &&
                    EVP_CipherInit_ex(cipher.get(), EVP_aes_256_wrap(), nullptr, bytes_in(key), nullptr,
                                      closes ? 1 : 0) == 1 &&
                    EVP_CipherUpdate(cipher.get(), bytes_in(output), &bytes, bytes_in(input),
                                     static_cast<int>(input.size())) == 1;
  ERR_clear_error();  // gRPC's TLS would take one for its own.
  return output.substr(0, done ? static_cast<std::size_t>(std::max(bytes, 0)) : 0);
}

std::string KeyBoxes::close(const Grant& grant, MemberId publisher, const std::string& reader) const {
  const Content content{grant.keys.at(0).secret, grant.ticket, grant.audience};
  return wrap(true, engine::as_text(engine::bytes_of(content)), reader, context_of(grant, publisher));
}

void KeyBoxes::open(const std::string& box, MemberId publisher, const std::string& writer,
                    Grant& grant) const {
  Content content{};
  if (box.size() != sizeof content + kWrapBytes ||
      wrap(false, box, writer, context_of(grant, publisher))
              .copy(reinterpret_cast<char*>(&content), sizeof content) != sizeof content)
    return;
  grant.keys = {{grant.key_id, content.secret}};
  grant.ticket = content.ticket;
  grant.audience = content.audience;
}

}  // namespace framecast::control
