#include <fmt/format.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/status.h>

#include <future>
#include <mutex>
#include <thread>

#include "control/control.hpp"
#include "control/grpc/dialler.hpp"
#include "engine/fail.hpp"
#include "engine/log.hpp"
#include "engine/net/interface.hpp"
#include "engine/text.hpp"

namespace framecast::control {
namespace {

constexpr Duration kLookupInterval = std::chrono::seconds(1);
constexpr Duration kRereadInterval = std::chrono::milliseconds(250);

// A URI, in which the sign before a link-local address's interface is escaped.
std::string target_of(engine::Address address) {
  std::string text = address.text();
  if (const std::size_t sign = text.find('%'); sign != std::string::npos) text.insert(sign + 1, "25");
  return (address.is_ipv6() ? "ipv6:" : "ipv4:") + text;
}

std::optional<engine::Address> source_towards(engine::Address server) try {
  return engine::interface_towards(server).address;
} catch (const Error&) {
  return std::nullopt;
}

std::shared_ptr<grpc::Channel> channel_to(engine::Address address, const std::string& host, const Tls& tls) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  // After a partition, TCP's own retries are far apart. The first of these limits a try to connect, and the
  // others make gRPC end a connection whose data has gone unacknowledged for a lease.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 3000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 600'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, static_cast<int>(kLease / std::chrono::milliseconds(1)));
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (!tls.authority.empty()) arguments.SetSslTargetNameOverride(host);  // The name that the user gave.
  return grpc::CreateCustomChannel(target_of(address),
                                   tls.authority.empty()
                                       ? grpc::InsecureChannelCredentials()
                                       : grpc::SslCredentials({tls.authority, tls.key, tls.certificate}),
                                   arguments);
}

class ServerDialler final : public Dialler {
 public:
  ServerDialler(const std::vector<std::string>& servers, Tls tls, bool in_the_clear)
      : tls_(std::move(tls)), in_the_clear_(in_the_clear) {
    if (servers.empty()) engine::fail(ErrorCode::invalid_argument, "a list of addresses needs a HOST:PORT");
    for (const std::string& text : servers) {
      Entry& entry = entries_.emplace_back(Entry{text});
      try {
        point(entry, engine::Address::resolve_all(text));
      } catch (const Error& error) {
        const bool last_hope = &text == &servers.back() && std::ranges::none_of(entries_, &Entry::found);
        if (error.code() != ErrorCode::unreachable || last_hope) throw;
        engine::log_warning(error.what());
      }
    }
  }

  bool renew() override {
    const std::lock_guard lock(mutex_);
    return reread_certificates();
  }

  Channel dial() override {
    const std::lock_guard lock(mutex_);
    if (current_) reread_certificates();
    if (current_) std::ranges::for_each(entries_, [this](Entry& entry) { look_again(entry); });
    if (current_) {
      Entry& failed = entries_[*current_];
      follow_source(failed);
      failed.chosen = (failed.chosen + 1) % failed.ways.size();
      if (failed.chosen != 0) return failed.way().channel;
    }
    do {
      current_ = current_ ? (*current_ + 1) % entries_.size() : 0;
    } while (!entries_[*current_].found());
    return entries_[*current_].way().channel;
  }

  [[nodiscard]] std::vector<Channel> servers() const override {
    const std::lock_guard lock(mutex_);
    std::vector<Channel> channels;
    for (const Entry& entry : entries_) {
      if (entry.found()) channels.push_back(entry.way().channel);
    }
    return channels;
  }

  [[nodiscard]] std::size_t ways() const override {
    const std::lock_guard lock(mutex_);
    std::size_t count = 0;
    for (const Entry& entry : entries_) count += entry.ways.size();
    return count;
  }

  // Not loopback while there is another, or publishers here would be out of reach of that one's clients.
  [[nodiscard]] engine::Address address() const override {
    const std::lock_guard lock(mutex_);
    const Entry& current = entries_[current_.value_or(0)];
    const auto is_remote = [](const Entry& one) { return one.found() && !one.way().address.is_loopback(); };
    const auto remote = std::ranges::find_if(entries_, is_remote);
    if (is_remote(current) || remote != entries_.end())
      return plainest(is_remote(current) ? current : *remote);
    const engine::Address own = current.way().address;
    const auto outward =
        engine::stands_for_this_host(current.text, own) ? engine::outward_interface() : std::nullopt;
    return outward ? outward->address.with_port(own.port) : own;
  }

  [[nodiscard]] std::string name() const override {
    std::string name = "the daemon at ";
    for (const Entry& entry : entries_)
      name += (&entry == entries_.data() ? "" : " or ") + engine::printable(entry.text);
    return name;
  }

