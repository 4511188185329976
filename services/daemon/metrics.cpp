#include "daemon/metrics.hpp"

#include <CivetServer.h>
#include <fmt/format.h>

#include "daemon/scrape.hpp"
#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::daemon {
namespace {

/// Sends what is written to it as an HTTP body.
class Body final : public std::streambuf {
 public:
  explicit Body(mg_connection* connection) : connection_(connection) { restart(); }

 private:
  void restart() { setp(buffer_.data(), buffer_.data() + buffer_.size()); }

  int sync() override {
    const auto bytes = static_cast<unsigned>(pptr() - pbase());
    restart();
    return bytes == 0 || mg_write(connection_, buffer_.data(), bytes) > 0 ? 0 : -1;
  }

  int_type overflow(int_type letter) override {
    return sync() == 0 ? sputc(static_cast<char>(letter)) : traits_type::eof();
  }

  mg_connection* connection_;
  std::vector<char> buffer_ = std::vector<char>(1U << 16U);
};

}  // namespace

class Metrics::Page final : public CivetHandler {
 public:
  explicit Page(std::shared_ptr<control::Store> store) : store_(std::move(store)) {}

  void count_call(std::string_view call, std::string_view status) {
    const std::lock_guard lock(mutex_);
    ++calls_[{call, status}];
  }

  void show(const Settings& settings, bool outdated) {
    const std::lock_guard lock(mutex_);
    outdated_ = outdated;
    multicast_ = settings.network.multicast;
    expiries_.clear();
    const auto note = [&](const char* key, const std::string& text, auto expiry_of) {
      if (!text.empty())
        expiries_[key] = static_cast<std::uint64_t>(expiry_of(text).time_since_epoch().count());
    };
    note("tls.certificate", settings.server.tls.certificate, control::expiry_of_chain);
    note("tls.client_ca", settings.server.tls.authority, control::expiry_of_authority);
    note("etcd.certificate", settings.etcd.tls.certificate, control::expiry_of_chain);
    note("etcd.ca", settings.etcd.tls.authority, control::expiry_of_authority);
  }

  bool handleGet(CivetServer* /*server*/, mg_connection* connection) override {
    if (std::string_view(mg_get_request_info(connection)->local_uri).starts_with("/healthz"))
      return tell_health(connection);
    Scrape scrape;
    collect(scrape);
    Body body(connection);
    std::ostream out(&body);
    out << "HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nConnection: "
           "close\r\n\r\n";
    scrape.write(out);
    out.flush();
    return true;
  }

 private:
  bool tell_health(mg_connection* connection) {
    const std::string trouble = store_->outage();
    const std::string answer =
        fmt::format("HTTP/1.1 {}\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close\r\n\r\n{}\n",
                    trouble.empty() ? "200 OK" : "503 Service Unavailable", trouble.empty() ? "ok" : trouble);
    mg_write(connection, answer.data(), answer.size());
    return true;
  }

  void collect(Scrape& scrape) {
    bool serving = true;
    try {
      store_->for_each("", [&](const control::Stream& stream) { scrape.add(stream); });
    } catch (const Error&) {
      serving = false;
    }
    const Scrape::Labels& none = scrape.keep({});
    scrape.add("daemon_serving", "Zero while the daemon has lost etcd.", none, serving ? 1 : 0);
    const std::lock_guard lock(mutex_);
    scrape.add("daemon_settings_outdated", "One while its files have changed, and cannot be used.", none,
               outdated_ ? 1 : 0);
    scrape.add("daemon_multicast", "Zero if its settings say that the network has none.", none,
               multicast_ ? 1 : 0);
    for (const auto& [key, time] : expiries_) {
      scrape.add("daemon_certificate_expiry_seconds",
                 "When the certificate of that setting expires, in Unix time.", none, time,
                 {{"setting", key}});
    }
    for (const auto& [key, count] : calls_) {
      scrape.add("daemon_calls_total", "gRPC calls, by how they were answered.", none, count,
                 {{"call", std::string(key.first)}, {"status", std::string(key.second)}});
    }
  }

  std::shared_ptr<control::Store> store_;
  std::mutex mutex_;
  std::map<std::pair<std::string_view, std::string_view>, std::uint64_t> calls_;
  std::map<std::string, std::uint64_t> expiries_;
  bool outdated_ = false;
  bool multicast_ = true;
};

Metrics::Metrics(engine::Address listen, std::shared_ptr<control::Store> store)
    : address_(listen), page_(std::make_unique<Page>(std::move(store))) {
  if (listen.is_ipv6() && mg_check_feature(MG_FEATURES_IPV6) == 0) {
    engine::fail(
        ErrorCode::unavailable,
        "cannot serve metrics on {}: this system's CivetWeb was built without IPv6; give an IPv4 address",
        listen.text());
  }
  try {
    server_ = std::make_unique<CivetServer>(std::vector<std::string>{
        "listening_ports", listen.text(), "num_threads", "2", "request_timeout_ms", "5000"});
  } catch (const CivetException&) {
    engine::fail(ErrorCode::system,
                 "cannot serve metrics on {}: the port is taken, or the address is not this host's",
                 listen.text());
  }
  server_->addHandler("/metrics", *page_);
  server_->addHandler("/healthz", *page_);
  address_.port = static_cast<std::uint16_t>(server_->getListeningPorts().front());
}

Metrics::~Metrics() = default;

void Metrics::show(const Settings& settings, bool outdated) {
  page_->show(settings, outdated);
}

void Metrics::count_call(const char* call, const char* status) {
  page_->count_call(call, status);
}

}  // namespace framecast::daemon
