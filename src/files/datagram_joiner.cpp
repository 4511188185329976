#include "files/datagram_joiner.hpp"

#include <netinet/in.h>

namespace framecast::files {
namespace {

// The identification is soon used again, so a datagram waits only until so many later ones have begun.
constexpr std::uint64_t kMaxOvertaking = 256;
// A doubt ends after so many more pieces.
constexpr std::uint64_t kDoubtPieces = 256;
constexpr std::chrono::duration<double> kLongestPause{1};  // Between two fragments.
constexpr std::size_t kRememberedKeys = 16;

enum class Verdict : std::uint8_t { right, wrong_length, wrong_sum, unknown };

Verdict verify(ConstBytes addresses, ConstBytes datagram, bool cut) {
  if (cut) return Verdict::unknown;
  if (word_at(datagram, 4) != datagram.size()) return Verdict::wrong_length;
  if (word_at(datagram, 6) == 0) return Verdict::unknown;
  std::size_t sum = IPPROTO_UDP + datagram.size();
  for (const ConstBytes part : {addresses, datagram}) {
    for (std::size_t at = 0; at < part.size(); at += 2) sum += word_at(part, at);
  }
  return sum % 0xffff == 0 ? Verdict::right : Verdict::wrong_sum;
}

// A pair of IPv4's leaves the rest zero.
engine::Address sender_in(ConstBytes addresses) {
  const bool ipv4 = std::ranges::count(addresses.subspan(8), std::byte()) == 24;
  engine::Address sender;
  const Bytes ip = std::as_writable_bytes(std::span(sender.ip)).last(ipv4 ? 4 : 16);
  copy_bytes(addresses.first(ip.size()), ip.data());
  return sender;
}

}  // namespace

std::optional<std::uint16_t> DatagramJoiner::Partial::port() const {
  return run > 0 ? std::optional(word_at(bytes, 2)) : std::nullopt;
}

bool DatagramJoiner::Partial::contradicts(const UdpPiece& piece) const {
  const std::size_t end = piece.offset + piece.bytes;

  if (piece.more ? total && end >= total : end < bytes.size() || (total && end != total)) return true;
  for (std::size_t at = piece.offset; at < std::min(piece.offset + piece.captured.size(), bytes.size());
       ++at) {
    if (units[at / kUnit] && bytes[at] != piece.captured[at - piece.offset]) return true;
  }
  return false;
}

void DatagramJoiner::Partial::add(const UdpPiece& piece) {
  const std::size_t end = piece.offset + piece.bytes;
  if (bytes.empty()) headless_start = piece.offset != 0;
  if (piece.offset == run && !run_broken) {
    run = end;
  } else if (run > 0 && end > run) {
    run_broken = true;
  }
  bytes.resize(std::max(bytes.size(), end));
  copy_bytes(piece.captured, bytes.data() + piece.offset);
  for (std::size_t unit = piece.offset / kUnit; unit < divide_up(end, kUnit); ++unit) units.set(unit);
  cut = cut || piece.cut();
  if (!piece.more) total = end;
}

void DatagramJoiner::Partial::keep_only_run() {
  bytes.resize(run);
  for (std::size_t unit = run / kUnit; unit < units.size(); ++unit) units.reset(unit);
  total.reset();
  headless_start = false;
}

void DatagramJoiner::add(const UdpPiece& piece, std::chrono::nanoseconds time) {
  ++pieces_;
  for (auto partial = partials_.begin(); partial != partials_.end();) {
    const std::optional<std::uint64_t> doubted_at = partial->doubted_at;
    const bool old =
        doubted_at ? *doubted_at + kDoubtPieces < pieces_ : partial->number + kMaxOvertaking < begun_;
    const bool stale =
        std::chrono::duration<double>(time) - std::chrono::duration<double>(partial->time) > kLongestPause;
    partial = old || stale ? retire(partial) : std::next(partial);
  }
  if (piece.offset != 0 || piece.more) return join(piece, time);
  Whole& whole =
      wholes_.emplace_back(Whole{pieces_, time, sender_in(piece.addresses), piece.captured, piece.cut()});
  if (wholes_.size() == 1) return;
  whole.storage.assign(piece.captured.begin(), piece.captured.end());
  whole.bytes = whole.storage;
}

// As when a capture of "any" sees it on a bridge and on its port.
bool DatagramJoiner::repeats_last(const UdpPiece& piece) {
  const std::pair place(Key(piece.addresses, piece.identification, 0), piece.offset);
  if (place == last_place_ && std::ranges::equal(piece.captured, last_fragment_)) return true;
  last_place_ = place;
  last_fragment_.assign(piece.captured.begin(), piece.captured.end());
  return false;
}

void DatagramJoiner::join(const UdpPiece& piece, std::chrono::nanoseconds time) {
  if (repeats_last(piece)) return;
  if (piece.bytes == 0 || piece.bytes > kMaxBytes || piece.offset + piece.bytes > kMaxBytes ||
      (piece.more && piece.bytes % kUnit != 0)) {
    ++omitted_[std::nullopt].incomplete;
    return;
  }
  const Key key(piece.addresses, piece.identification, piece.network);
  auto partial = std::ranges::find(partials_, key, &Partial::key);
  if (partial != partials_.end() && (partial->contradicts(piece) || (piece.offset == 0 && partial->run > 0 &&
                                                                     (reused(key) || partial->mismatched)))) {
    withdraw(*partial);
    if (piece.offset != 0 && piece.offset == partial->run && !partial->run_broken) {
      ++omitted_[std::nullopt].incomplete;
      partial->keep_only_run();
    } else {
      retire(std::exchange(partial, partials_.end()));
    }
  }
  if (partial == partials_.end()) partial = partials_.insert(partial, {key, begun_++});
  partial->add(piece);
  partial->time = time;
  if (partial->total && partial->units.count() == divide_up(partial->bytes.size(), kUnit))
    judge(partial, time);
}

void DatagramJoiner::judge(Partials::iterator partial, std::chrono::nanoseconds time) {
  const bool in_order = partial->run == partial->bytes.size();
  if (partial->doubted_at && (!in_order || partial->mismatched)) return;
  withdraw(*partial);
  const Verdict verdict = verify(std::get<0>(partial->key), partial->bytes, partial->cut);
  const bool wrong = verdict == Verdict::wrong_length || verdict == Verdict::wrong_sum;
  if (wrong && !in_order && !partial->run_broken) {
    ++omitted_[std::nullopt].incomplete;
    return partial->keep_only_run();
  }
  partial->mismatched = verdict == Verdict::wrong_sum;
  if (wrong && (!partial->mismatched || reused(partial->key))) {
    retire(partial);
    return;
  }
  const bool doubted = wrong || (!in_order && verdict == Verdict::unknown);
  Whole& whole = wholes_.emplace_back(
      Whole{pieces_, time, sender_in(std::get<0>(partial->key)), {}, partial->cut, partial->bytes, doubted});
  whole.bytes = whole.storage;
  if (whole.doubted) {
    partial->doubted_at = pieces_;
    return;
  }
  if (in_order && partial->headless_start)
    ++omitted_[std::nullopt].incomplete;  // An earlier one had the same end.
  forget(partial);
}

void DatagramJoiner::withdraw(Partial& partial) {
  if (const std::optional<std::uint64_t> piece = std::exchange(partial.doubted_at, std::nullopt))
    wholes_.erase(std::ranges::find(wholes_, *piece, &Whole::piece));
}

// One that is still whole was never contradicted.
DatagramJoiner::Partials::iterator DatagramJoiner::retire(Partials::iterator partial) {
  if (const std::optional<std::uint64_t> piece = partial->doubted_at) {
    std::ranges::find(wholes_, *piece, &Whole::piece)->doubted = false;
  } else {
    Omitted& omitted = omitted_[partial->port()];
    ++(partial->mismatched ? omitted.mismatched : omitted.incomplete);
  }
  return forget(partial);
}

DatagramJoiner::Partials::iterator DatagramJoiner::forget(Partials::iterator partial) {
  past_keys_.push_back(partial->key);
  if (past_keys_.size() > kRememberedKeys) past_keys_.pop_front();
  return partials_.erase(partial);
}

void DatagramJoiner::finish() {
  while (!partials_.empty()) retire(partials_.begin());
}

std::optional<DatagramJoiner::Datagram> DatagramJoiner::next() {
  if (wholes_.empty() || wholes_.front().doubted) return std::nullopt;
  Whole whole = std::move(wholes_.front());
  wholes_.pop_front();
  given_ = std::move(whole.storage);
  return {{word_at(whole.bytes, 2), whole.cut ? ConstBytes() : whole.bytes.subspan(kUdpHeaderBytes),
           whole.cut, whole.time, whole.sender}};
}

DatagramJoiner::Omitted DatagramJoiner::omitted(std::optional<std::uint16_t> port) const {
  Omitted sum;
  for (const auto& [to, some] : omitted_) {
    if (!port || !to || to == port)
      sum = {sum.incomplete + some.incomplete, sum.mismatched + some.mismatched};
  }
  return sum;
}

}  // namespace framecast::files
