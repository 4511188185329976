#pragma once

#include "engine/log.hpp"
#include "engine/net/socket.hpp"
#include "engine/net/udp.hpp"
#include "files/sensor_socket.hpp"

namespace framecast::files {

/// Says when a sensor is silent, and looks for the cause: a switch that has forgotten this host's membership
/// of its group, or a sensor that sends to another of this host's addresses.
class SensorWatch {
 public:
  /// It keeps a port of the host's other addresses for so long.
  static constexpr Duration kSearch = std::chrono::seconds(1);

  /// `member` is the interface on which a group was joined.
  SensorWatch(engine::Address address, std::optional<engine::Interface> member)
      : address_(address), member_(std::move(member)) {}

  void heard(Time now) {
    // A steady sensor that is back at once after a renewal had not paused.
    const bool steady = last_pause_ < kShortestSilence / 4;
    if (steady && alarms_ > 0 && now < renewed_at_ + kShortestSilence / 10 + last_pause_) {
      usual_pause_ = {};
      if (!std::exchange(warned_of_snooping_, true)) {
        engine::log_warning(
            fmt::format("the group {} was heard again once it was joined again; a switch probably snoops "
                        "with no querier, and "
                        "datagrams are lost each time that it forgets this host",
                        address_.host()));
      }
    } else if (heard_at_) {
      last_pause_ = now - *heard_at_;
      usual_pause_ = std::max(usual_pause_, last_pause_);
    }
    heard_at_ = now;
    alarms_ = 0;
    elsewhere_.clear();
  }

  /// For when no datagram waits.
  void idle(Time now, const engine::Fd& socket) {
    if (!started_at_) started_at_ = now;
    listen_elsewhere(now);
    const Duration silence = now - heard_at_.value_or(*started_at_);
    if (alarms_ == 0 ? silence < std::max(kShortestSilence, 3 * usual_pause_) : now < next_alarm_) return;
    next_alarm_ = now + std::min(silence, kLongestWait);
    if (member_) renew(socket, *member_, now);
    if (alarms_++ != (warned_of_snooping_ ? 1 : 0)) return;
    engine::log_warning(
        fmt::format("nothing has come to {} for {:.0f} s; check the sensor's destination, the firewall{}",
                    address_.text(), to_seconds(silence),
                    member_ ? ", and the switch's IGMP snooping" : " and the link"));
    if (!member_ && !address_.is_any()) open_elsewhere(now);
  }

 private:
  static constexpr Duration kShortestSilence = std::chrono::seconds(2);
  static constexpr Duration kLongestWait = std::chrono::seconds(30);

  // The card may have been plugged in again, or be out just now.
  void renew(const engine::Fd& socket, engine::Interface& member, Time now) try {
    renewed_at_ = now;
    member.index = member.among(engine::usable_interfaces(), address_).value_or(member).index;
    engine::renew_membership(socket, member, address_);
  } catch (const Error& error) {
    engine::log_info(error.what());
  }

  void open_elsewhere(Time now) {
    for (const engine::Interface& other : engine::usable_interfaces()) {
      engine::Fd socket = engine::open_socket(SOCK_DGRAM, other.address.family());
      if (engine::try_bind(socket, other.address.with_port(address_.port)))
        elsewhere_.emplace_back(std::move(socket));
    }
    search_until_ = now + kSearch;
  }

  void listen_elsewhere(Time now) {
    for (SensorSocket& socket : elsewhere_) {
      const std::optional<SensorSocket::Datagram> datagram = socket.receive({});
      if (!datagram) continue;
      engine::log_warning(fmt::format("{} sends to udp://{}, and not to {}; name that instead",
                                      datagram->sender.host(), engine::local_address(socket.fd()).text(),
                                      address_.host()));
      search_until_ = now;
    }
    if (now >= search_until_) elsewhere_.clear();
  }

  engine::Address address_;
  std::optional<engine::Interface> member_;
  std::optional<Time> started_at_;
  std::optional<Time> heard_at_;
  Duration last_pause_ = Duration::max();
  Duration usual_pause_{};  // The longest that ended by itself.
  unsigned alarms_ = 0;     // In this silence.
  Time next_alarm_{};
  Time renewed_at_{};
  bool warned_of_snooping_ = false;
  std::vector<SensorSocket> elsewhere_;
  Time search_until_{};
};

}  // namespace framecast::files
