#include "files/recording/foreign_topics.hpp"

#include <fmt/format.h>

#include "control/rules.hpp"
#include "engine/text.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::files {
namespace {

constexpr std::size_t kRoomForNumber = 8;
constexpr const char* kTopicAttribute = "mcap.topic";
constexpr const char* kSchemaAttribute = "mcap.schema";
constexpr const char* kSchemaEncodingAttribute = "mcap.schema_encoding";
constexpr const char* kSchemaTextAttribute = "mcap.schema_text";
constexpr const char* kSchemaHexAttribute = "mcap.schema_hex";

void describe_schema(const mcap::Schema& schema, Attributes& attributes) {
  if (schema.name.empty()) return;
  attributes[kSchemaAttribute] = schema.name;
  attributes[kSchemaEncodingAttribute] = schema.encoding;
  const std::string data = schema.data.substr(0, limits::kAttributeBytes + 1);  // More is left out anyway.
  if (engine::is_utf8(data)) {
    attributes[kSchemaTextAttribute] = data;
  } else {
    attributes[kSchemaHexAttribute] = fmt::format("{:02x}", fmt::join(std::as_bytes(std::span(data)), ""));
  }
}

std::optional<std::string> schema_data(const Attributes& attributes) {
  if (const auto text = attributes.find(kSchemaTextAttribute); text != attributes.end()) return text->second;
  const auto hex = attributes.find(kSchemaHexAttribute);
  if (hex == attributes.end()) return std::nullopt;
  std::string data;
  for (std::size_t at = 0; at < hex->second.size(); at += 2) {
    unsigned char byte = 0;
    if (!engine::parse_whole(hex->second.substr(at, 2), byte, 16)) return std::nullopt;
    data += static_cast<char>(byte);
  }
  return data;
}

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

std::optional<mcap::Channel> ForeignTopics::channel_of(const Description& description) {
  const Attributes& attributes = description.attributes;
  const std::optional<std::string> data = schema_data(attributes);
  if (!data || !attributes.contains(kSchemaAttribute) || !attributes.contains(kSchemaEncodingAttribute))
    return std::nullopt;
  mcap::Channel channel{
      "", description.format, attributes,
      std::make_shared<mcap::Schema>(
          mcap::Schema{attributes.at(kSchemaAttribute), attributes.at(kSchemaEncodingAttribute), *data})};
  std::erase_if(channel.metadata, [](const auto& entry) {
    return entry.first.starts_with("mcap.") || entry.first.starts_with("ros.") ||
           entry.first.starts_with("framecast.");
  });
  return channel;
}

std::string ForeignTopics::topic_name_of(const std::string& stream, const Description& description) {
  const auto topic = description.attributes.find(kTopicAttribute);
  return topic != description.attributes.end() && name_for(topic->second) == stream ? topic->second
                                                                                    : "/" + stream;
}

const ForeignTopics::Topic& ForeignTopics::topic_of(const mcap::Channel& channel,
                                                    const std::map<std::uint16_t, mcap::Channel>& known) {
  static const mcap::Schema no_schema;
  const mcap::Schema& schema = channel.schema ? *channel.schema : no_schema;
  const std::size_t definition =
      std::hash<std::string_view>()(std::string_view(schema.data).substr(0, limits::kAttributeBytes));
  const auto [entry, added] = topics_.try_emplace(
      {channel.topic, channel.encoding, schema.name.substr(0, limits::kAttributeBytes), definition});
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
  describe_schema(schema, topic.description.attributes);
  if (channel.schema && channel.topic != "/" + topic.name)
    topic.description.attributes[kTopicAttribute] = channel.topic;
  if (const std::vector<std::string> left_out = fit_attributes(topic.description.attributes);
      !left_out.empty()) {
    topic.warnings.push_back(
        fmt::format("the metadata {} of {} is left out: attributes are UTF-8, up to {} B in all",
                    fmt::join(left_out, ", "), topic.name, limits::kAttributeBytes));
  }
  return topic;
}

}  // namespace framecast::files
