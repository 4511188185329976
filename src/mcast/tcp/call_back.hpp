#pragma once

// Where a subscriber cannot reach its publisher, as behind NAT, the publisher opens both connections of
// `tcp`. All that follows is the same.

#include <array>
#include <stop_token>

#include "engine/net/byte_stream.hpp"

namespace framecast::mcast::tcp {

enum class Purpose : std::uint8_t { messages, packets };

/// The first message on each such connection.
struct Greeting {
  std::uint64_t secret;
  std::uint64_t purpose;

  [[nodiscard]] ConstBytes bytes() const { return std::as_bytes(std::span(this, 1)); }
};

/// By purpose, with their greetings read.
struct Calls {
  std::array<std::unique_ptr<engine::ByteStream>, 2> streams;
};

/// Blocks. Gives null unless both connections have shown the secret by the deadline.
std::shared_ptr<Calls> await_calls(engine::StreamListener& listener, std::uint64_t secret, Time deadline,
                                   const std::stop_token& stop);

}  // namespace framecast::mcast::tcp
