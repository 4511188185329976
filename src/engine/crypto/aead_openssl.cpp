// For any CPU.
#include <openssl/evp.h>

#include "engine/crypto/primitives.hpp"

namespace framecast::engine {

struct Aead::Cipher {
  void begin(std::uint64_t nonce, bool encrypts, ConstBytes clear) const {
    check_crypto(EVP_CipherInit_ex(context.get(), nullptr, nullptr, nullptr, padded(nonce).data(),
                                   encrypts ? 1 : 0) == 1);
    update(clear, nullptr);
  }

  void update(ConstBytes from, std::byte* to) const {
    int written = 0;
    check_crypto(from.empty() ||
                 EVP_CipherUpdate(context.get(), as_octets(to), &written, as_octets(from.data()),
                                  static_cast<int>(from.size())) == 1);
  }

  std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)> context{EVP_CIPHER_CTX_new(),
                                                                     EVP_CIPHER_CTX_free};
};

Aead::Aead(const Secret& key) : cipher_(new Cipher, [](Cipher* cipher) { delete cipher; }) {
  EVP_CIPHER_CTX* context = cipher_->context.get();
  check_crypto(context != nullptr &&
               EVP_EncryptInit_ex(context, EVP_aes_256_gcm(), nullptr, as_octets(key.data()), nullptr) == 1);
}

void Aead::encrypt(std::uint64_t nonce, ConstBytes clear, std::initializer_list<Part> parts, std::byte* tag) {
  cipher_->begin(nonce, true, clear);
  for (const Part& part : parts) cipher_->update(part.from, part.to);
  int written = 0;
  check_crypto(EVP_CipherFinal_ex(cipher_->context.get(), as_octets(tag), &written) == 1 &&
               EVP_CIPHER_CTX_ctrl(cipher_->context.get(), EVP_CTRL_AEAD_GET_TAG, kTagBytes, tag) == 1);
}

bool Aead::decrypt(std::uint64_t nonce, ConstBytes clear, std::initializer_list<Bytes> parts,
                   const std::byte* tag) {
  cipher_->begin(nonce, false, clear);
  for (const Bytes part : parts) cipher_->update(part, part.data());
  check_crypto(
      EVP_CIPHER_CTX_ctrl(cipher_->context.get(), EVP_CTRL_AEAD_SET_TAG, kTagBytes, as_octets(tag)) == 1);
  unsigned char nothing = 0;
  int written = 0;
  return EVP_CipherFinal_ex(cipher_->context.get(), &nothing, &written) == 1;
}

}  // namespace framecast::engine
