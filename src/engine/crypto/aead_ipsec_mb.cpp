// For x86-64. Unlike OpenSSL 3.0, Intel's library uses the wide AES instructions.
#include <intel-ipsec-mb.h>
#include <openssl/crypto.h>

#include "engine/crypto/primitives.hpp"
#include "engine/fail.hpp"

namespace framecast::engine {
namespace {

// The routines that suit this CPU. Those of GCM keep nothing in it, so all threads share one.
IMB_MGR* routines() {
  static IMB_MGR* const chosen = [] {
    std::unique_ptr<IMB_MGR, void (*)(IMB_MGR*)> manager(alloc_mb_mgr(0), free_mb_mgr);
    if (!manager) throw std::bad_alloc();
    init_mb_mgr_auto(manager.get(), nullptr);
    if (const int error = imb_get_errno(manager.get()); error != 0)
      fail(ErrorCode::unavailable, "this CPU cannot seal streams: {}", imb_get_strerror(error));
    return manager.release();
  }();
  return chosen;
}

}  // namespace

struct Aead::Cipher {
  void begin(std::uint64_t nonce, ConstBytes clear) {
    IMB_AES256_GCM_INIT(manager, &key, &context, padded(nonce).data(), as_octets(clear.data()), clear.size());
  }

  alignas(64) gcm_key_data key{};
  gcm_context_data context{};
  IMB_MGR* manager = routines();
};

Aead::Aead(const Secret& key)
    : cipher_(new Cipher, [](Cipher* cipher) {
        OPENSSL_cleanse(cipher, sizeof *cipher);
        delete cipher;
      }) {
  IMB_AES256_GCM_PRE(cipher_->manager, key.data(), &cipher_->key);
}

void Aead::encrypt(std::uint64_t nonce, ConstBytes clear, std::initializer_list<Part> parts, std::byte* tag) {
  Cipher& gcm = *cipher_;
  gcm.begin(nonce, clear);
  for (const auto& [from, to] : parts) {
    if (!from.empty())
      IMB_AES256_GCM_ENC_UPDATE(gcm.manager, &gcm.key, &gcm.context, as_octets(to), as_octets(from.data()),
                                from.size());
  }
  IMB_AES256_GCM_ENC_FINALIZE(gcm.manager, &gcm.key, &gcm.context, as_octets(tag), kTagBytes);
}

bool Aead::decrypt(std::uint64_t nonce, ConstBytes clear, std::initializer_list<Bytes> parts,
                   const std::byte* tag) {
  Cipher& gcm = *cipher_;
  gcm.begin(nonce, clear);
  for (const Bytes part : parts) {
    if (!part.empty())
      IMB_AES256_GCM_DEC_UPDATE(gcm.manager, &gcm.key, &gcm.context, as_octets(part.data()),
                                as_octets(part.data()), part.size());
  }
  std::array<unsigned char, kTagBytes> right{};
  IMB_AES256_GCM_DEC_FINALIZE(gcm.manager, &gcm.key, &gcm.context, right.data(), right.size());
  return CRYPTO_memcmp(right.data(), tag, right.size()) == 0;
}

}  // namespace framecast::engine
