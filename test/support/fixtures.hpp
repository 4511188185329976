#pragma once

#include <string>

namespace framecast::test {

/// Of a file in test/fixtures. Only this function knows the checkout's path, so checkouts share the rest in
/// ccache.
std::string fixture_path(const std::string& name);

}  // namespace framecast::test
