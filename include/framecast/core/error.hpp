#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace framecast {

/// The kinds of `Error`. A `Result` throws the last three when it is asked for a value that it lacks.
enum class ErrorCode : std::uint8_t {
  invalid_argument,  ///< A name, option, file or call is wrong.
  conflict,          ///< The request contradicts what the stream already is.
  unavailable,       ///< This host or build lacks the GPU, interface or transport.
  unreachable,       ///< The daemon or a peer does not answer.
  exhausted,         ///< Memory, or a system limit, ran out.
  system,            ///< The operating system, the GPU or the network card failed.
  denied,            ///< The daemon does not know this client, or gives it no such right.
  timed_out,
  ended,
  failed,
};

/// Narrows down some errors and outcomes, so that no program needs to read their messages.
enum class ErrorCause : std::uint8_t {
  other,
  no_multicast,  ///< For `unreachable`: the publisher answers, but its multicast does not arrive.
  no_etcd,       ///< For `unreachable`: the daemon answers, but cannot reach etcd.
  frames_lost,   ///< For `failed`: a lossless subscriber has lost frames, and its publishers have not failed.
  holds_all_frames,  ///< For `timed_out`: the subscriber gets no more frames until it releases one.
  no_right,  ///< For `denied`: the client lacks that right, or has lost it, and other credentials are no
             ///< remedy.
};

/// What set-up failures and misuse throw. `what()` gives the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, ErrorCause cause = ErrorCause::other)
      : std::runtime_error(message), code_(code), cause_(cause) {}

  /// Its kind.
  [[nodiscard]] ErrorCode code() const noexcept { return code_; }
  /// Narrows some kinds down.
  [[nodiscard]] ErrorCause cause() const noexcept { return cause_; }

 private:
  ErrorCode code_;
  ErrorCause cause_;
};

}  // namespace framecast
