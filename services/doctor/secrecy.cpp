// Whether certificates are in date, and which streams are sealed.
#include <fmt/chrono.h>
#include <fmt/format.h>

#include "control/rules.hpp"
#include "doctor/checks.hpp"

namespace framecast::doctor {
namespace {

constexpr std::chrono::days kRenewWithin{30};
constexpr std::size_t kMaxNamed = 8;

void check_expiry(const std::string& whose, std::chrono::sys_seconds expiry, const Report& report) {
  if (expiry - std::chrono::time_point_cast<std::chrono::seconds>(std::chrono::system_clock::now()) >
      kRenewWithin)
    return;
  report({"certificate", Status::warning,
          fmt::format("{} expires on {:%F at %R} UTC", whose,
                      fmt::gmtime(std::time_t{expiry.time_since_epoch().count()})),
          "replace its files; the daemon and its clients read them again by themselves"});
}

}  // namespace

void check_own_certificates(const control::Tls& tls, const Report& report) {
  if (!tls.certificate.empty())
    check_expiry("this client's certificate", control::expiry_of_chain(tls.certificate), report);
  if (!tls.authority.empty())
    check_expiry("the certificate in FRAMECAST_TLS_CA", control::expiry_of_authority(tls.authority), report);
}

void check_daemons_certificate(const control::Control& control, const Report& report) {
  if (const std::string text = control.certificate(); !text.empty())
    check_expiry("the certificate of " + control.name(), control::expiry_of_chain(text), report);
}

void check_sealing(control::Control& control, const Report& report) try {
  if (control.certificate().empty()) {
    return report({"sealing", Status::note, "the daemon has no TLS, so frames cross the network in the clear",
                   "to seal them, give it tls.certificate and tls.key"});
  }
  std::size_t sealed = 0;
  std::vector<std::string> clear;
  for (const control::Stream& stream : control.list("")) {
    if (stream.publishers.empty() || control::is_channel_record(stream.name)) continue;
    if (std::ranges::count(stream.publishers, 0U, &control::Member::key_id) > 0) {
      clear.push_back(stream.name);
    } else {
      ++sealed;
    }
  }
  const std::string text = fmt::format("streams that are sealed: {}; in the clear: {}", sealed, clear.size());
  if (clear.empty()) return report({"sealing", Status::ok, text});
  report({"sealing", Status::note,
          fmt::format("{} ({}{})", text,
                      fmt::join(std::span(clear).first(std::min(clear.size(), kMaxNamed)), ", "),
                      clear.size() > kMaxNamed ? ", ..." : ""),
          "to seal one, take it out of the daemon's tls.clear_streams, and start its publishers again"});
} catch (const Error& error) {
  report({"sealing", Status::note, fmt::format("the streams were not checked: {}", error.what())});
}

}  // namespace framecast::doctor
