#include "engine/text.hpp"

#include <iconv.h>

#include "engine/fail.hpp"

namespace framecast::engine {

bool is_utf8(std::string_view text) {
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

// Debian 12's libspdlog exports an older fmt, which aborts on a character that is cut short.
std::string quote(std::string_view text) {
  if (is_utf8(text)) return fmt::format("{:?}", text);
  std::string quoted = "\"";
  for (const char byte : text) {
    const auto code = static_cast<unsigned char>(byte);
    const bool plain = code >= ' ' && code <= '~' && byte != '"' && byte != '\\';
    quoted += plain ? std::string(1, byte) : fmt::format("\\x{:02x}", code);
  }
  return quoted + '"';
}

}  // namespace framecast::engine
