#include "files/recording/mcap_writer.hpp"

#include <array>
#include <numeric>

#include "files/recording/crc32.hpp"
#include "files/temporary.hpp"

namespace framecast::files::mcap {
namespace {

constexpr std::size_t kChunkBytes = 1U << 20U;
constexpr std::uint16_t kNoSchema = 0;
constexpr const char* kProfile = "ros2";  // Readers of ROS 2 bags open no other.
constexpr const char* kKeepIndex = "keep the recording's index in $TMPDIR";

}  // namespace

Writer::Writer(OutputFile& file, std::string library, Compression compression)
    : file_(file),
      library_(std::move(library)),
      chunk_indexes_(fdopen(open_temporary(kKeepIndex).release(), "w+"), std::fclose) {
  engine::check(chunk_indexes_ ? 0 : -1, kKeepIndex);
  if (compression != Compression::none) compressor_.emplace(compression);
}

void Writer::write(std::initializer_list<ConstBytes> parts) {
  file_.write(parts);
  for (const ConstBytes part : parts) crc_ = crc_of(part, crc_);
}

std::uint16_t Writer::add_schema(const Schema& schema) {
  const auto [known, added] =
      schema_ids_.try_emplace(schema, static_cast<std::uint16_t>(schema_ids_.size() + 1));
  if (added) {
    const std::size_t start = schemas_.size();
    schemas_.record(Opcode::schema, 0, known->second, schema.name, schema.encoding, schema.data);
    chunk_.put(schemas_.bytes().subspan(start));
  }
  return known->second;
}

std::uint16_t Writer::add_channel(const Channel& channel) {
  if (counts_.empty()) {
    file_.begin();
    write({std::as_bytes(std::span(kMagic)),
           Builder().record(Opcode::header, 0, std::string(kProfile), library_).bytes()});
  }
  if (counts_.size() > UINT16_MAX)
    engine::fail(ErrorCode::exhausted, "the recording has MCAP's limit of {} channels", counts_.size());
  const auto id = static_cast<std::uint16_t>(counts_.size());
  counts_.push_back(0);
  const std::uint16_t schema = channel.schema ? add_schema(*channel.schema) : kNoSchema;
  Builder metadata;
  for (const auto& [name, value] : channel.metadata) metadata.put(name, value);
  const std::size_t start = channels_.size();
  channels_.record(Opcode::channel, 0, id, schema, channel.topic, channel.encoding, metadata);
  chunk_.put(channels_.bytes().subspan(start));  // Where a checksum covers it.
  return id;
}

void Writer::begin_message(const Message& message, std::size_t more) {
  ++counts_.at(message.channel);
  for (Span* span : {&times_, &chunk_times_})
    *span = {std::min(span->first, message.log_time), std::max(span->last, message.log_time)};
  message_indexes_[message.channel].put(message.log_time, std::uint64_t{chunk_.size()});
  chunk_.record(Opcode::message, more, message.channel, message.sequence, message.log_time,
                message.publish_time, message.data);
}

void Writer::add(const Message& message, const Tail& tail) {
  begin_message(message, tail.bytes.size() + tail.end.size());
  if (chunk_.size() + tail.bytes.size() < kChunkBytes) {
    chunk_.put(tail.bytes, tail.end);
  } else {
    end_chunk(tail);
  }
}

void Writer::end_chunk(const Tail& tail) {
  if (chunk_.size() == 0) return;
  const Span times = std::exchange(chunk_times_, {});
  const std::uint64_t first = std::min(times.first, times.last);
  const std::uint64_t last = times.last;
  const std::uint64_t start = file_.written();
  const std::uint64_t size = chunk_.size() + tail.bytes.size() + tail.end.size();
  const std::uint32_t crc = crc_of(tail.end, join_crcs(crc_of(chunk_.bytes()), tail.crc, tail.bytes.size()));
  std::array parts{chunk_.bytes(), tail.bytes, tail.end};
  if (compressor_) parts = {compressor_->compress(parts), {}, {}};
  const std::string compression(compressor_ ? to_string(compressor_->kind()) : "");
  const std::uint64_t stored = compressor_ ? parts[0].size() : size;
  Builder head;
  head.record(Opcode::chunk, stored, first, last, size, crc, compression, stored);
  const std::uint64_t length = head.size() + stored;
  Builder indexes;
  Builder index_offsets;
  for (auto& [channel, entries] : message_indexes_) {
    if (entries.size() == 0) continue;
    index_offsets.put(channel, start + length + indexes.size());
    indexes.record(Opcode::message_index, 0, channel, entries);
    entries.clear();
  }
  file_.write({head.bytes(), parts[0], parts[1], parts[2], indexes.bytes()});
  crc_ = join_crcs(crc_of(head.bytes(), crc_), compressor_ ? crc_of(parts[0]) : crc, stored);
  crc_ = crc_of(indexes.bytes(), crc_);
  chunk_.clear();
  ++chunks_;

  Builder entry;
  entry.record(Opcode::chunk_index, 0, first, last, start, length, index_offsets,
               std::uint64_t{indexes.size()}, compression, stored, size);
  engine::check(std::fwrite(entry.bytes().data(), entry.size(), 1, chunk_indexes_.get()) == 1 ? 0 : -1,
                kKeepIndex);
}

void Writer::copy_chunk_indexes() {
  std::FILE* from = chunk_indexes_.get();
  engine::check(std::fseek(from, 0, SEEK_SET), kKeepIndex);
  std::vector<std::byte> piece(kChunkBytes);
  while (const std::size_t count = std::fread(piece.data(), 1, piece.size(), from))
    write({{piece.data(), count}});
  engine::check(std::ferror(from) == 0 ? 0 : -1, kKeepIndex);
}

void Writer::finish() {
  if (counts_.empty()) return;
  flush();
  write({Builder().record(Opcode::data_end, 0, crc_).bytes()});
  crc_ = 0;
  const std::uint64_t summary_start = file_.written();
  Builder groups;
  const auto group = [&](Opcode opcode, const auto& write_records) {
    const std::uint64_t start = file_.written();
    write_records();
    if (file_.written() > start)
      groups.record(Opcode::summary_offset, 0, opcode, start, file_.written() - start);
  };
  group(Opcode::schema, [&] { write({schemas_.bytes()}); });
  group(Opcode::channel, [&] { write({channels_.bytes()}); });
  group(Opcode::statistics, [&] {
    Builder counts;
    for (std::size_t id = 0; id < counts_.size(); ++id)
      counts.put(static_cast<std::uint16_t>(id), counts_[id]);
    constexpr std::uint32_t kAttachments = 0;
    constexpr std::uint32_t kMetadata = 0;
    write({Builder()
               .record(Opcode::statistics, 0, std::reduce(counts_.begin(), counts_.end()),
                       static_cast<std::uint16_t>(schema_ids_.size()),
                       static_cast<std::uint32_t>(counts_.size()), kAttachments, kMetadata, chunks_,
                       std::min(times_.first, times_.last), times_.last, counts)
               .bytes()});
  });
  group(Opcode::chunk_index, [&] { copy_chunk_indexes(); });
  groups.record(Opcode::footer, sizeof crc_, summary_start, file_.written());
  write({groups.bytes()});
  write({Builder().put(crc_).bytes(), std::as_bytes(std::span(kMagic))});
  file_.sync();
}

}  // namespace framecast::files::mcap
