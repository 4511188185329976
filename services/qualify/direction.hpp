#pragma once

#include "files/json.hpp"
#include "framecast/result.hpp"
#include "qualify/transcript.hpp"

namespace framecast::qualify {

/// One way to send large frames, and its rate.
struct Rate {
  std::string way;
  std::optional<double> gigabits_per_second{};
  std::string trouble{};  ///< Why there is no rate.
  bool failed = false;    ///< As against one that is not installed.
  bool floor = false;     ///< It is that of ib_send_bw.
};

/// What frames from one host to the other have shown.
struct Direction {
  std::string title;
  /// Those of `doctor --json`: the sender's, and then the receiver's. Each also names its `host`.
  files::Json findings = files::Json::array();
  std::vector<Rate> rates{};

  /// The worst that a check has found of a transport, or null.
  [[nodiscard]] const files::Json* find(std::string_view check, std::string_view transport) const;
  /// Whether that check of rdma has passed.
  [[nodiscard]] bool is_ok(std::string_view check) const;
  [[nodiscard]] bool sends_direct() const { return is_ok("gpudirect-send"); }
};

/// Runs `doctor`, `bench` and `ib_send_bw` from one host to the other. Each trial lasts for `duration`.
Direction examine(Transcript& transcript, const Host& from, const Host& to, const std::string& control,
                  Timeout duration);

}  // namespace framecast::qualify
