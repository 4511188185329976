// Any datagrams, in each format: every piece and every frame stays within its buffer, and buffers all come
// back.
#include "files/assembly/finishing.hpp"
#include "fuzz/input.hpp"

namespace framecast::test {
namespace {

using files::Assembler;

std::unique_ptr<files::PacketFormat> any_format(Input& input) {
  using Field = files::Layout::Field;
  const std::uint32_t kind = input.below(3);
  if (kind == 0) return files::vdif_format({.frame_bytes = 64});
  if (kind == 1) return files::spead_format({}, {.frame_bytes = 200});
  return files::numbered_format(
      {.frame = Field{.bytes = 8, .bits = 1 + input.below(64), .step = 1 + input.below(3)},
       .packet = Field{.offset = 8, .bytes = 1, .bits = 2},
       .source = Field{.offset = 8, .bytes = 1, .shift = 2, .bits = 1},
       .payload_offset = 9,
       .payload_bytes = 2,
       .packets = 3},
      {});
}

}  // namespace

void fuzz(Input& input) {
  const std::unique_ptr<files::PacketFormat> format = any_format(input);
  const std::size_t frame_bytes = format->description().frame_bytes;
  std::vector buffers(1 + input.below(4), std::vector<std::byte>(frame_bytes));
  std::vector<std::byte> mask(divide_up(frame_bytes, 8 * format->mask_unit()));
  Assembler assembler({buffers.size(), format->step(), std::chrono::nanoseconds(100)});
  for (std::size_t id = 0; id < buffers.size(); ++id) assembler.lend({id, buffers[id]});
  const auto take_all = [&] {
    std::size_t taken = 0;
    for (; const std::optional<Assembler::Frame> frame = assembler.pop(); ++taken) {
      if (files::can_be_padded(*frame)) files::pad(*frame, format->mask_unit(), mask);
      if (frame->whole()) promise(files::keep_data(*frame).value_or(0) <= frame_bytes);
      assembler.lend(frame->buffer);
    }
    return taken;
  };
  try {
    for (Assembler::Instant now{}; !input.empty(); take_all()) {
      now += Assembler::Instant(input.below(128));
      assembler.expire(now - Assembler::Instant(300));
      const std::vector<std::byte> datagram = input.bytes(input.below(128));
      const std::variant<files::Piece, files::Rejection> found = format->read(datagram, 0);
      const auto* piece = std::get_if<files::Piece>(&found);
      if (piece == nullptr) continue;
      Assembler::Claim claim = assembler.claim(*piece, piece->source.value_or(0), now);
      for (; claim.kind == Assembler::Claim::Kind::needs_buffer;
           claim = assembler.claim(*piece, piece->source.value_or(0), now))
        promise(take_all() > 0);
      if (claim.frame == nullptr) continue;
      copy_bytes(piece->payload, claim.frame->buffer.memory.data() + piece->offset);
      --claim.frame->writers;
    }
  } catch (const Error& error) {
    promise(error.code() == ErrorCode::invalid_argument);
  }
  assembler.finish();
  promise(take_all() <= buffers.size() && !assembler.ready());
}

}  // namespace framecast::test
