#pragma once

#include <sys/socket.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/basics.hpp"
#include "engine/fd.hpp"

/// Unix sockets with abstract names. These belong to a network namespace, whatever the user or the mount and
/// PID namespaces, and vanish with their process. No call blocks.
namespace framecast::engine {

/// `type` is SOCK_STREAM or SOCK_SEQPACKET. Gives no descriptor if the name is taken.
Fd listen_unix(const std::string& name, int type);
/// Gives no descriptor if nobody listens, or nobody has room for a caller.
Fd connect_unix(const std::string& name, int type);
/// Connects to each name where that can be done, and gives `visit` its place in the list. The rest cost
/// little.
void connect_each_unix(std::span<const std::string> names, int type,
                       const std::function<void(std::size_t, Fd)>& visit);
/// Gives no descriptor if nobody calls, or the process has none to spare. The caller then stays in the queue.
Fd accept_unix(const Fd& listener);
ucred peer_credentials(const Fd& socket);

/// Messages, with descriptors, over a SOCK_SEQPACKET socket.
class UnixConnection {
 public:
  static constexpr std::size_t kMaxFiles = 8;

  UnixConnection(Fd socket, std::size_t largest_message)
      : socket_(std::move(socket)), input_(largest_message) {}

  [[nodiscard]] int fd() const { return socket_.get(); }
  /// Why the connection ended. Empty while it has not.
  [[nodiscard]] const std::string& fault() const { return fault_; }

  /// Returns false if there is no room just now.
  bool send(ConstBytes message, std::span<const int> files = {});
  /// The next message, valid until the next call.
  std::optional<ConstBytes> receive();
  /// The descriptors that came with the last message.
  std::vector<Fd>& files() { return files_; }

 private:
  Fd socket_;
  std::vector<std::byte> input_;
  std::vector<Fd> files_;
  std::string fault_;
};

}  // namespace framecast::engine
