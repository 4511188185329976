#pragma once

#include <fmt/core.h>

#include "cli/signals.hpp"
#include "engine/log.hpp"
#include "pipeline/client_settings.hpp"

namespace framecast::cli {

/// Waits for a daemon or a link that is late for as long as a command's --timeout, if it was given one.
inline Client connect_within(Timeout timeout, const ClientOptions& options) {
  const Time limit = timeout == kForever ? Time() : deadline_after(Clock::now(), timeout);
  for (bool first = true;; first = false) {
    try {
      return Client::connect(options);
    } catch (const Error& error) {
      if (!pipeline::may_pass(error) || Clock::now() >= limit || stop_signal() != 0) throw;
      if (first) engine::log_warning(fmt::format("still trying: {}", error.what()));
    }
  }
}

}  // namespace framecast::cli
