#include "cli/report.hpp"

#include <fmt/format.h>

#include "engine/fail.hpp"
#include "pipeline/recording/recording_format.hpp"

namespace framecast::cli {
namespace {

using pipeline::Json;

void print(std::FILE* to, const Json& value) {
  fmt::print(to, "{}\n", pipeline::to_text(value));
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

Json json_of(const MemberInfo& member) {
  return {{"name", member.name},
          {"host", member.host},
          {"transport", join(member.transports)},
          {"delivery", to_string(member.delivery)},
          {"frames", member.frames},
          {"bytes", member.bytes},
          {"skipped", member.skipped},
          {"lost", member.lost},
          {"backlog", member.backlog},
          {"held_back_by", member.held_back_by.empty() ? Json() : Json(member.held_back_by)},
          {"lag", member.lag}};
}

Json with_tally(Json object, const Tally& tally) {
  Json missed = Json::array();
  for (const Missed& range : tally.missed) {
    missed.push_back({{"first", range.first}, {"count", range.count}, {"cause", to_string(range.cause)}});
  }
  object.update({{"first", tally.first},
                 {"published", tally.published},
                 {"delivered", tally.delivered},
                 {"skipped", tally.skipped},
                 {"lost", tally.lost},
                 {"missed", missed}});
  return object;
}

Json json_of(const Account& account) {
  constexpr std::array kStates{"open", "finished", "failed", "unknown"};
  // The epoch is text, as many readers of JSON cannot hold 64 bits.
  return with_tally({{"publisher", account.publisher},
                     {"source", account.source},
                     {"epoch", fmt::format("{:016x}", account.epoch)},
                     {"state", kStates.at(static_cast<std::size_t>(account.state))},
                     {"transport", to_string(account.path.transport)}},
                    account);
}

Json json_of(const GroupAccount& account) {
  return with_tally({{"group", account.group}, {"redelivered", account.redelivered}}, account);
}

template <class T>
Json list_of(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(json_of(item));
  return list;
}

Json json_of(const std::string& stream, const Publisher& publisher, double seconds) {
  const PublisherStats stats = publisher.stats();
  std::vector<Transport> transports;
  for (const Path& path : publisher.paths()) transports.push_back(path.transport);
  return {{"stream", stream},
          {"transport", join(transports)},
          {"published", stats.published},
          {"bytes", stats.bytes},
          {"seconds", seconds},
          {"dropped", stats.dropped},
          {"fragments", stats.fragments},
          {"repair_fragments", stats.repair_fragments},
          {"shared_repair_fragments", stats.shared_repair_fragments},
          {"sent_bytes", stats.sent_bytes},
          {"rejected_packets", stats.rejected_packets},
          {"paths", list_of(publisher.paths())},
          {"groups", list_of(publisher.groups())}};
}

Json json_of(const std::string& stream, const Reading& reading, double seconds) {
  const SubscriberStats& stats = reading.stats;
  const std::optional<Path>& path = reading.path;
  Json result{{"stream", stream},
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
              {"redelivered", stats.redelivered},
              {"copied", stats.copied},
              {"path", path ? json_of(*path) : Json()},
              {"accounts", list_of(reading.accounts)}};
  if (!reading.onward.empty()) result["paths"] = list_of(reading.onward);
  return result;
}

Json with_sums(const Json& streams, std::initializer_list<const char*> counters, Json result) {
  for (const char* counter : counters) {
    std::uint64_t sum = 0;
    for (const Json& stream : streams) sum += stream.at(counter).get<std::uint64_t>();
    result[counter] = sum;
  }
  result["streams"] = streams;
  return result;
}

void print_publisher(const MemberInfo& member) {
  fmt::print("  publisher {} on {}: {}, {} frames, backlog {}", engine::quote(member.name),
             engine::quote(member.host), member.transports.empty() ? "opening" : join(member.transports),
             member.frames, member.backlog);
  if (!member.held_back_by.empty()) {
    fmt::print(
        "; held back by {}, {}", engine::quote(member.held_back_by),
        member.lag > 0 ? fmt::format("{} frames behind", member.lag) : "which is required and missing");
  }
  fmt::print("\n");
}

void print_subscriber(const MemberInfo& member) {
  fmt::print("  subscriber {} on {}: {}, ", engine::quote(member.name), engine::quote(member.host),
             to_string(member.delivery));
  if (member.transports.empty()) {
    fmt::print("waiting\n");
  } else {
    fmt::print("{}, {} frames, {} skipped, {} lost, backlog {}\n", join(member.transports), member.frames,
               member.skipped, member.lost, member.backlog);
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
  if (json) {
    print(stdout, json_of(stream, publisher, seconds));
    return;
  }
  const PublisherStats stats = publisher.stats();
  fmt::print("{}: published {}{}\n", stream, describe_rate(stats.published, stats.bytes, seconds),
             stats.published > 0 && stats.joined == 0 ? ", to nobody; see --wait-for" : "");
  for (const GroupAccount& group : publisher.groups()) {
    fmt::print("  workers {}: {} done, {} lost, {} redelivered\n", engine::quote(group.group),
               group.delivered, group.lost, group.redelivered);
  }
}

void report_sub(std::FILE* to, const std::string& stream, const Reading& reading, double seconds, bool json) {
  const SubscriberStats& stats = reading.stats;
  if (json) {
    print(to, json_of(stream, reading, seconds));
  } else if (const std::optional<Path>& path = reading.path) {
    fmt::print(to, "{}: received {} by {}{}{}; {} skipped, {} lost, {} fragments repaired\n", stream,
               describe_rate(stats.delivered, stats.bytes, seconds), to_string(path->transport),
               path->interface.empty() ? "" : " on ", path->interface, stats.skipped, stats.lost,
               stats.repaired_fragments);
  }
}

void report_replay(const std::map<std::string, Publisher>& publishers, bool cut, double seconds, bool json) {
  Json streams = Json::array();
  for (const auto& [name, publisher] : publishers) {
    streams.push_back(json_of(name, publisher, seconds));
    if (!json) report_pub(name, publisher, seconds, false);
  }
  if (json) print(stdout, with_sums(streams, {"published", "bytes"}, {{"cut", cut}, {"seconds", seconds}}));
}

void report_record(std::FILE* to, const std::map<std::string, Reading>& readings, double seconds, bool json) {
  Json streams = Json::array();
  for (const auto& [name, reading] : readings) {
    streams.push_back(json_of(name, reading, seconds));
    if (!json) report_sub(to, name, reading, seconds, false);
  }
  if (json)
    print(to,
          with_sums(streams, {"published", "delivered", "skipped", "lost", "bytes"}, {{"seconds", seconds}}));
}

void report_streams(const std::vector<StreamInfo>& streams, bool json) {
  if (json) {
    Json list = Json::array();
    for (const StreamInfo& stream : streams) {
      list.push_back({{"name", stream.name},
                      {"description", stream.description ? pipeline::json_of(*stream.description) : Json()},
                      {"publishers", list_of(stream.publishers)},
                      {"subscribers", list_of(stream.subscribers)}});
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
    std::ranges::for_each(stream.publishers, print_publisher);
    std::ranges::for_each(stream.subscribers, print_subscriber);
  }
}

}  // namespace framecast::cli