  [[nodiscard]] std::string remedy() const override {
    const std::lock_guard lock(mutex_);
    return std::string("start framecastd there, or set FRAMECAST_CONTROL to its HOST:PORT; ") +
           (!tls_.authority.empty() ? "for TLS, its certificate must be in date, name that host and come "
                                      "from FRAMECAST_TLS_CA, and yours "
                                      "from its tls.client_ca"
                                    : "if it uses TLS, set FRAMECAST_TLS_CA");
  }

 private:
  using Addresses = std::vector<engine::Address>;

  struct Way {
    engine::Address address;
    Channel channel;
    std::optional<engine::Address> source;  // This host's address on the way there.
  };

  struct Entry {
    std::string text;
    std::vector<Way> ways{};
    std::size_t chosen = 0;
    std::future<Addresses> lookup{};
    Time looked_at{};

    [[nodiscard]] bool found() const { return !ways.empty(); }
    [[nodiscard]] const Way& way() const { return ways.at(chosen); }
  };

  // Publishers take this one's family, which should not depend on which address happened to answer first.
  static engine::Address plainest(const Entry& entry) try {
    const engine::Address first = entry.ways.front().address;
    if (first.family() == entry.way().address.family() || first.is_loopback()) return entry.way().address;
    engine::interface_towards(first);
    return first;
  } catch (const Error&) {
    return entry.way().address;
  }

  void point(Entry& entry, const Addresses& addresses) {
    if (std::ranges::is_permutation(entry.ways, addresses, {}, &Way::address)) return;
    std::vector<Way> ways;
    for (const engine::Address& address : addresses) {
      if (tls_.authority.empty() && !in_the_clear_ && !address.is_loopback()) {
        engine::fail(ErrorCode::denied, "secrets would cross the network to {} without TLS", address.text());
      }
      ways.push_back(
          {address, channel_to(address, engine::host_of(entry.text), tls_), source_towards(address)});
    }
    entry.ways = std::move(ways);
    entry.chosen = 0;
  }

  bool reread_certificates() {
    if (Clock::now() < reread_at_) return false;
    reread_at_ = Clock::now() + kRereadInterval;
    if (!tls_.reread()) return false;
    for (Entry& entry : entries_) {
      for (Way& way : entry.ways) way.channel = channel_to(way.address, engine::host_of(entry.text), tls_);
    }
    return true;
  }

  // A connection from an address that has been replaced is dead, which gRPC would take a lease to learn.
  void follow_source(Entry& entry) {
    Way& way = entry.ways.at(entry.chosen);
    const std::optional<engine::Address> source = source_towards(way.address);
    if (source && way.source && source != way.source)
      way.channel = channel_to(way.address, engine::host_of(entry.text), tls_);
    if (source) way.source = source;
  }

  // A server may come back at another address. Looking it up can take long, so nobody waits for that.
  void look_again(Entry& entry) try {
    if (entry.found() && entry.text == entry.way().address.text()) return;
    if (entry.lookup.valid()) {
      if (entry.lookup.wait_for(Duration()) == std::future_status::ready) point(entry, entry.lookup.get());
    } else if (Clock::now() >= entry.looked_at + kLookupInterval) {
      entry.looked_at = Clock::now();
      std::packaged_task<Addresses()> task(
          [text = entry.text] { return engine::Address::resolve_all(text); });
      entry.lookup = task.get_future();
      std::thread(std::move(task)).detach();
    }
  } catch (const Error& error) {
    engine::log_info(error.what());
  }

  Tls tls_;
  Time reread_at_{};
  bool in_the_clear_;
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
  std::optional<std::size_t> current_;
};

}  // namespace

std::unique_ptr<Dialler> dial_servers(const std::vector<std::string>& servers, const Tls& tls,
                                      bool in_the_clear) {
  return std::make_unique<ServerDialler>(servers, tls, in_the_clear);
}

std::string describe(const grpc::Status& status) {
  if (status.error_code() == grpc::DEADLINE_EXCEEDED) return "no answer";
  // Such as "failed to connect to all addresses; last error: UNKNOWN: ipv4:...: Connection refused".
  const std::string& message = status.error_message();
  if (message.ends_with("tcp handshaker shutdown")) return "the connection, or its handshake, failed";
  const std::size_t colon = message.rfind(": ");
  const bool nested = message.starts_with("failed to connect") && colon != std::string::npos;
  return engine::quote(nested ? message.substr(colon + 2) : message);
}

}  // namespace framecast::control
