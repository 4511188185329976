#include "support/fixtures.hpp"

namespace framecast::test {

std::string fixture_path(const std::string& name) {
  return FRAMECAST_FIXTURES "/" + name;
}

}  // namespace framecast::test
