#pragma once

#include "control/client.hpp"
#include "engine/fail.hpp"
#include "engine/host.hpp"
#include "pipeline/client_settings.hpp"
#include "pipeline/runtime.hpp"
#include "support/workload.hpp"

namespace framecast::test {

inline Client connect() {
  const std::string daemon = pipeline::daemons_of({});
  return pipeline::Runtime::make_client(
      control::connect(daemon, kPatience,
                       daemon.empty() ? control::Credentials() : pipeline::credentials_of({})),
      pipeline::routing_of({}), open_test_device);
}

inline Transport parse_transport(const std::string& text) {
  const auto* found =
      std::ranges::find(pipeline::kByPreference, text, [](Transport one) { return to_string(one); });
  return found == pipeline::kByPreference.end() ? Transport::automatic : *found;
}

inline void say(std::string_view line) {
  fmt::print("{}\n", line);
  std::ignore = std::fflush(stdout);
}

inline void wait_to_be_killed() {
  say("ready");
  std::this_thread::sleep_for(kPatience);
}

/// Plays one of the roles of endless.cpp. Returns false if the arguments name none.
bool play_endless(const std::vector<std::string>& arguments);
/// The same for hops.cpp.
bool play_hop(const std::vector<std::string>& arguments);

}  // namespace framecast::test
