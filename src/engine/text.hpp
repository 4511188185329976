#pragma once

#include <string_view>

namespace framecast::engine {

bool is_utf8(std::string_view text);

}  // namespace framecast::engine
