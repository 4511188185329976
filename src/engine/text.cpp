#include "engine/text.hpp"

#include <fnmatch.h>
#include <iconv.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>

#include "engine/fail.hpp"

namespace framecast::engine {

bool is_utf8(std::string_view text) {
  std::u32string letters(text.size(), 0);
  char* in = const_cast<char*>(text.data());
  char* out = reinterpret_cast<char*>(letters.data());
  std::size_t in_left = text.size();
  std::size_t out_left = letters.size() * sizeof(char32_t);
  iconv_t converter = iconv_open("WCHAR_T", "UTF-8");
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  return in_left == 0 && std::ranges::all_of(letters, [](char32_t letter) { return letter <= 0x10FFFF; });
}

std::string printable(std::string_view text) {
  const std::string quoted = quote(text);
  const auto marks = static_cast<std::size_t>(std::ranges::count(text, '"') + std::ranges::count(text, '\\'));
  return quoted.size() == text.size() + marks + 2 ? std::string(text) : quoted.substr(1, quoted.size() - 2);
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find(',', begin), text.size());
    if (const std::string_view item = trim(text.substr(begin, end - begin)); !item.empty())
      items.emplace_back(item);
  }
  return items;
}

std::string_view shorten(std::string_view text, std::size_t bytes) {
  while (bytes > 0 && bytes < text.size() && (static_cast<unsigned char>(text[bytes]) & 0xC0U) == 0x80U)
    --bytes;
  return text.substr(0, bytes);
}

bool has_suffix(const std::string& name, std::string_view suffixes) {
  return fnmatch(fmt::format("*.@({})", suffixes).c_str(), name.c_str(), FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

std::string read_text(const std::string& path) {
  constexpr std::streamsize kMaxBytes = 4 << 20;
  std::string text(kMaxBytes + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), kMaxBytes + 1);
  if (file.gcount() > kMaxBytes)
    fail(ErrorCode::invalid_argument, "{} is over the limit of 4 MiB", quote(path));
  if (!file.eof()) fail(ErrorCode::invalid_argument, "cannot read {}: {}", quote(path), error_text());
  return text.substr(0, static_cast<std::size_t>(file.gcount()));
}

std::string error_text(int error) {
  rlimit files{};
  if (error != EMFILE || getrlimit(RLIMIT_NOFILE, &files) != 0) return std::generic_category().message(error);
  return fmt::format("the process has reached its limit of {} open files; raise ulimit -n", files.rlim_cur);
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
