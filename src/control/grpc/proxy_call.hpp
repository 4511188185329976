#pragma once

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <sys/socket.h>

#include <sstream>

#include "engine/basics.hpp"
#include "engine/fd.hpp"
#include "proxy/proxy.pb.h"

namespace framecast::control {

/// One end of the socket that carries one call. The other end reaches the proxy over its standard input.
class ProxyCall : Immovable {
 public:
  explicit ProxyCall(engine::Fd socket) : socket_(std::move(socket)), input_(socket_.get()) {}
  ~ProxyCall() { hang_up(); }

  /// If the other end has gone, that shows in `read`.
  void write(const google::protobuf::MessageLite& message) const {
    std::ostringstream bytes;
    google::protobuf::util::SerializeDelimitedToOstream(message, &bytes);
    for (std::string_view rest = bytes.view(); !rest.empty();) {
      const ssize_t count = send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
      if (count < 0 && errno != EINTR) return;
      if (count > 0) rest.remove_prefix(static_cast<std::size_t>(count));
    }
  }

  /// Returns false once either end has hung up.
  bool read(google::protobuf::MessageLite& message) {
    message.Clear();
    return google::protobuf::util::ParseDelimitedFromZeroCopyStream(&message, &input_, nullptr);
  }

  /// Any thread may call it.
  void hang_up() const { shutdown(socket_.get(), SHUT_RDWR); }

 private:
  engine::Fd socket_;
  google::protobuf::io::FileInputStream input_;
};

}  // namespace framecast::control
