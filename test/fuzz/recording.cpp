// An MCAP file: an error, or frames that fit their streams.
#include "files/recording/recording_reader.hpp"
#include "fuzz/input.hpp"

namespace framecast::test {

void fuzz(Input& input) try {
  const auto fill = [&](Bytes into) {
    return static_cast<std::size_t>(copy_bytes(input.bytes(into.size()), into.data()) - into.data());
  };
  files::RecordingReader reader(files::mcap::Reader(fill, 16384));
  while (const auto entry = reader.next()) {
    const auto* frame = std::get_if<files::RecordingReader::Payload>(&entry->content);
    if (frame == nullptr) continue;
    const std::vector payload(frame->bytes.begin(), frame->bytes.end());
    const std::vector control(frame->options.control.begin(), frame->options.control.end());
    const Description& description = entry->stream->description;
    promise(frame->options.bytes == payload.size() && control.size() <= description.control_bytes &&
            (entry->stream->foreign || payload.size() <= description.frame_bytes));
  }
} catch (const Error&) {
  return;
}

}  // namespace framecast::test
