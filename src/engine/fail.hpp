#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

#include "framecast/core/error.hpp"

namespace framecast::engine {

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

/// For an argument that is wrong.
inline void refuse_if(bool wrong, const char* why) {
  if (wrong) throw Error(ErrorCode::invalid_argument, why);
}

/// For EMFILE, it names the limit.
std::string error_text(int error = errno);

/// Passes a system call's result through, or throws "cannot <action>: <errno>" if it is negative.
template <class Result>
Result check(Result result, std::string_view action) {
  if (result < 0) fail(ErrorCode::system, "cannot {}: {}", action, error_text());
  return result;
}

/// Quotes and escapes text from a user or a peer, so that it stays text in a log or a terminal.
std::string quote(std::string_view text);

}  // namespace framecast::engine
