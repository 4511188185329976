#include "cli/report.hpp"

#include <fmt/format.h>

#include "cli/listing.hpp"
#include "engine/fail.hpp"
#include "files/description_json.hpp"

namespace framecast::cli {
namespace {

using files::Json;

void print(std::FILE* to, const Json& value) {
  fmt::print(to, "{}\n", files::to_text(value));
}

Json json_of(const Path& path) {
  return {{"transport", to_string(path.transport)},
          {"interface", path.interface},
          {"fragment_bytes", path.fragment_bytes},
          {"staged", path.staged},
          {"copies", path.copies},
          {"stripes", path.stripes},
          {"sealed", path.sealed},
          {"why", path.why}};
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
  // The epoch is text, as many readers of JSON cannot hold 64 bits.
  return with_tally({{"stream", account.stream_name},
                     {"publisher", account.publisher},
                     {"source", account.source},
                     {"epoch", fmt::format("{:016x}", account.epoch)},
                     {"state", to_string(account.state)},
                     {"transport", to_string(account.path.transport)},
                     {"description", files::json_of(account.description)}},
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

Json json_of(const Assembling& made) {
  return {{"incomplete_frames", made.incomplete},
          {"restarts", made.packets.restarts},
          {"repeated_or_late_packets", made.packets.unneeded},
          {"unfit_packets", made.packets.unfit},
          {"clashing_packets", made.packets.clashing},
          {"overflowed_packets", made.packets.overflowed}};
}

Json json_of(const std::string& stream, const Sending& sent, double seconds) {
  const PublisherStats& stats = sent.stats;
  std::vector<Transport> transports;
  transports.reserve(sent.paths.size());
  for (const Path& path : sent.paths) transports.push_back(path.transport);
  return {{"stream", stream},
          {"transports", names_of(transports)},
          {"published", stats.published},
          {"bytes", stats.bytes},
          {"seconds", seconds},
          {"lost", sent.lost},
          {"dropped_subscribers", stats.dropped_subscribers},
          {"abandoned_subscribers", stats.abandoned_subscribers},
          {"given_up", stats.given_up},
          {"fragments", stats.fragments},
          {"repair_fragments", stats.repair_fragments},
          {"shared_repair_fragments", stats.shared_repair_fragments},
          {"sent_bytes", stats.sent_bytes},
          {"rejected_packets", stats.rejected_packets},
          {"paths", list_of(sent.paths)},
          {"groups", list_of(sent.groups)},
          {"assembly", sent.assembly ? json_of(*sent.assembly) : Json()}};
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
              {"fragments", stats.fragments},
              {"repair_fragments", stats.repair_fragments},
              {"duplicate_packets", stats.duplicate_packets},
              {"rejected_packets", stats.rejected_packets},
              {"redelivered", stats.redelivered},
              {"copied", stats.copied},
              {"path", path ? json_of(*path) : Json()},
              {"accounts", list_of(reading.accounts)}};
  if (const std::optional<GatherStats>& gathered = reading.gathered)
    result.update({{"indices", gathered->blocks}, {"absent", gathered->absent}, {"late", gathered->late}});
  if (const auto& matched = reading.matched)
    result.update({{"matched", matched->tuples}, {"unmatched", matched->unmatched}});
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

}  // namespace

void Reading::count_as_lost(const Frame& frame) {
  stats.bytes -= frame.size();
  const auto account = std::ranges::find(accounts, frame.epoch(), &Account::epoch);
  const auto covers = [&](const Missed& missed) { return frame.sequence() - missed.first < missed.count; };
  // A worker's account has a frame that came again among those that it skipped.
  if (account == accounts.end() || account->delivered == 0 || std::ranges::any_of(account->missed, covers))
    return;
  --stats.delivered;
  ++stats.lost;
  --account->delivered;
  ++account->lost;
  std::vector<Missed>& missed = account->missed;
  const auto later = std::ranges::upper_bound(missed, frame.sequence(), {}, &Missed::first);
  if (later != missed.begin() && later[-1].cause == Missed::Cause::broken &&
      later[-1].first + later[-1].count == frame.sequence()) {
    ++later[-1].count;
  } else {
    missed.insert(later, {frame.sequence(), 1, Missed::Cause::broken});
  }
}

void Sending::add(const Publisher& publisher) {
  using Stats = PublisherStats;
  const Stats more = publisher.stats();
  for (const auto counter :
       {&Stats::published, &Stats::bytes, &Stats::dropped_subscribers, &Stats::fragments,
        &Stats::repair_fragments, &Stats::sent_bytes, &Stats::rejected_packets, &Stats::joined,
        &Stats::shared_repair_fragments, &Stats::abandoned_subscribers, &Stats::given_up})
    stats.*counter += more.*counter;
  paths = publisher.paths();
  std::ranges::copy(publisher.groups(), std::back_inserter(groups));
}

std::string describe_rate(std::uint64_t frames, std::uint64_t bytes, double seconds) {
  const auto size = static_cast<double>(bytes);
  std::string text = fmt::format("{} frames, {:.2f} MB", frames, size / 1e6);
  if (frames > 1 && seconds > 0)
    text += fmt::format(" in {:.3f} s ({:.3g} Gb/s)", seconds, 8e-9 * size / seconds);
  return text;
}

void report_pub(const std::string& stream, const Sending& sent, double seconds, bool json) {
  if (json) {
    print(stdout, json_of(stream, sent, seconds));
    return;
  }
  const PublisherStats& stats = sent.stats;
  fmt::print("{}: published {}{}\n", stream, describe_rate(stats.published - sent.lost, stats.bytes, seconds),
             stats.published > 0 && stats.joined == 0 ? ", to nobody; see --wait-for" : "");
  if (const std::optional<Assembling>& made = sent.assembly) {
    const files::Assembly::Counts& packets = made->packets;
    fmt::print("  {} frames lost, {} incomplete, {} restarts; {} packets repeated or late, {} unfit\n",
               sent.lost, made->incomplete, packets.restarts, packets.unneeded, packets.unfit);
  }
  for (const GroupAccount& group : sent.groups) {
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
               stats.repair_fragments);
    if (const std::optional<GatherStats>& gathered = reading.gathered)
      fmt::print(to, "  gathered {} indices; {} frames absent, {} late\n", gathered->blocks, gathered->absent,
                 gathered->late);
    if (const auto& matched = reading.matched)
      fmt::print(to, "  {} frames matched, {} unmatched\n", matched->tuples, matched->unmatched);
  }
}

void report_replay(const std::map<std::string, Sending>& sent, bool cut, double seconds, bool json) {
  Json streams = Json::array();
  for (const auto& [name, sending] : sent) {
    streams.push_back(json_of(name, sending, seconds));
    if (!json) report_pub(name, sending, seconds, false);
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

}  // namespace framecast::cli
