#include "cli/listing.hpp"

#include <fmt/format.h>

#include "engine/fail.hpp"
#include "files/description_json.hpp"
#include "pipeline/publish/holders.hpp"

namespace framecast::cli {
namespace {

using files::Json;

Json list_members(const std::vector<MemberInfo>& members, bool publishers) {
  Json list = Json::array();
  for (const MemberInfo& member : members) {
    Json& entry = list.emplace_back(Json{{"name", member.name},
                                         {"host", member.host},
                                         {"reported", member.reported},
                                         {"transports", names_of(member.transports)},
                                         {"frames", member.frames},
                                         {"bytes", member.bytes},
                                         {"backlog", member.backlog},
                                         {"lag", member.lag}});
    if (publishers) {
      entry["held_back_by"] = member.held_back_by.empty() ? Json() : Json(member.held_back_by);
      entry["holders"] = member.holders;
      entry["source"] = member.source;
      entry["sealed"] = member.sealed;
      entry["tree"] = Json::array();
      for (const auto& [subscriber, depth] : member.tree)
        entry["tree"].push_back({{"subscriber", subscriber}, {"depth", depth}});
      entry["description"] = member.description ? files::json_of(*member.description) : Json();
    } else {
      entry.update(
          {{"delivery", to_string(member.delivery)}, {"skipped", member.skipped}, {"lost", member.lost}});
    }
  }
  return list;
}

void print_member(const MemberInfo& member, bool publishes) {
  fmt::print("  {} {} on {}: ", publishes ? "publisher" : "subscriber", engine::quote(member.name),
             engine::quote(member.host));
  const std::string ways = describe_transports(member.transports);
  if (!member.reported) {
    fmt::print("reports to another daemon{}\n", publishes ? fmt::format(", source {}", member.source) : "");
  } else if (publishes) {
    const std::string hold = pipeline::Holders{member.holders, member.lag}.text();
    const bool leaves_host = !ways.empty() && member.transports != std::vector{Transport::local};
    const char* seal = member.sealed ? ", sealed" : ", in the clear";
    fmt::print("{}, {} frames, backlog {}, source {}{}{}{}\n", ways.empty() ? "opening" : ways, member.frames,
               member.backlog, member.source, leaves_host ? seal : "", hold.empty() ? "" : "; ", hold);
  } else if (ways.empty()) {
    fmt::print("{}, waiting\n", to_string(member.delivery));
  } else {
    fmt::print("{}, {}, {} frames, {} skipped, {} lost, backlog {}\n", to_string(member.delivery), ways,
               member.frames, member.skipped, member.lost, member.backlog);
  }
}

void print_tree(const StreamInfo& stream, const MemberInfo& publisher) {
  for (const auto& [subscriber, depth] : publisher.tree) {
    const MemberInfo& member = stream.subscribers.at(subscriber);
    fmt::print("    {:{}}-> {} on {}\n", "", 2 * depth, engine::quote(member.name),
               engine::quote(member.host));
  }
}

}  // namespace

std::vector<std::string_view> names_of(const std::vector<Transport>& transports) {
  std::vector<std::string_view> names;
  names.reserve(transports.size());
  for (const Transport transport : transports) names.push_back(to_string(transport));
  return names;
}

std::string describe_transports(const std::vector<Transport>& transports) {
  return fmt::format("{}", fmt::join(names_of(transports), "+"));
}

void print_attributes(const Description& description, std::string_view indent) {
  for (const auto& [name, value] : description.attributes)
    fmt::print("{}attribute {} = {}\n", indent, engine::quote(name), engine::quote(value));
}

Json list_streams(const std::vector<StreamInfo>& streams) {
  Json list = Json::array();
  for (const StreamInfo& stream : streams) {
    list.push_back({{"name", stream.name},
                    {"description", stream.description ? files::json_of(*stream.description) : Json()},
                    {"publishers", list_members(stream.publishers, true)},
                    {"subscribers", list_members(stream.subscribers, false)}});
  }
  return list;
}

void report_streams(const std::vector<StreamInfo>& streams, bool json) {
  if (json) return fmt::print("{}\n", files::to_text({{"streams", list_streams(streams)}}));
  if (streams.empty()) fmt::print("no streams\n");
  for (const StreamInfo& stream : streams) {
    fmt::print("{}: {}\n", stream.name,
               stream.description          ? to_string(*stream.description)
               : stream.publishers.empty() ? "no publisher yet"
                                           : "of an element type that needs a newer Framecast");
    print_attributes(stream.description.value_or(Description()), "  ");
    for (const MemberInfo& member : stream.publishers) {
      print_member(member, true);
      print_tree(stream, member);
      if (!member.description || member.description == stream.description) continue;
      fmt::print("    its own description: {}\n", to_string(*member.description));
      print_attributes(*member.description, "    ");
    }
    for (const MemberInfo& member : stream.subscribers) print_member(member, false);
  }
}

}  // namespace framecast::cli
