#include "bench/payloads.hpp"

#include <cstring>
#include <random>

namespace framecast::bench {

Payloads::Payloads(const Trial& trial, Memory memory)
    : memory_(memory),
      device_(engine::open_device(memory)),
      reference_(round_up(trial.largest(), kKeyBytes) + Parcel::kKeys * kKeyBytes),
      fetched_(device_->cpu_accessible() ? 0 : trial.largest()) {
  std::mt19937_64 random(trial.id);
  for (std::size_t at = 0; at < reference_.size(); at += sizeof(std::uint64_t)) {
    const std::uint64_t word = random();
    std::memcpy(&reference_[at], &word, sizeof word);
  }
}

void Payloads::write(const Parcel& parcel) {
  device_->copy({parcel.data, &reference_[parcel.key * kKeyBytes], parcel.bytes}, nullptr);
}

void Payloads::check(const Parcel& parcel) {
  if (parcel.bytes == 0) return;
  const bool direct = device_->cpu_accessible();
  if (!direct) device_->copy({fetched_.data(), parcel.data, parcel.bytes}, nullptr);
  const std::byte* seen = direct ? parcel.data : fetched_.data();
  if (std::memcmp(seen, &reference_[parcel.key * kKeyBytes], parcel.bytes) != 0) ++failures_;
}

Pool::Pool(const Trial& trial, Payloads& payloads, std::byte* memory) : Pool(trial, memory) {
  for (std::size_t slot = 0; slot < trial.slots; ++slot) {
    payloads.write({memory + slot * stride_, trial.largest(), slot, key_of(trial, slot)});
  }
  payloads.failures();
}

std::span<Parcel> Pool::take(std::size_t most) {
  std::size_t slot = taken_ % trial_.slots;
  const std::span<Parcel> parcels = std::span(parcels_).first(std::min(most, trial_.slots - slot));
  for (Parcel& parcel : parcels) {
    parcel = {memory_ + slot++ * stride_, trial_.size_of(taken_), taken_, key_of(trial_, taken_)};
    ++taken_;
  }
  return parcels;
}

}  // namespace framecast::bench
