#pragma once

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "files/json.hpp"
#include "files/npy.hpp"

namespace framecast::files {

/// As in recordings, and in the commands' output.
inline Json json_of(const Description& description) {
  return {{"dtype", to_string(description.dtype)},
          {"numpy_dtype", numpy_name(description.dtype)},
          {"shape", description.shape},
          {"strides", description.strides},
          {"format", description.format},
          {"frame_bytes", description.frame_bytes},
          {"control_bytes", description.control_bytes},
          {"attributes", description.attributes}};
}

inline std::uint64_t whole_number(const Json& json) {
  if (!json.is_number_unsigned())
    engine::fail(ErrorCode::invalid_argument, "it is damaged: a size or a count is not a whole number");
  return json;
}

inline std::vector<std::size_t> whole_numbers(const Json& json) {
  std::vector<std::size_t> numbers;
  for (const Json& item : json) numbers.push_back(whole_number(item));
  return numbers;
}

inline Description parse_description(const Json& json) {
  Description description{.shape = whole_numbers(json.at("shape")),
                          .dtype = control::dtype_named(json.at("dtype").get<std::string>()),
                          .strides = whole_numbers(json.at("strides")),
                          .format = json.at("format"),
                          .frame_bytes = whole_number(json.at("frame_bytes")),
                          .control_bytes = whole_number(json.at("control_bytes")),
                          .attributes = json.at("attributes").get<Attributes>()};
  control::check_description(description);
  return description;
}

}  // namespace framecast::files
