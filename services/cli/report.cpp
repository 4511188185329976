#include "cli/report.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "engine/fail.hpp"

namespace framecast::cli {
namespace {

using Json = nlohmann::ordered_json;

void print(std::FILE* to, const Json& value) {
  fmt::print(to, "{}\n", value.dump(-1, ' ', true, Json::error_handler_t::replace));
}

std::string join(const std::vector<Transport>& transports) {
  std::string text;
  for (const Transport transport : transports)
    text += fmt::format("{}{}", text.empty() ? "" : "+", to_string(transport));
  return text;
}

Json json_of(const Path& path) {
  return {{"transport", to_string(path.transport)},
          {"interface", path.interface},
          {"fragment_bytes", path.fragment_bytes},
          {"staged", path.staged},
          {"copies", path.copies},
          {"why", path.why}};
}

Json json_of(const Description& description) {
  return {{"dtype", to_string(description.dtype)},  {"shape", description.shape},
          {"strides", description.strides},         {"format", description.format},
          {"frame_bytes", description.frame_bytes}, {"control_bytes", description.control_bytes},
          {"attributes", description.attributes}};
}

Json json_of(const std::vector<MemberInfo>& members) {
  Json list = Json::array();
  for (const MemberInfo& member : members) {
    list.push_back({{"name", member.name},
                    {"host", member.host},
                    {"transport", join(member.transports)},
                    {"frames", member.frames},
                    {"bytes", member.bytes},
                    {"lost", member.lost},
                    {"backlog", member.backlog}});
  }
  return list;
}

void print_members(std::string_view role, const std::vector<MemberInfo>& members) {
  for (const MemberInfo& member : members) {
    fmt::print("  {} {} on {}: ", role, engine::quote(member.name), engine::quote(member.host));
    if (member.transports.empty()) {
      fmt::print("waiting\n");
    } else {
      fmt::print("{}, {} frames, {} lost, backlog {}\n", join(member.transports), member.frames, member.lost,
                 member.backlog);
    }
  }
}

}  // namespace

std::string describe_rate(std::uint64_t frames, std::uint64_t bytes, double seconds) {
  const auto size = static_cast<double>(bytes);
  std::string text = fmt::format("{} frames, {:.2f} MB", frames, size / 1e6);
  if (frames > 1 && seconds > 0)
    text += fmt::format(" in {:.3f} s ({:.3g} Gb/s)", seconds, 8e-9 * size / seconds);
  return text;
}

void report_pub(const std::string& stream, const Publisher& publisher, double seconds, bool json) {
  const PublisherStats stats = publisher.stats();
  std::vector<Transport> transports;
  Json paths = Json::array();
  for (const Path& path : publisher.paths()) {
    transports.push_back(path.transport);
    paths.push_back(json_of(path));
  }
  if (!json) {
    fmt::print("{}: published {} by {}{}\n", stream, describe_rate(stats.published, stats.bytes, seconds),
               join(transports),
               stats.published > 0 && stats.fragments == 0 ? ", to nobody; see --wait-for" : "");
    return;
  }
  print(stdout, {{"stream", stream},
                 {"transport", join(transports)},
                 {"published", stats.published},
                 {"bytes", stats.bytes},
                 {"seconds", seconds},
                 {"dropped", stats.dropped},
                 {"fragments", stats.fragments},
                 {"repair_fragments", stats.repair_fragments},
                 {"sent_bytes", stats.sent_bytes},
                 {"rejected_packets", stats.rejected_packets},
                 {"paths", paths}});
}

void report_sub(std::FILE* to, const std::string& stream, const Subscriber& subscriber, double seconds,
                bool json) {
  const SubscriberStats stats = subscriber.stats();
  const std::optional<Path> path = subscriber.path();
  if (!json) {
    if (!path) return;
    fmt::print(to, "{}: received {} by {} on {}; {} lost, {} fragments repaired\n", stream,
               describe_rate(stats.delivered, stats.bytes, seconds), to_string(path->transport),
               path->interface, stats.lost, stats.repaired_fragments);
    return;
  }
  print(to, {{"stream", stream},
             {"transport", path ? Json(to_string(path->transport)) : Json()},
             {"published", stats.published},
             {"delivered", stats.delivered},
             {"skipped", stats.skipped},
             {"lost", stats.lost},
             {"bytes", stats.bytes},
             {"seconds", seconds},
             {"multicast_fragments", stats.multicast_fragments},
             {"repaired_fragments", stats.repaired_fragments},
             {"duplicate_packets", stats.duplicate_packets},
             {"rejected_packets", stats.rejected_packets},
             {"path", path ? json_of(*path) : Json()}});
}

void report_streams(const std::vector<StreamInfo>& streams, bool json) {
  if (json) {
    Json list = Json::array();
    for (const StreamInfo& stream : streams) {
      list.push_back({{"name", stream.name},
                      {"description", stream.description ? json_of(*stream.description) : Json()},
                      {"publishers", json_of(stream.publishers)},
                      {"subscribers", json_of(stream.subscribers)}});
    }
    print(stdout, {{"streams", list}});
    return;
  }
  if (streams.empty()) fmt::print("no streams\n");
  for (const StreamInfo& stream : streams) {
    fmt::print("{}: {}\n", stream.name,
               stream.description ? to_string(*stream.description) : "no publisher yet");
    for (const auto& [name, value] : stream.description.value_or(Description()).attributes) {
      fmt::print("  attribute {} = {}\n", engine::quote(name), engine::quote(value));
    }
    print_members("publisher", stream.publishers);
    print_members("subscriber", stream.subscribers);
  }
}

}  // namespace framecast::cli
