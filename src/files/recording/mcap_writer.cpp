#include "files/recording/mcap_writer.hpp"

#include <numeric>

#include "files/recording/crc32.hpp"
#include "files/temporary.hpp"

namespace framecast::files::mcap {
namespace {

constexpr std::size_t kChunkBytes = 1U << 20U;
constexpr std::uint16_t kNoSchema = 0;
constexpr const char* kKeepIndex = "keep the recording's index in $TMPDIR";

}  // namespace

Writer::Writer(OutputFile& file, std::string library)
    : file_(file),
      library_(std::move(library)),
      chunk_indexes_(fdopen(open_temporary(kKeepIndex).release(), "w+"), std::fclose) {
  engine::check(chunk_indexes_ ? 0 : -1, kKeepIndex);
}

void Writer::write(std::initializer_list<ConstBytes> parts) {
  file_.write(parts);
  for (const ConstBytes part : parts) crc_ = crc_of(part, crc_);
}

std::uint16_t Writer::add_channel(const Channel& channel) {
  if (counts_.empty()) {
    file_.begin();
    write({std::as_bytes(std::span(kMagic)),
           Builder().record(Opcode::header, 0, std::string(), library_).bytes()});
  }
  if (counts_.size() > UINT16_MAX)
    engine::fail(ErrorCode::exhausted, "the recording has MCAP's limit of {} channels", counts_.size());
  const auto id = static_cast<std::uint16_t>(counts_.size());
  counts_.push_back(0);
  Builder metadata;
  for (const auto& [name, value] : channel.metadata) metadata.put(name, value);
  const std::size_t start = channels_.size();
  channels_.record(Opcode::channel, 0, id, kNoSchema, channel.topic, channel.encoding, metadata);
  chunk_.put(channels_.bytes().subspan(start));  // Where a checksum covers it.
  return id;
}

void Writer::add(const Message& message, ConstBytes tail, std::uint32_t tail_crc) {
  ++counts_.at(message.channel);
  for (Span* span : {&times_, &chunk_times_})
    *span = {std::min(span->first, message.log_time), std::max(span->last, message.log_time)};
  message_indexes_[message.channel].put(message.log_time, std::uint64_t{chunk_.size()});
  chunk_.record(Opcode::message, tail.size(), message.channel, message.sequence, message.log_time,
                message.publish_time, message.data);
  if (chunk_.size() + tail.size() < kChunkBytes) {
    chunk_.put(tail);
  } else {
    end_chunk(tail, tail_crc);
  }
}

void Writer::end_chunk(ConstBytes tail, std::uint32_t tail_crc) {
  if (chunk_.size() == 0) return;
  const std::string no_compression;
  const Span times = std::exchange(chunk_times_, {});
  const std::uint64_t first = std::min(times.first, times.last);
  const std::uint64_t last = times.last;
  const std::uint64_t start = file_.written();
  const std::uint64_t size = chunk_.size() + tail.size();
  const std::uint32_t crc = join_crcs(crc_of(chunk_.bytes()), tail_crc, tail.size());
  Builder head;
  head.record(Opcode::chunk, size, first, last, size, crc, no_compression, size);
  const std::uint64_t length = head.size() + size;
  Builder indexes;
  Builder index_offsets;
  for (auto& [channel, entries] : message_indexes_) {
    if (entries.size() == 0) continue;
    index_offsets.put(channel, start + length + indexes.size());
    indexes.record(Opcode::message_index, 0, channel, entries);
    entries.clear();
  }
  file_.write({head.bytes(), chunk_.bytes(), tail, indexes.bytes()});
  crc_ = crc_of(indexes.bytes(), join_crcs(crc_of(head.bytes(), crc_), crc, size));
  chunk_.clear();
  ++chunks_;

  Builder entry;
  entry.record(Opcode::chunk_index, 0, first, last, start, length, index_offsets,
               std::uint64_t{indexes.size()}, no_compression, size, size);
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
  group(Opcode::channel, [&] { write({channels_.bytes()}); });
  group(Opcode::statistics, [&] {
    Builder counts;
    for (std::size_t id = 0; id < counts_.size(); ++id)
      counts.put(static_cast<std::uint16_t>(id), counts_[id]);
    constexpr std::uint32_t kAttachments = 0;
    constexpr std::uint32_t kMetadata = 0;
    write({Builder()
               .record(Opcode::statistics, 0, std::reduce(counts_.begin(), counts_.end()), kNoSchema,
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
