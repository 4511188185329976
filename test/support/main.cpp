#define CATCH_CONFIG_RUNNER
#include <filesystem>
#include <iostream>

#include "engine/host.hpp"
#include "engine/net/interface.hpp"
#include "framecast/core/memory.hpp"
#include "support/catch.hpp"

int main(int argc, char** argv) try {
  using namespace framecast;
  constexpr int kSkipped = 77;
  try {
    // tools/test-gpu has done it already, as compute-sanitizer cannot follow a process into a namespace.
    if (engine::environment("FRAMECAST_ISOLATED", "").empty()) engine::enter_private_network();
  } catch (const Error& error) {
    std::cerr << "SKIPPED: " << error.what() << '\n';
    return engine::environment("CI", "").empty() ? kSkipped : 1;
  }
  if (engine::environment("FRAMECAST_TEST_MEMORY", "") == "gpu" && cuda_device_count() == 0) {
    std::cerr << "SKIPPED: there is no GPU\n";
    return kSkipped;
  }
  if (engine::environment("FRAMECAST_TEST_NEEDS", "") == "data" &&
      !std::filesystem::exists(engine::environment("FRAMECAST_DATA", ""))) {
    std::cerr << "SKIPPED: there is no folder of real data\n";
    return kSkipped;
  }
  return Catch::Session().run(argc, argv);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
