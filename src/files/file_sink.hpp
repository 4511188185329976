#pragma once

#include <vector>

#include "files/frame_sink.hpp"
#include "files/frame_stack.hpp"
#include "files/npy.hpp"
#include "files/output_file.hpp"

namespace framecast::files {

/// Writes frames as a .npy array if the name ends in .npy, and otherwise as raw bytes.
class FileSink final : public FrameSink {
 public:
  FileSink(const std::string& path, bool replace);

  void begin(const Description& description) override;
  void write(const Description& description, ConstBytes frame, const FrameFacts& facts) override;
  void flush() override { write_out({}); }
  void finish() override;
  [[nodiscard]] std::uint64_t frames() const override { return frames_; }

 private:
  void start_array(const Description& stored);
  void write_out(ConstBytes tail);
  void count_frames(std::uint64_t start);
  [[nodiscard]] std::string header() const;

  OutputFile output_;
  bool npy_;
  FrameStack stack_;
  Description stored_;  // Each frame, as the header has it.
  std::vector<std::byte> buffer_;
  std::vector<std::size_t> ends_;  // Of the frames that are not yet written, from the buffer's start.
  std::uint64_t frames_ = 0;
};

}  // namespace framecast::files
