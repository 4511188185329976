#include "mcast/sealing.hpp"

#include <cstring>

namespace framecast::mcast {
namespace {

using engine::Association;
using engine::kSealBytes;
using engine::Unsealed;

constexpr std::size_t kPrefixBytes = 24;
// The group's counters start here, which tells its packets from those for one subscriber.
constexpr std::uint64_t kFirstGroupCounter = std::uint64_t{1} << 63U;
constexpr std::size_t kGroupNoteBytes = Association::kSaltBytes + sizeof(std::uint64_t);
static_assert(kSealBytes <= kSealExtensionBytes + kFixedHeaderBytes - kControlOffset);

std::string group_context(std::string_view salt) {
  return "framecast group " + std::string(salt);
}

Bytes secret_part(Bytes head) {
  return head.subspan(kPrefixBytes, head.size() - kPrefixBytes - kSealBytes);
}

void seal_packet(engine::Sealer& sealer, Bytes head, ConstBytes body, std::byte* to) {
  const Bytes secret = secret_part(head);
  sealer.seal(head.first(kPrefixBytes), {{secret, secret.data()}, {body, to}}, head.last(kSealBytes).data());
}

std::optional<engine::Seal> seal_of(ConstBytes head) {
  if (head.size() < kPrefixBytes + kSealBytes) return std::nullopt;
  return engine::Seal::at(head.last(kSealBytes).data());
}

Unsealed unseal_packet(engine::Unsealer& unsealer, Bytes head, Bytes body) {
  const std::optional<engine::Seal> seal = seal_of(head);
  return seal ? unsealer.unseal(head.first(kPrefixBytes), {secret_part(head), body}, *seal)
              : Unsealed::forged;
}

}  // namespace

// To a subscriber that knows no seals, the opening is a refusal with some bytes after it.
Association::Terms publishers_terms(std::shared_ptr<engine::Keyring> keys) {
  MessageBuffer buffer;
  const Refuse refusal{"the stream is sealed, which needs a newer Framecast"};
  return {std::move(keys), true, std::string(engine::as_text(encode({}, 0, refusal, buffer)))};
}

Association::Terms subscribers_terms(std::shared_ptr<engine::Keyring> keys) {
  return {std::move(keys), false};
}

PeerSeal::PeerSeal(const Association& association)
    : out_(association.keys(), association.context("datagrams", true)),
      in_(association.keys(), association.context("datagrams", false)) {}

void PeerSeal::seal(Bytes header, ConstBytes payload, std::byte* to) {
  seal_packet(out_, header, payload, to);
}

ConstBytes PeerSeal::seal(ConstBytes datagram) {
  const Bytes sealed = Bytes(datagram_).first(datagram.size() + kSealBytes);
  copy_bytes(datagram, sealed.data());
  seal_packet(out_, sealed, {}, nullptr);
  return sealed;
}

Unsealed PeerSeal::unseal(Bytes header, Bytes payload) {
  return unseal_packet(in_, header, payload);
}

std::optional<ConstBytes> PeerSeal::unseal(Bytes datagram) {
  if (unseal(datagram, {}) != Unsealed::good) return std::nullopt;
  return datagram.first(datagram.size() - kSealBytes);
}

GroupSealer::GroupSealer(std::shared_ptr<engine::Keyring> keys)
    : keys_(std::move(keys)),
      salt_(engine::random_text(Association::kSaltBytes)),
      sealer_(keys_, group_context(salt_), kFirstGroupCounter) {}

Association::Terms GroupSealer::terms() const {
  Association::Terms terms = publishers_terms(keys_);
  terms.note += salt_;
  terms.note += engine::as_text(engine::bytes_of(sealer_.next_counter()));
  return terms;
}

void GroupSealer::seal(Bytes header, ConstBytes payload, std::byte* to) {
  seal_packet(sealer_, header, payload, to);
}

std::unique_ptr<PacketUnsealer> PacketUnsealer::of(const Association* association) {
  if (association == nullptr || !association->proven() || association->peers_note().size() < kGroupNoteBytes)
    return nullptr;
  std::string_view note = association->peers_note();
  note.remove_prefix(note.size() - kGroupNoteBytes);
  std::uint64_t first_counter = 0;
  std::memcpy(&first_counter, &note[Association::kSaltBytes], sizeof first_counter);
  return std::make_unique<PacketUnsealer>(*association, note.substr(0, Association::kSaltBytes),
                                          first_counter);
}

PacketUnsealer::PacketUnsealer(const Association& association, std::string_view salt,
                               std::uint64_t first_counter)
    : peer_(association), group_(association.keys(), group_context(salt), first_counter) {}

Unsealed PacketUnsealer::unseal(Bytes header, Bytes payload) {
  const std::optional<engine::Seal> seal = seal_of(header);
  return seal && seal->counter >= kFirstGroupCounter ? unseal_packet(group_, header, payload)
                                                     : peer_.unseal(header, payload);
}

}  // namespace framecast::mcast
