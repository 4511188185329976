// Nothing is kept between scrapes, so a member's series go when it does.
#include "daemon/metrics.hpp"

#include <fmt/format.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <limits>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::daemon {
namespace {

using control::Counters;
using control::Member;
using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

Labels with(Labels labels, const Labels& more) {
  labels.insert(labels.end(), more.begin(), more.end());
  return labels;
}

class Scrape {
 public:
  /// A name that ends in _total is a counter's.
  void add(std::string_view name, const char* help, Labels labels, std::uint64_t value) {
    prometheus::ClientMetric& metric = series(
        name, help, name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge, std::move(labels));
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  // Members that report to another daemon are that one's to show.
  void add(const control::Stream& stream) {
    if (control::is_channel_record(stream.name)) return;
    add("stream_publishers", "Publishers of the stream.", {{"stream", stream.name}},
        stream.publishers.size());
    add("stream_subscribers", "Subscribers of the stream.", {{"stream", stream.name}},
        stream.subscribers.size());
    bool published_here = false;
    for (const Member& member : stream.publishers) {
      if (member.counters.reported_ns == 0) continue;
      add_publisher(labels_of(stream, "publisher", member), member);
      published_here = true;
    }
    for (const Member& member : stream.subscribers) {
      const Labels labels = labels_of(stream, "subscriber", member);
      if (member.counters.reported_ns != 0) add_subscriber(labels, member);
      if (!published_here) continue;
      add("subscriber_lag_frames",
          "Frames that it has yet to finish with, of the publishers that report here.", labels,
          stream.lag_of(member.id));
    }
  }

  std::vector<prometheus::MetricFamily> take() {
    std::vector<prometheus::MetricFamily> families;
    families.reserve(families_.size());
    for (auto& [name, family] : families_) families.push_back(std::move(family));
    return families;
  }

 private:
  static Labels labels_of(const control::Stream& stream, const char* role, const Member& member) {
    return {{"stream", stream.name},
            {role, engine::printable(member.name)},
            {"id", fmt::format("{:016x}", member.id)}};
  }

  prometheus::ClientMetric& series(std::string_view name, const char* help, MetricType type, Labels labels) {
    prometheus::MetricFamily& family = families_[name];
    if (family.name.empty()) family = {fmt::format("framecast_{}", name), help, type, {}};
    prometheus::ClientMetric& metric = family.metric.emplace_back();
    metric.label = std::move(labels);
    return metric;
  }

  void add_paths(std::string_view name, const Labels& labels, const Member& member) {
    std::set<Labels> paths;  // A series must not stand twice, whatever a client reports.
    for (const Path& path : member.counters.paths) {
      paths.insert({{"host", engine::printable(member.host)},
                    {"transport", std::string(to_string(path.transport))},
                    {"interface", engine::printable(path.interface)},
                    {"staged", fmt::to_string(path.staged)}});
    }
    for (const Labels& path : paths)
      add(name, "One for each way that its frames travel.", with(labels, path), 1);
  }

  void add_publisher(const Labels& labels, const Member& member) {
    const Counters& counters = member.counters;
    add("publisher_frames_total", "Frames published.", labels, counters.frames);
    add("publisher_bytes_total", "Their payloads.", labels, counters.bytes);
    add("publisher_packets_total", "Packets sent for the first time.", labels, counters.fragments);
    add("publisher_repairs_total", "Packets sent again, or granted to a READ.", labels, counters.repairs);
    add("publisher_dropped_subscribers_total", "Subscribers that stalled, failed or died.", labels,
        counters.dropped);
    add("publisher_backlog_frames", "Slots in use.", labels, counters.backlog);
    if (!counters.held_back_by.empty()) {
      add("publisher_held_back",
          "One while that subscriber lags by half the window, or is required and missing.",
          with(labels, {{"subscriber", engine::printable(counters.held_back_by)}}), 1);
    }
    add_paths("publisher_path", labels, member);
  }

  void add_subscriber(const Labels& labels, const Member& member) {
    const Counters& counters = member.counters;
    add("subscriber_frames_total", "Frames delivered.", labels, counters.frames);
    add("subscriber_bytes_total", "Their payloads.", labels, counters.bytes);
    add("subscriber_skipped_frames_total", "Frames that its delivery passed over.",
        with(labels, {{"delivery", std::string(to_string(counters.delivery))}}), counters.skipped);
    for (const auto& [cause, frames] :
         {std::pair("source", counters.lost.source), std::pair("network", counters.lost.network),
          std::pair("broken", counters.lost.broken)}) {
      add("subscriber_lost_frames_total", "Frames that it will never get.", with(labels, {{"cause", cause}}),
          frames);
    }
    add("subscriber_packets_total", "Packets that came at the first try.", labels, counters.fragments);
    add("subscriber_repairs_total", "Packets that came as repairs.", labels, counters.repairs);
    add("subscriber_backlog_frames", "Frames that wait for it, or that it holds.", labels, counters.backlog);
    add_paths("subscriber_path", labels, member);

    auto& histogram = series("subscriber_latency_seconds", "From a frame's capture time until it was taken.",
                             MetricType::Histogram, labels)
                          .histogram;
    histogram.sample_sum = counters.latency.seconds;
    for (std::size_t bucket = 0; bucket < counters.latency.counts.size(); ++bucket) {
      const auto& bounds = control::Latency::kBounds;
      histogram.bucket.push_back(
          {histogram.sample_count += counters.latency.counts[bucket],
           bucket < bounds.size() ? bounds[bucket] : std::numeric_limits<double>::infinity()});
    }
  }

  std::map<std::string_view, prometheus::MetricFamily> families_;
};

}  // namespace

class Metrics::Collector final : public prometheus::Collectable {
 public:
  explicit Collector(std::shared_ptr<control::Store> store) : store_(std::move(store)) {}

  void count_call(std::string_view call, std::string_view status) {
    const std::lock_guard lock(mutex_);
    ++calls_[{call, status}];
  }

  [[nodiscard]] std::vector<prometheus::MetricFamily> Collect() const override {
    Scrape scrape;
    bool serving = true;
    try {
      store_->for_each("", [&](const control::Stream& stream) { scrape.add(stream); });
    } catch (const Error&) {
      serving = false;
    }
    scrape.add("daemon_serving", "Zero while the daemon has lost etcd.", {}, serving ? 1 : 0);
    const std::lock_guard lock(mutex_);
    for (const auto& [key, count] : calls_) {
      scrape.add("daemon_calls_total", "gRPC calls, by how they were answered.",
                 {{"call", std::string(key.first)}, {"status", std::string(key.second)}}, count);
    }
    return scrape.take();
  }

 private:
  std::shared_ptr<control::Store> store_;
  mutable std::mutex mutex_;
  std::map<std::pair<std::string_view, std::string_view>, std::uint64_t> calls_;
};

Metrics::Metrics(engine::Address listen, std::shared_ptr<control::Store> store)
    : address_(listen), collector_(std::make_shared<Collector>(std::move(store))) {
  try {
    exposer_ = std::make_unique<prometheus::Exposer>(listen.text());
  } catch (const std::exception&) {
    engine::fail(ErrorCode::system,
                 "cannot serve metrics on {}: the port is taken, or the address is not this host's",
                 listen.text());
  }
  exposer_->RegisterCollectable(collector_);
  address_.port = static_cast<std::uint16_t>(exposer_->GetListeningPorts().front());
}

Metrics::~Metrics() = default;

void Metrics::count_call(const char* call, const char* status) {
  collector_->count_call(call, status);
}

}  // namespace framecast::daemon
