#pragma once

#include <iconv.h>

#include <string>

namespace framecast::engine {

inline bool is_utf8(std::string_view text) {
  std::string copy(text.size() * 4, '\0');
  char* in = const_cast<char*>(text.data());
  char* out = copy.data();
  std::size_t in_left = text.size();
  std::size_t out_left = copy.size();
  iconv_t converter = iconv_open("WCHAR_T", "UTF-8");
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  return in_left == 0;
}

}  // namespace framecast::engine
