#include "pipeline/recording/mcap_writer.hpp"

#include <fcntl.h>

#include <numeric>

#include "engine/host.hpp"

namespace framecast::pipeline::mcap {
namespace {

constexpr std::size_t kChunkBytes = 1U << 20U;
constexpr std::uint32_t kNoCrc = 0;  // It would cost about as much as the write.
constexpr std::uint16_t kNoSchema = 0;
constexpr const char* kKeepIndex = "keep the recording's index in $TMPDIR";

std::FILE* open_temporary() {
  std::string path = engine::environment("TMPDIR", "/tmp") + "/framecast-XXXXXX";
  const int fd = engine::check(mkostemp(path.data(), O_CLOEXEC), kKeepIndex);
  unlink(path.c_str());
  return fdopen(fd, "w+");
}

}  // namespace

Writer::Writer(OutputFile& file, std::string library)
    : file_(file), library_(std::move(library)), chunk_indexes_(open_temporary(), std::fclose) {
  engine::check(chunk_indexes_ ? 0 : -1, kKeepIndex);
}

void Writer::write(std::initializer_list<ConstBytes> parts) {
  file_.write(parts);
  for (const ConstBytes part : parts) offset_ += part.size();
}

std::uint16_t Writer::add_channel(const Channel& channel) {
  if (counts_.empty()) {
    file_.begin();
    write({std::as_bytes(std::span(kMagic)),
           Builder().record(Opcode::header, 0, std::string(), library_).bytes()});
  }
  const auto id = static_cast<std::uint16_t>(counts_.size());
  counts_.push_back(0);
  Builder metadata;
  for (const auto& [name, value] : channel.metadata) metadata.put(name, value);
  const std::size_t start = channels_.size();
  channels_.record(Opcode::channel, 0, id, kNoSchema, channel.topic, channel.encoding, metadata);
  write({channels_.bytes().subspan(start)});
  return id;
}

void Writer::add(const Message& message, ConstBytes tail) {
  ++counts_.at(message.channel);
  for (Span* span : {&times_, &chunk_times_})
    *span = {std::min(span->first, message.log_time), std::max(span->last, message.log_time)};
  message_indexes_[message.channel].put(message.log_time, std::uint64_t{chunk_.size()});
  chunk_.record(Opcode::message, tail.size(), message.channel, message.sequence, message.log_time,
                message.publish_time, message.data);
  if (chunk_.size() + tail.size() < kChunkBytes) {
    chunk_.put(tail);
  } else {
    end_chunk(tail);
  }
}

void Writer::end_chunk(ConstBytes tail) {
  if (chunk_.size() == 0) return;
  const std::string no_compression;
  const auto [first, last] = std::exchange(chunk_times_, {});
  const std::uint64_t start = offset_;
  const std::uint64_t size = chunk_.size() + tail.size();
  Builder head;
  head.record(Opcode::chunk, size, first, last, size, kNoCrc, no_compression, size);
  const std::uint64_t length = head.size() + size;
  Builder indexes;
  Builder index_offsets;
  for (auto& [channel, entries] : message_indexes_) {
    if (entries.size() == 0) continue;
    index_offsets.put(channel, start + length + indexes.size());
    indexes.record(Opcode::message_index, 0, channel, entries);
    entries.clear();
  }
  write({head.bytes(), chunk_.bytes(), tail, indexes.bytes()});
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
  write({Builder().record(Opcode::data_end, 0, kNoCrc).bytes()});
  const std::uint64_t summary_start = offset_;
  Builder groups;
  const auto group = [&](Opcode opcode, const auto& write_records) {
    const std::uint64_t start = offset_;
    write_records();
    if (offset_ > start) groups.record(Opcode::summary_offset, 0, opcode, start, offset_ - start);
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
  groups.record(Opcode::footer, 0, summary_start, offset_, kNoCrc);
  write({groups.bytes(), std::as_bytes(std::span(kMagic))});
  file_.sync();
}

}  // namespace framecast::pipeline::mcap
