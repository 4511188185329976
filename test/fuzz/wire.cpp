// Headers, messages and metadata: what decodes must encode to what decodes the same.
#include "mcast/wire.hpp"

#include "fuzz/input.hpp"

void framecast::test::fuzz(Input& input) {
  using namespace mcast;
  const std::vector<std::byte> bytes = input.bytes(kMaxMessageBytes);
  if (const std::optional<Header> header = decode_header(bytes)) {
    std::vector<std::byte> again(bytes.size());
    encode(header->prefix, header->position, header->frame, again);
    set_further_frames(again, header->further_frames);
    const std::size_t used = kControlOffset + header->frame.control.size();
    promise(std::ranges::equal(ConstBytes(bytes).first(used), ConstBytes(again).first(used)));
  }
  if (const std::optional<Message> message = decode_message(bytes); message && message->body.index() != 0) {
    MessageBuffer once;
    MessageBuffer twice;
    const ConstBytes written = encode(message->prefix.identity, message->prefix.number, message->body, once);
    const std::optional<Message> read = decode_message(written);
    promise(read && std::ranges::equal(
                        written, encode(read->prefix.identity, read->prefix.number, read->body, twice)));
  }
  if (const std::optional<Attributes> metadata = decode_metadata(bytes)) {
    promise(decode_metadata(encode(*metadata)) == metadata);
  }
}
