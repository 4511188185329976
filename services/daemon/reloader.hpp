#pragma once

#include <functional>
#include <map>
#include <string>

#include "daemon/settings.hpp"

namespace framecast::daemon {

/// Reads the settings again, when it is asked to or their files have changed.
class Reloader {
 public:
  /// `read` throws unless it gives settings that are sound.
  Reloader(Settings first, std::function<Settings()> read, control::Server& server)
      : settings_(std::move(first)), read_(std::move(read)), server_(server) {}

  /// Call it each second. Returns whether the server has new options. Settings that cannot be used are
  /// logged, and tried again at each call.
  bool poll(bool asked);
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] bool failing() const { return !trouble_.empty(); }

 private:
  void adopt(Settings fresh);

  Settings settings_;
  std::function<Settings()> read_;
  control::Server& server_;
  std::map<std::string, std::string> seen_;  // The state of each file when it was last read.
  std::string trouble_;
};

}  // namespace framecast::daemon
