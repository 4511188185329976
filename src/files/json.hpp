#pragma once

#include <nlohmann/json.hpp>

namespace framecast::files {

using Json = nlohmann::ordered_json;

/// One line of ASCII.
inline std::string to_text(const Json& value) {
  return value.dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace framecast::files
