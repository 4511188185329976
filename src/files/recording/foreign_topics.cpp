#include "files/recording/foreign_topics.hpp"

#include <fmt/format.h>

#include "control/rules.hpp"
#include "engine/text.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::files {
namespace {

constexpr std::size_t kRoomForNumber = 8;

// Topics that differ in letters beyond ASCII stay apart.
std::string name_for(const std::string& topic) {
  std::string name;
  for (const char letter : topic) {
    const auto code = static_cast<unsigned char>(letter);
    const bool starts_part = name.empty() || name.back() == '/';
    if (letter == '/' && starts_part) continue;
    const bool allowed =
        control::kNameLetters.find(letter) != std::string::npos && (letter != '.' || !starts_part);
    name += allowed ? std::string(1, letter) : code < 0x80 ? "_" : fmt::format("{:02x}", code);
  }
  if (name.size() > limits::kNameBytes) name.resize(limits::kNameBytes - kRoomForNumber);
  if (name.ends_with('/')) name.pop_back();
  return name.empty() ? "_" : name;
}

bool spells(std::string_view topic, std::string_view name) {
  return topic.substr(topic.starts_with('/') ? 1 : 0) == name;
}

// Keeps the smallest that fit, and returns the names of the others.
std::vector<std::string> fit_attributes(Attributes& attributes) {
  std::multimap<std::size_t, std::string> by_size;
  for (const auto& [name, value] : attributes) by_size.emplace(name.size() + value.size(), name);
  std::vector<std::string> left_out;
  std::size_t room = limits::kAttributeBytes;
  for (const auto& [bytes, name] : by_size) {
    if (bytes <= room && name.size() <= limits::kNameBytes && engine::is_utf8(name) &&
        engine::is_utf8(attributes.at(name))) {
      room -= bytes;
    } else {
      attributes.erase(name);
      left_out.push_back(engine::quote(engine::shorten(name, limits::kNameBytes)));
    }
  }
  return left_out;
}

}  // namespace

const ForeignTopics::Topic& ForeignTopics::topic_of(const mcap::Channel& channel,
                                                    const std::map<std::uint16_t, mcap::Channel>& known) {
  const auto [entry, added] =
      topics_.try_emplace({channel.topic, channel.encoding, channel.schema, channel.schema_hash});
  Topic& topic = entry->second;
  if (!added) return topic;

  const std::string plain = name_for(channel.topic);
  const bool outranked = !spells(channel.topic, plain) && std::ranges::any_of(known, [&](const auto& other) {
    return spells(other.second.topic, plain);
  });
  topic.name = topic.plain_name = plain;
  for (bool taken = outranked || taken_.contains(plain); taken; taken = taken_.contains(topic.name))
    topic.name =
        fmt::format("{}-{}", plain.substr(0, limits::kNameBytes - kRoomForNumber), ++numbers_[plain] + 1);
  reserve(topic.name);
  if (topic.name != plain) {
    topic.warnings.push_back(fmt::format("the topic {} in {} is the stream {}, as another is {}",
                                         engine::quote(channel.topic), engine::quote(channel.encoding),
                                         topic.name, plain));
  }

  topic.description = {.format = channel.encoding, .attributes = channel.metadata};
  if (!channel.schema.empty()) topic.description.attributes["mcap.schema"] = channel.schema;
  if (const std::vector<std::string> left_out = fit_attributes(topic.description.attributes);
      !left_out.empty()) {
    topic.warnings.push_back(
        fmt::format("the metadata {} of {} is left out: attributes are UTF-8, up to {} B in all",
                    fmt::join(left_out, ", "), topic.name, limits::kAttributeBytes));
  }
  return topic;
}

}  // namespace framecast::files
