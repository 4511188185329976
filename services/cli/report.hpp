#pragma once

// What the commands print when they end: a line for people, or one JSON object.

#include <cstdio>

#include "files/assembly/assembly.hpp"
#include "files/json.hpp"
#include "framecast/framecast.hpp"

namespace framecast::cli {

/// What a subscriber, or a relay, has had.
struct Reading {
  struct Matched {
    std::uint64_t tuples;
    std::uint64_t unmatched;
  };

  SubscriberStats stats;
  std::optional<Path> path;
  std::vector<Account> accounts;
  std::vector<Path> onward{};             ///< A relay's.
  std::optional<GatherStats> gathered{};  ///< Each block is one index.
  std::optional<Matched> matched{};

  /// For a frame that was delivered, and could not be saved.
  void count_as_lost(const Frame& frame);
};

/// What became of the packets of `pub --assemble`.
struct Assembling {
  files::Assembly::Counts packets;
  std::uint64_t incomplete = 0;  ///< Frames that were published without some.
};

/// What one stream's publishers have sent.
struct Sending {
  PublisherStats stats;
  std::vector<Path> paths;
  std::vector<GroupAccount> groups;
  std::uint64_t lost = 0;  ///< A sensor's datagrams, or its assembled frames.
  std::optional<Assembling> assembly;

  void add(const Publisher& publisher);
};

void report_pub(const std::string& stream, const Sending& sent, double seconds, bool json);
void report_sub(std::FILE* to, const std::string& stream, const Reading& reading, double seconds, bool json);
void report_replay(const std::map<std::string, Sending>& sent, bool cut, double seconds, bool json);
void report_record(std::FILE* to, const std::map<std::string, Reading>& readings, double seconds, bool json);

/// Such as "181 frames, 0.93 MB in 0.012 s (0.62 Gb/s)".
std::string describe_rate(std::uint64_t frames, std::uint64_t bytes, double seconds);

}  // namespace framecast::cli
