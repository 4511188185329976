#include "control/key_policy.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "control/rules.hpp"

namespace framecast::control {
namespace {

std::uint64_t ticket_for(const Grant& grant, const std::string& client) {
  return engine::derive_number(engine::bytes_of(grant.ticket), "framecast ticket " + client);
}

std::string credentials_of(const Principal& client) {
  return fmt::format("{} {} {}", client.name.size(), client.name, client.token);
}

}  // namespace

std::vector<const Principal*> KeyPolicy::subscribers_of(const std::string& record) const {
  static const Principal anyone;
  if (access_.open_to_all()) return {&anyone};
  std::vector<const Principal*> found;
  for (const Principal& client : access_.clients) {
    if (client.may(Right::subscribe, record)) found.push_back(&client);
  }
  return found;
}

std::uint64_t KeyPolicy::digest_of(std::vector<std::string> lines) const {
  std::ranges::sort(lines);
  const std::string text = fmt::format("{}\n{}", fmt::join(lines, "\n"), settings_.client_authority);
  return engine::derive_number(std::as_bytes(std::span(text)), "framecast policy");
}

std::uint64_t KeyPolicy::digest() const {
  std::vector<std::string> lines{fmt::to_string(access_.open_to_all())};
  for (const Principal& client : access_.clients)
    lines.push_back(fmt::format("{} {}", credentials_of(client), fmt::join(client.subscribe, " ")));
  return digest_of(std::move(lines));
}

void KeyPolicy::apply(Enrolment& enrolment) const {
  const std::string& record = enrolment.stream;
  const std::size_t colon = record.find(':');  // With none, both parts are the whole.
  enrolment.seals = settings_.tls && !(matches_any(settings_.clear_streams, record.substr(0, colon)) &&
                                       matches_any(settings_.clear_streams, record.substr(colon + 1)));
  if (!settings_.tls && enrolment.grant && enrolment.grant->sealed())
    throw Error(ErrorCode::conflict,
                "a daemon with no TLS holds no keys; give it TLS, or start the publisher again");
  if (!settings_.tls) return;
  std::vector<std::string> lines;
  for (const Principal* client : subscribers_of(record)) lines.push_back(credentials_of(*client));
  enrolment.audience = digest_of(std::move(lines));
}

void KeyPolicy::tailor_for_publisher(Grant& grant, const std::string& record) const {
  if (!grant.sealed() || is_channel_record(record)) return;
  for (const Principal* client : subscribers_of(record))
    grant.tickets.push_back(ticket_for(grant, client->name));
}

void KeyPolicy::tailor_for_subscriber(Grant& grant, const std::string& record, const std::string& client) {
  if (grant.sealed() && !is_channel_record(record)) grant.ticket = ticket_for(grant, client);
}

}  // namespace framecast::control
