#pragma once

#include <optional>

#include "engine/fd.hpp"
#include "engine/net/byte_stream.hpp"
#include "engine/net/interface.hpp"

namespace framecast::engine {

/// On a free one of the interface's ports.
std::unique_ptr<StreamListener> listen_tcp(const Interface& interface);
/// The same, at every address that the host has or will have.
std::unique_ptr<StreamListener> listen_tcp_everywhere(Interface interface);
std::unique_ptr<ByteStream> connect_tcp(const Interface& interface, Address to);
/// Whether a socket that is connecting has succeeded. Gives nothing if it is still trying at the deadline.
std::optional<bool> await_connection(int socket, Time deadline);
/// For a socket that is connected already.
std::unique_ptr<ByteStream> adopt_tcp(Fd socket);

}  // namespace framecast::engine
