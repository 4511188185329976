#include "files/recording/mcap_reader.hpp"

#include <lz4frame.h>
#include <zstd.h>

#include <array>
#include <memory>

#include "files/recording/crc32.hpp"

namespace framecast::files::mcap {
namespace {

constexpr std::size_t kLoadStep = 4U << 20U;
constexpr std::size_t kBestCompression = 1U << 15U;  // zstd's, of one byte repeated.
constexpr std::size_t kPlainChunkHeadBytes = 40;
constexpr std::size_t kMaxCatalogueBytes = 256U << 20U;
constexpr std::size_t kFooterBytes = kRecordHeadBytes + 20 + kMagic.size();

bool unpack_lz4(ConstBytes from, Bytes to) {
  LZ4F_dctx* made = nullptr;
  if (LZ4F_isError(LZ4F_createDecompressionContext(&made, LZ4F_VERSION)) != 0) throw std::bad_alloc();
  const std::unique_ptr<LZ4F_dctx, LZ4F_errorCode_t (*)(LZ4F_dctx*)> context(made,
                                                                             LZ4F_freeDecompressionContext);
  std::size_t read = from.size();
  std::size_t written = to.size();
  return LZ4F_decompress(made, to.data(), &written, from.data(), &read, nullptr) == 0 && written == to.size();
}

void unpack(const std::string& compression, ConstBytes from, Bytes to) {
  if (compression != "zstd" && compression != "lz4") {
    engine::fail(ErrorCode::invalid_argument, "it is compressed with {}; rewrite it with zstd, lz4 or none",
                 engine::quote(compression));
  }
  const bool whole = compression == "lz4"
                         ? unpack_lz4(from, to)
                         : ZSTD_decompress(to.data(), to.size(), from.data(), from.size()) == to.size();
  if (!whole) damaged("a chunk does not decompress");
}

bool ends_with_footer(ConstBytes bytes) {
  return bytes.size() >= kFooterBytes &&
         bytes.last(kFooterBytes).front() == static_cast<std::byte>(Opcode::footer) &&
         std::ranges::equal(bytes.last(kMagic.size()), std::as_bytes(std::span(kMagic)));
}

}  // namespace

Reader::Reader(Fill fill, std::size_t max_record_bytes)
    : fill_(std::move(fill)), max_record_bytes_(max_record_bytes) {
  const ConstBytes start = load(kMagic.size(), true);
  if (start.empty()) engine::fail(ErrorCode::invalid_argument, "it is empty");
  if (!std::ranges::equal(start, std::as_bytes(std::span(kMagic)).first(start.size()))) {
    engine::fail(ErrorCode::invalid_argument,
                 "it is not an MCAP recording; for arrays and captures, use framecast pub");
  }
  next_is_zero();
}

std::optional<Message> Reader::next() {
  while (!chunk_.rest().empty() || !over_) {
    if (const std::optional<Message> message = chunk_.rest().empty() ? next_in_file() : next_in_chunk())
      return message;
  }
  return std::nullopt;
}

void Reader::allow_seeking(std::function<void(std::uint64_t)> seek, std::uint64_t size) {
  seek_ = std::move(seek);
  size_ = size;
}

void Reader::move_to(std::uint64_t offset) {
  seek_(offset_ = offset);
  moved_ = true;
}

void Reader::go_to(Place place) {
  skim_before_ = 0;
  if (place.record != place_.record || skimmed_ || records_.empty()) {
    over_ = cut_ = false;
    records_ = {};
    chunk_ = Cursor();
    move_to(place.record);
    next_is_zero();
    if (opcode_ != static_cast<std::byte>(Opcode::chunk)) return;
    next_in_file();
  }
  chunk_ = Cursor(records_);
  chunk_.bytes(place.within);
}

void Reader::rest() {
  records_ = {};
  chunk_ = Cursor();
  record_ = std::vector<std::byte>();
  unpacked_ = std::vector<std::byte>();
}

// Whether something other than a power cut's zeros lies so far ahead.
bool Reader::data_follows(std::uint64_t bytes) {
  const std::uint64_t here = offset_;
  if (!seek_ || here + bytes >= size_) return false;
  std::byte after{};
  seek_(here + bytes);
  fill_({&after, 1});
  seek_(here);
  return after != std::byte();
}

// Each part that is read goes where `load` would put it.
ConstBytes Reader::skim_chunk(std::uint64_t bytes) {
  constexpr std::size_t kLargeMessageBytes = 512U << 10U;  // More than any event.
  constexpr std::size_t kStartBytes = 4096;
  record_.resize(std::max<std::size_t>(record_.size(), bytes));
  Bytes rest = Bytes(record_).first(bytes);
  const auto read = [&](std::size_t count) {
    const Bytes part = std::exchange(rest, rest.subspan(count)).first(count);
    if (fill(part) < count) damaged("it was truncated while it was being read");
    return Cursor(part);
  };
  Cursor head = read(kPlainChunkHeadBytes);
  head.take<std::uint64_t>();
  const auto last_time = head.take<std::uint64_t>();
  head.bytes(sizeof(std::uint64_t) + sizeof crc_);
  skimmed_ = last_time < skim_before_ && head.take<std::uint32_t>() == 0;
  while (skimmed_ && rest.size() >= kRecordHeadBytes) {
    head = read(kRecordHeadBytes);
    const bool message = head.take<Opcode>() == Opcode::message;
    const std::size_t length = std::min(head.take<std::uint64_t>(), rest.size());
    const std::size_t passed = message && length > kLargeMessageBytes ? length - kStartBytes : 0;
    read(length - passed);
    rest = rest.subspan(passed);
    if (passed > 0) move_to(offset_ + passed);
  }
  read(rest.size());
  return ConstBytes(record_).first(bytes);
}

std::size_t Reader::fill(Bytes bytes) {
  const std::size_t count = fill_(bytes);
  offset_ += count;
  crc_ = crc_of(bytes.first(count), crc_);
  return count;
}

// Memory grows with what the file holds, and not with what it claims to.
ConstBytes Reader::load(std::uint64_t bytes, bool keep) {
  std::size_t held = 0;
  for (std::uint64_t left = bytes; left > 0 && !cut_;) {
    if (!keep) held = std::min(held, kLoadStep);
    const std::size_t step = std::min<std::uint64_t>(left, std::min(kLoadStep, max_record_bytes_));
    record_.resize(std::max(record_.size(), held + step));
    const std::size_t filled = fill(Bytes(record_).subspan(held, step));
    held += filled;
    left -= filled;
    if (filled < step) over_ = cut_ = true;
  }
  return ConstBytes(record_).first(held);
}

void Reader::check_size(std::uint64_t bytes) const {
  if (bytes > max_record_bytes_)
    damaged(fmt::format("a record claims {} B, over the limit of {}", bytes, max_record_bytes_));
}

// A power cut can leave zeros in place of a file's end, and they may start inside the record before this.
bool Reader::next_is_zero() {
  std::array<std::byte, 4096> piece{};
  opcode_.reset();
  opcode_offset_ = offset_;
  crc_before_opcode_ = crc_;
  if (fill(std::span(piece).first(1)) == 0) return false;
  opcode_ = piece.front();
  if (opcode_ != std::byte()) return false;
  while (const std::size_t count = fill(piece)) {
    if (std::ranges::any_of(std::span(piece).first(count), std::to_integer<bool>))
      damaged("it has a gap of zeros");
  }
  over_ = cut_ = true;
  return true;
}

std::optional<Message> Reader::next_in_file() {
  place_ = {opcode_offset_};
  records_ = {};
  skimmed_ = false;
  Cursor head(load(sizeof(std::uint64_t), true));
  if (cut_ || !opcode_) {
    over_ = cut_ = true;
    return std::nullopt;
  }
  const auto opcode = static_cast<Opcode>(*opcode_);
  const auto length = head.take<std::uint64_t>();
  if (opcode == Opcode::data_end || opcode == Opcode::footer) {
    if (length > kFooterBytes) damaged("its data ends in the middle");
    // Damage to a record's head can hide a whole chunk, which only this checksum shows.
    const ConstBytes stated = opcode == Opcode::data_end ? load(sizeof crc_, true) : ConstBytes();
    const std::uint32_t crc = stated.size() == sizeof crc_ ? Cursor(stated).take<std::uint32_t>() : 0;
    if (crc != 0 && !moved_ && crc != crc_before_opcode_)
      damaged("its data fails its checksum, so frames may be missing");
    over_ = true;
    return std::nullopt;
  }
  const bool wanted = opcode >= Opcode::schema && opcode <= Opcode::chunk;
  if (wanted) check_size(length);
  const bool skim =
      opcode == Opcode::chunk && skim_before_ > 0 && length > kPlainChunkHeadBytes && data_follows(length);
  ConstBytes record = skim ? skim_chunk(length) : load(length, wanted);
  if (cut_ && ends_with_footer(record)) damaged("a record runs past the end of the file");
  if (!cut_ && next_is_zero()) {
    while (!record.empty() && record.back() == std::byte()) record = record.first(record.size() - 1);
  }
  if (opcode == Opcode::chunk) open_chunk(record);
  return cut_ ? std::nullopt : interpret(opcode, Cursor(record));
}

// Of a chunk that is cut short, the whole records are good if it is not compressed.
void Reader::open_chunk(ConstBytes record) {
  if (cut_ && record.size() < kPlainChunkHeadBytes) return;
  Cursor fields(record);
  fields.bytes(2 * sizeof(std::uint64_t));  // Its first and last times.
  const auto size = fields.take<std::uint64_t>();
  const auto crc = fields.take<std::uint32_t>();
  const std::string compression = fields.text();
  if (cut_) {
    if (compression.empty()) chunk_ = Cursor(records_ = record.subspan(kPlainChunkHeadBytes));
    return;
  }
  ConstBytes records = fields.bytes(fields.take<std::uint64_t>());
  if (!compression.empty()) {
    check_size(size);
    if (size / kBestCompression > records.size()) damaged("a chunk claims more than it can hold");
    unpacked_.resize(size);
    unpack(compression, records, unpacked_);
    records = unpacked_;
  }
  if (records.size() != size) damaged("a chunk has another size than it claims");
  if (crc != 0 && !skimmed_ && crc != crc_of(records)) damaged("a chunk fails its checksum");
  chunk_ = Cursor(records_ = records);
}

std::optional<Message> Reader::next_in_chunk() {
  Cursor rest = std::exchange(chunk_, Cursor());
  place_.within = records_.size() - rest.rest().size();
  if (cut_ && rest.rest().size() < kRecordHeadBytes) return std::nullopt;
  const auto opcode = rest.take<Opcode>();
  const auto length = rest.take<std::uint64_t>();
  if (cut_ && rest.rest().size() < length) return std::nullopt;
  if (opcode == Opcode{}) damaged("it has a gap of zeros");
  const Cursor fields(rest.bytes(length));
  if (cut_ && !rest.rest().empty() && rest.rest().front() == std::byte()) return std::nullopt;
  chunk_ = rest;
  return interpret(opcode, fields);
}

void Reader::catalogue(const Cursor& fields) {
  catalogue_bytes_ += fields.rest().size();
  if (catalogue_bytes_ > kMaxCatalogueBytes)
    damaged(fmt::format("its schemas and channels are over the limit of {} B", kMaxCatalogueBytes));
}

std::optional<Message> Reader::interpret(Opcode opcode, Cursor fields) {
  if (opcode == Opcode::schema) {
    const auto id = fields.take<std::uint16_t>();
    if (schemas_[id]) return std::nullopt;
    catalogue(fields);
    schemas_[id] = std::make_shared<Schema>(Schema{fields.text(), fields.text(), fields.text()});
  } else if (opcode == Opcode::channel) {
    const auto id = fields.take<std::uint16_t>();
    if (channels_.contains(id)) return std::nullopt;
    catalogue(fields);
    const auto schema = fields.take<std::uint16_t>();
    Channel channel{fields.text(), fields.text(), {}, schemas_[schema]};
    for (Cursor pairs(fields.bytes(fields.take<std::uint32_t>())); !pairs.rest().empty();) {
      std::string name = pairs.text();
      channel.metadata[std::move(name)] = pairs.text();
    }
    channels_.try_emplace(id, std::move(channel));
  } else if (opcode == Opcode::message) {
    const Message message{fields.take<std::uint16_t>(),
                          fields.take<std::uint32_t>(),
                          fields.take<std::uint64_t>(),
                          fields.take<std::uint64_t>(),
                          fields.rest(),
                          place_,
                          skimmed_};
    if (!channels_.contains(message.channel)) damaged("a message comes before its channel");
    return message;
  }
  return std::nullopt;
}

}  // namespace framecast::files::mcap
