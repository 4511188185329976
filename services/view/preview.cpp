#include "view/preview.hpp"

#include "files/description_json.hpp"
#include "images/elements.hpp"

namespace framecast::view {
namespace {

using files::Json;

constexpr std::size_t kLongestSide = 1536;

template <class Number>
void append_as(std::span<const float> levels, std::string& body) {
  std::vector<Number> numbers(levels.size());
  std::ranges::transform(levels, numbers.begin(), [](float level) { return static_cast<Number>(level); });
  body.append(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number));
}

std::string mode_for(const images::Picture& picture, const std::string& wished) {
  constexpr std::array kPlots{"image", "waveform", "spectrum"};
  if (!picture.coloured() && std::ranges::count(kPlots, wished) > 0) return wished;
  return kPlots.at(static_cast<std::size_t>(usual_plot(picture)));
}

std::string draw(const images::Picture& picture, const std::string& mode, const Wish& wish, Json& head) {
  const std::size_t columns = std::clamp<std::size_t>(wish.columns, 1, kLongestSide);
  const bool image = mode == "image";
  const images::Tile tile =
      image ? shrink(picture, wish.region, columns, std::clamp<std::size_t>(wish.rows, 1, kLongestSide))
            : (mode == "waveform" ? images::waveform : images::spectrum)(picture, wish.region, columns);
  const std::vector<float> sample = sample_levels(picture, image ? wish.region : images::Region());
  const DType type = image && picture.dtype() <= DType::u16 ? picture.dtype() : DType::f32;
  head["tile"] = {{"region", {tile.region.x, tile.region.y, tile.region.width, tile.region.height}},
                  {"whole", {tile.whole_width, image ? picture.height() : tile.height}},
                  {"width", tile.width},
                  {"height", tile.height},
                  {"channels", tile.channels},
                  {"type", to_string(type)},
                  {"sample", sample.size()}};
  std::string body;
  append_as<float>(sample, body);
  (type == DType::u8    ? append_as<std::uint8_t>
   : type == DType::u16 ? append_as<std::uint16_t>
                        : append_as<float>)(tile.levels, body);
  return body;
}

}  // namespace

std::string preview_of(const Shot& shot, const std::string& ending, const Wish& wish) {
  // Numbers that a double may not hold go as text.
  Json head{{"number", shot.number},
            {"index", std::to_string(shot.index)},
            {"source", std::to_string(shot.source)},
            {"time_ms", shot.capture_ns / 1'000'000},
            {"description", to_string(shot.description)},
            {"trouble", shot.trouble},
            {"ending", ending}};
  std::string body;
  if (const auto& picture = shot.picture) {
    const std::string mode = mode_for(*picture, wish.mode);
    head.update({{"mode", mode}, {"complex", images::is_complex(picture->dtype())}});
    if (wish.pixel && wish.pixel->first < picture->width() && wish.pixel->second < picture->height())
      head["pixel"] = {wish.pixel->first, wish.pixel->second,
                       picture->text(wish.pixel->first, wish.pixel->second)};
    if (wish.levels) body = draw(*picture, mode, wish, head);
  }
  std::string text = files::to_text(head);
  text.resize(round_up(text.size(), 4), ' ');
  const auto length = static_cast<std::uint32_t>(text.size());
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + body;
}

}  // namespace framecast::view
