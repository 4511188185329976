#pragma once

#include "engine/checksum.hpp"
#include "files/assembly/assembly.hpp"
#include "files/assembly/packet_intake.hpp"

namespace framecast::files {

/// Assembles the datagrams of a file or a pipe, on the caller's thread.
class FileAssembly final : public Assembly {
 public:
  FileAssembly(std::unique_ptr<PacketFormat> format, std::unique_ptr<FrameSource> datagrams,
               const SourceOptions& reading, const Options& options)
      : Assembly(std::move(format), options),
        datagrams_(std::move(datagrams)),
        datagram_(datagrams_->description().frame_bytes),
        intake_(packet_format(), reading.source, reading.ports.value_or(PortRange()).count),
        assembler_(config()) {}

  void lend(Assembler::Buffer buffer) override { assembler_.lend(buffer); }

  std::optional<Assembler::Frame> next() override {
    while (!assembler_.ready() && !read_through_) {
      if (pending_) {
        place(*pending_);
      } else {
        read();
      }
    }
    if (!assembler_.ready() && failure_) throw Error(*failure_);
    return assembler_.pop();
  }

  [[nodiscard]] bool ended() override { return read_through_ && !assembler_.ready() && !failure_; }
  [[nodiscard]] Counts counts() override { return {intake_.added_to(assembler_.counts())}; }
  [[nodiscard]] bool can_rewind() const override { return datagrams_->length().has_value(); }
  void rewind() override {
    datagrams_->rewind();
    read_through_ = false;
  }

 private:
  // The frames before a fault are still given.
  void read() try {
    const std::optional<FrameSource::Sample> sample = datagrams_->read(datagram_);
    if (!sample) return finish();
    time_ = sample->capture_time.value_or(time_);
    if (sample->capture_time && !can_rewind()) assembler_.expire(time_ - config().pause);
    const ConstBytes datagram = std::span(datagram_).first(sample->bytes.value_or(0));
    pending_ = intake_.read(datagram, engine::crc32c(datagram), sample->port, sample->sender);
  } catch (const Error& error) {
    failure_ = error;
    finish();
  }

  void place(const PacketIntake::Accepted& packet) {
    const Assembler::Claim claim = assembler_.claim(packet.piece, packet.source, time_);
    if (claim.kind == Assembler::Claim::Kind::needs_buffer) return;
    if (claim.frame != nullptr) {
      copy_bytes(packet.piece.payload, claim.frame->buffer.memory.data() + packet.piece.offset);
      --claim.frame->writers;
    }
    pending_.reset();
  }

  void finish() {
    assembler_.finish();
    read_through_ = true;
  }

  std::unique_ptr<FrameSource> datagrams_;
  std::vector<std::byte> datagram_;
  PacketIntake intake_;
  Assembler assembler_;
  std::optional<PacketIntake::Accepted> pending_;  // In `datagram_`.
  Assembler::Instant time_{};
  bool read_through_ = false;
  std::optional<Error> failure_;
};

}  // namespace framecast::files
