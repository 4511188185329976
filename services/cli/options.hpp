#pragma once

// Kinds of option, each of which refuses a bad value by saying what it expects.

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "engine/text.hpp"
#include "framecast/framecast.hpp"

namespace framecast::cli {

using Text = const std::string&;
using engine::parse_whole;

/// An option whose value `parse` turns into `target`, or refuses as not being `expected`.
template <class Target, class Parse>
CLI::Option* add_parsed(CLI::App& app, Text name, Target& target, Text expected, Text help,
                        const Parse& parse) {
  return app.add_option_function<std::string>(
      name,
      [name, expected, parse = std::decay_t<Parse>(parse), &target](Text text) {
        const auto value = parse(text);
        if (!value) throw CLI::ValidationError(name, fmt::format("'{}' is not {}", text, expected));
        target = *value;  // NOLINT(bugprone-optional-value-conversion): only some targets are optional.
      },
      help);
}

// CLI11's own conversion would read 010 as eight, and -1 as the largest count.
template <class Target>
CLI::Option* add_count(CLI::App& app, Text name, Target& target, Text help) {
  return add_parsed(app, name, target, "a whole number", help,
                    [](Text text) {
                      std::uint64_t count = 0;
                      return parse_whole(text, count) ? std::optional(count) : std::nullopt;
                    })
      ->type_name("N");
}

inline CLI::Option* add_counts(CLI::App& app, Text name, std::vector<std::size_t>& target, Text help) {
  return add_parsed(app, name, target, "a list of whole numbers above zero, with commas between", help,
                    [](Text text) -> std::optional<std::vector<std::size_t>> {
                      std::vector<std::size_t> counts;
                      for (Text item : engine::split_list(text)) {
                        if (!parse_whole(item, counts.emplace_back()) || counts.back() == 0)
                          return std::nullopt;
                      }
                      return counts.empty() ? std::nullopt : std::optional(counts);
                    })
      ->type_name("N,...");
}

/// Such as "0-7,12".
inline std::optional<std::vector<std::uint64_t>> parse_sources(Text text) {
  std::vector<std::uint64_t> sources;
  for (const std::string_view item : engine::split_list(text)) {
    const std::size_t dash = item.find('-');
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    if (!parse_whole(item.substr(0, dash), first) ||
        !parse_whole(dash == std::string_view::npos ? item : item.substr(dash + 1), last) || last < first ||
        last - first >= limits::kPublishers - sources.size())
      return std::nullopt;
    for (std::uint64_t more = 0; more <= last - first; ++more) sources.push_back(first + more);
  }
  return sources.empty() ? std::nullopt : std::optional(sources);
}

/// "FIRST:END", of which either may be left out.
inline std::optional<Range> parse_range(std::string_view text) {
  const std::size_t colon = text.find(':');
  Range range;
  if (colon == std::string_view::npos || (colon > 0 && !parse_whole(text.substr(0, colon), range.first)))
    return std::nullopt;
  if (colon + 1 == text.size()) return range;
  std::size_t end = 0;
  if (!parse_whole(text.substr(colon + 1), end) || end <= range.first) return std::nullopt;
  return Range{range.first, end};
}

inline void add_bytes(CLI::App& app, Text name, std::optional<std::size_t>& target, Text help) {
  add_parsed(app, name, target, "a number of bytes, or inf", help, engine::parse_bytes)
      ->type_name("BYTES|inf");
}

/// Such as 500000, 500M or 2GiB. Each unit is 1,024 of the last.
template <class Target>
CLI::Option* add_size(CLI::App& app, Text name, Target& target, Text help) {
  return app
      .add_option_function<std::uint64_t>(
          name, [&target](std::uint64_t bytes) { target = bytes; }, help)
      ->transform(CLI::AsSizeValue(false).description(""))
      ->check(CLI::Range(std::int64_t{1}, INT64_MAX).description(""))
      ->type_name("SIZE");
}

inline std::optional<double> parse_positive(Text text) {
  double number = 0;
  return parse_whole(text, number) && number >= 1e-6 && number <= 1e9 ? std::optional(number) : std::nullopt;
}

inline void add_rate(CLI::App& app, double& target, Text help) {
  add_parsed(app, "--rate", target, "a rate above zero", help, parse_positive)->type_name("HZ");
}

inline void add_speed(CLI::App& app, std::optional<double>& target, Text help) {
  add_parsed(app, "--speed", target, "a factor above zero, or max", help, [](Text text) {
    return text == "max" ? std::numeric_limits<double>::infinity() : parse_positive(text);
  })->type_name("FACTOR|max");
}

inline std::optional<Timeout> parse_seconds(Text text) {
  const std::optional<double> seconds = parse_positive(text);
  if (!seconds) return std::nullopt;
  return std::chrono::duration_cast<Timeout>(std::chrono::duration<double>(*seconds));
}

template <class Target>
CLI::Option* add_seconds(CLI::App& app, Text name, Target& target, Text help) {
  return add_parsed(app, name, target, "a time above zero", help, parse_seconds)->type_name("SECONDS");
}

/// Also takes 0, and `inf` for no limit.
template <class Target>
void add_limit(CLI::App& app, Text name, Target& target, Text help) {
  add_parsed(app, name, target, "a time, 0 or inf", help, [](Text text) -> std::optional<Timeout> {
    if (text == "0" || text == "inf") return text == "0" ? Timeout() : kForever;
    return parse_seconds(text);
  })->type_name("SECONDS|inf");
}

inline std::optional<Memory> parse_memory(Text text) {
  const std::size_t colon = text.find(':');
  const std::string kind = text.substr(0, colon);
  int device = 0;
  if (colon != std::string::npos && !parse_whole(text.substr(colon + 1), device)) return std::nullopt;
  if (kind == "cuda") return Memory::cuda(device);
  if (kind == "pinned") return Memory::pinned(device);
  return text == "host" ? std::optional(Memory::host()) : std::nullopt;
}

template <class Target>
void add_memory(CLI::App& app, Target& target, Text help) {
  add_parsed(app, "--memory", target, "host, pinned[:N] or cuda[:N]", help, parse_memory)
      ->type_name("host|pinned[:N]|cuda[:N]");
}

/// One of `choices`, by the name that `to_string` gives it.
template <class Choice>
void add_choice(CLI::App& app, Text name, Choice& target, const std::vector<Choice>& choices, Text help) {
  std::vector<std::string_view> names;
  names.reserve(choices.size());
  for (const Choice choice : choices) names.push_back(to_string(choice));
  add_parsed(app, name, target, fmt::format("one of {}", fmt::join(names, ", ")), help, [choices](Text text) {
    const auto found =
        std::ranges::find_if(choices, [&](Choice choice) { return to_string(choice) == text; });
    return found == choices.end() ? std::nullopt : std::optional(*found);
  })->type_name(fmt::format("{}", fmt::join(names, "|")));
}

inline void add_transport(CLI::App& app, Text name, Transport& target, Text help) {
  add_choice(app, name, target,
             {Transport::automatic, Transport::local, Transport::rdma, Transport::udp, Transport::tcp}, help);
}

/// An option that may be given many times, with one value each.
inline void add_names(CLI::App& app, Text name, std::vector<std::string>& target, Text help) {
  app.add_option(name, target, help)->type_name("NAME")->allow_extra_args(false);
}

}  // namespace framecast::cli
