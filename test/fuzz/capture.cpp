// A pcap or pcapng file: an error, or packets that can all be read, and are no more than the file holds.
#include "files/capture_reader.hpp"
#include "fuzz/input.hpp"

namespace framecast::test {

void fuzz(Input& input) try {
  std::size_t read = 0;
  files::CaptureReader reader([&](Bytes into) {
    const auto count =
        static_cast<std::size_t>(copy_bytes(input.bytes(into.size()), into.data()) - into.data());
    read += count;
    return count;
  });
  std::vector<std::byte> all;
  while (const auto packet = reader.next()) all.insert(all.end(), packet->bytes.begin(), packet->bytes.end());
  promise(all.size() < read && input.empty());
} catch (const Error&) {
  return;
}

}  // namespace framecast::test
