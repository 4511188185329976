#include "engine/crypto/association.hpp"

#include <fmt/core.h>

namespace framecast::engine {

bool Association::on_opening(ConstBytes opening) {
  if (opening.size() < kSaltBytes || opening.size() > kMaxOpeningBytes) return false;
  peers_ = as_text(opening);
  messages_ = std::make_unique<Messages>(*this);
  return true;
}

std::string Association::context(std::string_view flow, bool outward) const {
  const std::string& listeners = listens_ ? own_ : peers_;
  return fmt::format("framecast {} from the {} {} {}{}", flow, listens_ == outward ? "listener" : "caller",
                     listeners.size(), listeners, listens_ ? peers_ : own_);
}

bool Association::hold(ConstBytes head, ConstBytes body) {
  if (!held_.empty()) return false;
  for (const ConstBytes part : {head, body}) held_.insert(held_.end(), part.begin(), part.end());
  return true;
}

void Association::seal(ConstBytes head, ConstBytes body, std::byte* to) {
  messages_->out.seal({}, {{head, to}, {body, to + head.size()}}, to + head.size() + body.size());
}

Unsealed Association::unseal(Bytes sealed, bool may_skip) {
  if (sealed.size() < kSealBytes) return Unsealed::forged;
  const Seal seal = Seal::at(sealed.last(kSealBytes).data());
  if (seal.counter < expected_) return Unsealed::replayed;
  if (seal.counter > expected_ && !may_skip) return Unsealed::forged;
  const Unsealed verdict = messages_->in.unseal({}, {sealed.first(sealed.size() - kSealBytes)}, seal);
  if (verdict != Unsealed::good) return verdict;
  expected_ = seal.counter + 1;
  proven_ = true;
  return verdict;
}

std::string_view to_string(Unsealed verdict) {
  return verdict == Unsealed::no_key ? "a message is sealed with a key that this end lacks"
                                     : "a message was damaged, forged or replayed";
}

}  // namespace framecast::engine
