#include "view/page.hpp"

#include <array>

// Declares `name` as a file's text, with a zero after it.
#define FRAMECAST_EMBED_TEXT(name, file)                                               \
  asm(".pushsection .rodata\n" #name ":\n.incbin \"" file "\"\n.byte 0\n.popsection"); \
  extern "C" [[gnu::visibility("hidden")]] const char name[]  // NOLINT

FRAMECAST_EMBED_TEXT(framecast_page_html, FRAMECAST_PAGE "index.html");
FRAMECAST_EMBED_TEXT(framecast_page_style, FRAMECAST_PAGE "style.css");
FRAMECAST_EMBED_TEXT(framecast_page_main, FRAMECAST_PAGE "main.js");
FRAMECAST_EMBED_TEXT(framecast_page_streams, FRAMECAST_PAGE "streams.js");
FRAMECAST_EMBED_TEXT(framecast_page_draw, FRAMECAST_PAGE "draw.js");

namespace framecast::view {

std::span<const PageFile> page_files() {
  static const std::array<PageFile, 5> files{{{"/", "text/html; charset=utf-8", framecast_page_html},
                                              {"/style.css", "text/css", framecast_page_style},
                                              {"/main.js", "text/javascript", framecast_page_main},
                                              {"/streams.js", "text/javascript", framecast_page_streams},
                                              {"/draw.js", "text/javascript", framecast_page_draw}}};
  return files;
}

}  // namespace framecast::view
