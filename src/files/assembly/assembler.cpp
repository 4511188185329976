#include "files/assembly/assembler.hpp"

namespace framecast::files {
namespace {

// So many pieces in a row that do not fit a run make a new one.
constexpr std::uint64_t kProof = 8;
// A silence so many times as long as the last one is no part of a slow sensor's pace.
constexpr int kUnusual = 4;
// A longer leap forward is a new run's, and no loss.
constexpr std::uint64_t kLongestGap = std::uint64_t{1} << 32U;

// The nearest index to `near` that ends in the piece's number, unless that is below zero.
std::optional<std::uint64_t> unwrap(const Piece& piece, std::optional<std::uint64_t> near) {
  if (!near || piece.number_bits == 64) return piece.number;
  const std::uint64_t mask = low_bits(piece.number_bits);
  const std::uint64_t forward = (piece.number - *near) & mask;
  const std::uint64_t back = (*near - piece.number) & mask;
  if (forward <= back) return *near + forward;
  return back <= *near ? std::optional(*near - back) : std::nullopt;
}

}  // namespace

Assembler::Fit Assembler::fit(const Source& source, std::optional<std::uint64_t> index, Instant time) const {
  const Run& run = source.run;
  if (!run.newest) return Fit::within;
  if (!index) return Fit::behind;
  const Run& trial = source.trial;
  const bool restarting = trial.pieces > 0 && !source.trial_is_ahead;
  if (*index > *run.newest) {
    if (restarting && trial.pieces > 1 && *index - config_.step <= trial.newest) return Fit::behind;
    return (*index - *run.newest) / config_.step > reach() ? Fit::ahead : Fit::within;
  }
  const std::uint64_t lowest = run.next ? *run.next : run.open.begin()->first;
  if (*index < lowest && (lowest - *index) / config_.step > reach()) return Fit::behind;
  const Instant silence = time - source.heard_at;
  // In these two, the sensor may have paused in the middle of a frame.
  if (index == run.given_up && !restarting) return Fit::late;
  if (index == run.newest && !restarting && !run.open.empty() && !run.open.rbegin()->second->whole())
    return Fit::within;
  if (restarting) return Fit::behind;
  if (*index < run.next) return silence > config_.pause ? Fit::behind : Fit::late;
  return silence > config_.pause && silence / kUnusual > source.last_silence ? Fit::behind : Fit::within;
}

Assembler::Claim Assembler::claim(const Piece& piece, std::uint64_t source_id, Instant time, bool in_turn) {
  if (sources_.size() == limits::kPublishers && !sources_.contains(source_id)) {
    ++counts_.unfit;
    return {Claim::Kind::ignored};
  }
  Source& source = sources_[source_id];
  // A run may be too short to prove itself before the next begins.
  if (const Run& trial = source.trial;
      trial.pieces > 0 && recent_.clashes(trial.id, unwrap(piece, trial.newest).value_or(0), piece)) {
    if (!in_turn) return {Claim::Kind::needs_turn};
    trial.pieces > 1 ? adopt_trial(source) : discard_trial(source);
  }
  const std::optional<std::uint64_t> found = unwrap(piece, source.run.newest ? source.run.newest : newest_);
  const bool clashes = found && recent_.clashes(source.run.id, *found, piece);
  const Fit fits = clashes ? Fit::behind : fit(source, found, time);
  if (fits == Fit::late) {
    ++counts_.unneeded;
    source.hear(time);
    source.run.given_up.reset();
    return {Claim::Kind::ignored};
  }
  const bool strays = fits != Fit::within;
  if (!in_turn && (strays || source.trial.pieces > 0)) return {Claim::Kind::needs_turn};
  if (strays && source.trial_is_ahead != (fits == Fit::ahead)) discard_trial(source);
  Run& run = strays ? source.trial : source.run;
  const std::uint64_t index =
      (fits == Fit::behind ? unwrap(piece, run.newest) : found).value_or(piece.number);

  if (free_.empty() && !run.open.contains(index)) {
    if (open_.size() < config_.buffers) return {Claim::Kind::needs_buffer};
    if (!in_turn) return {Claim::Kind::needs_turn};
    while (open_.size() == config_.buffers) give_up_oldest();
    return {Claim::Kind::needs_buffer};
  }
  const Claim claimed = place(run, piece, source_id, index, time);
  source.hear(time);
  if (strays) {
    source.trial_is_ahead = fits == Fit::ahead;
    run.clashes += clashes && claimed.frame != nullptr ? 1 : 0;
    const bool repeats_frame =
        run.clashes > 0 && run.pieces > 1 && run.open.size() == 1 && run.open.at(index)->whole();
    if (run.pieces >= kProof || repeats_frame) adopt_trial(source);
  } else {
    discard_trial(source);
    source.doubted.reset();
    settle_whole(run);
  }
  newest_ = source.run.newest;
  return claimed;
}

Assembler::Claim Assembler::place(Run& run, const Piece& piece, std::uint64_t source, std::uint64_t index,
                                  Instant time) {
  const auto [entry, added] = run.open.try_emplace(index);
  if (added) {
    entry->second = open_.insert(open_.end(), {.buffer = free_.back(),
                                               .source = source,
                                               .index = index,
                                               .bytes = piece.frame_bytes,
                                               .capture_time = piece.capture_time.value_or(time)});
    free_.pop_back();
    run.newest = std::max(run.newest.value_or(0), index);
  }
  Frame& frame = *entry->second;
  if (piece.frame_bytes != frame.bytes) {
    ++counts_.unfit;
    return {Claim::Kind::ignored};
  }
  if (!frame.coverage.add({piece.offset, piece.offset + piece.payload.size()})) {
    ++counts_.unneeded;
    return {Claim::Kind::ignored};
  }
  if (run.pieces++ == 0) run.id = ++runs_;
  recent_.add(run.id, index, piece);
  frame.heard_at = time;
  for (const Piece::Section& section : piece.sections) {
    if (section.offset >= frame.bytes && section.offset > 0) continue;
    frame.sections[section.offset] |= section.data;
  }
  frame.lost = frame.lost || piece.lost || frame.bytes > frame.buffer.memory.size() ||
               frame.sections.size() > Coverage::kMaxRanges;
  if (frame.lost) {
    frame.sections.clear();
    return {Claim::Kind::ignored};
  }
  ++frame.writers;
  return {Claim::Kind::copy, &frame};
}

void Assembler::settle_first(Run& run) {
  const Frames::iterator frame = run.open.extract(run.open.begin()).mapped();
  if (run.next && frame->index > *run.next) {
    const std::uint64_t gap = (frame->index - *run.next) / config_.step;
    frame->lost_before = gap <= kLongestGap ? gap : 0;
    counts_.restarts += gap <= kLongestGap ? 0 : 1;
  }
  run.next = frame->index + config_.step;
  run.given_up = frame->coverage.bytes() < frame->bytes ? std::optional(frame->index) : std::nullopt;
  settled_.splice(settled_.end(), open_, frame);
}

void Assembler::settle_whole(Run& run) {
  while (!run.open.empty() && run.next) {
    const Frame& first = *run.open.begin()->second;
    if (first.index > *run.next || first.coverage.bytes() < first.bytes) return;
    settle_first(run);
  }
}

void Assembler::give_up_oldest() {
  const Frame& oldest = open_.front();
  Source& source = sources_.at(oldest.source);
  const auto tried = source.trial.open.find(oldest.index);
  if (tried == source.trial.open.end() || tried->second != open_.begin()) {
    settle_first(source.run);
    return settle_whole(source.run);
  }
  // No more will come to decide it. One packet from the past is a straggler. A whole frame of them is not,
  // and nor is one that follows the last such, as from a slow sensor.
  const std::optional<std::uint64_t> doubted = std::exchange(source.doubted, std::nullopt);
  if (doubted && !source.trial_is_ahead && oldest.index - *doubted - 1 < reach() * config_.step)
    source.trial.next = doubted;
  if (source.trial_is_ahead || source.trial.next || (source.trial.pieces > 1 && oldest.whole())) {
    adopt_trial(source);
  } else {
    source.doubted = oldest.index;
    discard_trial(source);
  }
}

std::uint64_t Assembler::reach() const {
  return 2 * config_.buffers + kProof;
}

void Assembler::adopt_trial(Source& source) {
  while (!source.run.open.empty()) settle_first(source.run);
  if (source.trial_is_ahead) {
    source.trial.next = source.run.next;
  } else {
    ++counts_.restarts;
  }
  source.run = std::exchange(source.trial, {});
}

void Assembler::discard_trial(Source& source) {
  if (source.trial.open.empty()) return;
  for (const auto& [index, frame] : source.trial.open) {
    frame->stray = true;
    settled_.splice(settled_.end(), open_, frame);
  }
  counts_.clashing += source.trial.clashes;
  (source.trial_is_ahead ? counts_.unfit : counts_.unneeded) += source.trial.pieces - source.trial.clashes;
  source.trial = {};
}

void Assembler::expire(Instant since) {
  while (!open_.empty() && open_.front().heard_at <= since) give_up_oldest();
}

void Assembler::finish() {
  expire(Instant::max());
  sources_.clear();
  newest_.reset();
}

std::optional<Assembler::Frame> Assembler::pop() {
  if (!ready()) return std::nullopt;
  Frame frame = std::move(settled_.front());
  settled_.pop_front();
  return frame;
}

}  // namespace framecast::files
