#pragma once

// The series of docs/monitoring.md. Nothing is kept between scrapes, so a member's series go when it does.

#include <fmt/format.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <deque>
#include <limits>
#include <ostream>
#include <set>

#include "control/control.hpp"
#include "control/rules.hpp"
#include "engine/text.hpp"

namespace framecast::daemon {

/// Series share their members' labels until they are written, a family at a time. prometheus-cpp's own
/// Exposer would hold all of them, and their text, at once.
class Scrape {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  /// A name that ends in _total is a counter's. `labels` is from `keep`.
  void add(std::string_view name, const char* help, const Labels& labels, std::uint64_t value,
           Labels more = {}) {
    Family& family = families_[name];
    family.help = help;
    family.rows.push_back({&labels, std::move(more), value});
  }

  const Labels& keep(Labels labels) { return labels_.emplace_back(std::move(labels)); }

  // Members that report to another daemon are that one's to show.
  void add(const control::Stream& stream) {
    if (control::is_channel_record(stream.name)) return;
    const Labels& own = keep({{"stream", stream.name}});
    add("stream_publishers", "Publishers of the stream.", own, stream.publishers.size());
    add("stream_subscribers", "Subscribers of the stream.", own, stream.subscribers.size());
    bool published_here = false;
    for (const Member& member : stream.publishers) {
      if (member.counters.reported_ns == 0) continue;
      add_publisher(labels_of(stream, "publisher", member), member);
      published_here = true;
    }
    for (const Member& member : stream.subscribers) {
      const Labels& labels = labels_of(stream, "subscriber", member);
      if (member.counters.reported_ns != 0) add_subscriber(labels, member);
      if (!published_here) continue;
      add("subscriber_lag_frames",
          "Frames that it has yet to finish with, of the publishers that report here.", labels,
          stream.lag_of(member.id));
    }
  }

  void write(std::ostream& out) const {
    for (const auto& [name, family] : families_) {
      const MetricType type = name == kLatency           ? MetricType::Histogram
                              : name.ends_with("_total") ? MetricType::Counter
                                                         : MetricType::Gauge;
      std::vector<prometheus::MetricFamily> one{{fmt::format("framecast_{}", name), family.help, type, {}}};
      one.front().metric.reserve(family.rows.size());
      for (const Row& row : family.rows) one.front().metric.push_back(metric_of(row, type));
      prometheus::TextSerializer().Serialize(out, one);
    }
  }

 private:
  using Counters = control::Counters;
  using Member = control::Member;
  using MetricType = prometheus::MetricType;

  static constexpr std::string_view kLatency = "subscriber_latency_seconds";

  struct Row {
    const Labels* labels;
    Labels more;
    std::uint64_t value;  ///< For a histogram, its place in `latencies_`.
  };
  struct Family {
    const char* help = nullptr;
    std::vector<Row> rows;
  };

  const Labels& labels_of(const control::Stream& stream, const char* role, const Member& member) {
    return keep({{"stream", stream.name},
                 {role, engine::printable(member.name)},
                 {"id", fmt::format("{:016x}", member.id)}});
  }

  [[nodiscard]] prometheus::ClientMetric metric_of(const Row& row, MetricType type) const {
    prometheus::ClientMetric metric;
    metric.label.reserve(row.labels->size() + row.more.size());
    for (const Labels* part : {row.labels, &row.more})
      metric.label.insert(metric.label.end(), part->begin(), part->end());
    metric.counter.value = metric.gauge.value = static_cast<double>(row.value);
    if (type != MetricType::Histogram) return metric;
    const control::Latency& latency = latencies_[row.value];
    const auto& bounds = control::Latency::kBounds;
    metric.histogram.sample_sum = latency.seconds;
    for (std::size_t bucket = 0; bucket < latency.counts.size(); ++bucket) {
      metric.histogram.bucket.push_back(
          {metric.histogram.sample_count += latency.counts[bucket],
           bucket < bounds.size() ? bounds[bucket] : std::numeric_limits<double>::infinity()});
    }
    return metric;
  }

  void add_paths(std::string_view name, const Labels& labels, const Member& member) {
    std::set<Labels> paths;  // A series must not stand twice, whatever a client reports.
    for (const Path& path : member.counters.paths) {
      paths.insert({{"host", engine::printable(member.host)},
                    {"transport", std::string(to_string(path.transport))},
                    {"interface", engine::printable(path.interface)},
                    {"staged", fmt::to_string(path.staged)},
                    {"sealed", fmt::to_string(path.sealed)}});
    }
    for (const Labels& path : paths) add(name, "One for each way that its frames travel.", labels, 1, path);
  }

  void add_publisher(const Labels& labels, const Member& member) {
    const Counters& counters = member.counters;
    add("publisher_frames_total", "Frames published.", labels, counters.frames);
    add("publisher_bytes_total", "Their payloads.", labels, counters.bytes);
    add("publisher_packets_total", "Packets sent for the first time.", labels, counters.fragments);
    add("publisher_repairs_total", "Packets sent again, or granted to a READ.", labels, counters.repairs);
    add("publisher_dropped_subscribers_total", "Subscribers that stalled, failed or died.", labels,
        counters.dropped_subscribers);
    add("publisher_given_up_frames_total", "Frames that no member of a worker group marked done.", labels,
        counters.given_up);
    add("publisher_backlog_frames", "Slots in use.", labels, counters.backlog);
    for (const std::string& holder : std::set(counters.holders.begin(), counters.holders.end())) {
      add("publisher_held_back",
          "One while that subscriber lags by half the window, or is required and missing.", labels, 1,
          {{"subscriber", engine::printable(holder)}});
    }
    add_paths("publisher_path", labels, member);
  }

  void add_subscriber(const Labels& labels, const Member& member) {
    const Counters& counters = member.counters;
    add("subscriber_frames_total", "Frames delivered.", labels, counters.frames);
    add("subscriber_bytes_total", "Their payloads.", labels, counters.bytes);
    add("subscriber_skipped_frames_total", "Frames that its delivery passed over.", labels, counters.skipped,
        {{"delivery", std::string(to_string(counters.delivery))}});
    for (control::Losses lost = counters.lost; const Missed::Cause cause : control::kLosses) {
      add("subscriber_lost_frames_total", "Frames that it will never get.", labels, lost[cause],
          {{"cause", std::string(to_string(cause))}});
    }
    add("subscriber_packets_total", "Packets that came at the first try.", labels, counters.fragments);
    add("subscriber_repairs_total", "Packets that came as repairs.", labels, counters.repairs);
    add("subscriber_backlog_frames", "Frames that wait for it, or that it holds.", labels, counters.backlog);
    add_paths("subscriber_path", labels, member);
    add(kLatency, "From a frame's capture time until it was taken.", labels, latencies_.size());
    latencies_.push_back(counters.latency);
  }

  std::deque<Labels> labels_;
  std::deque<control::Latency> latencies_;
  std::map<std::string_view, Family> families_;
};

}  // namespace framecast::daemon
