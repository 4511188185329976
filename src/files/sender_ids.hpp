#pragma once

#include <fmt/format.h>

#include <map>

#include "engine/log.hpp"
#include "engine/net/address.hpp"
#include "framecast/core/limits.hpp"

namespace framecast::files {

/// Gives each sensor a source id, as it is first heard. That goes by its address alone, as one that starts
/// again may take another port.
class SenderIds {
 public:
  explicit SenderIds(std::uint64_t first) : first_(first) {}

  std::uint64_t of(const engine::Address& sender) {
    if (ids_.size() == limits::kPublishers && !ids_.contains(sender.ip)) return first_ + ids_.size();
    const auto [known, added] = ids_.try_emplace(sender.ip, first_ + ids_.size());
    if (added && ids_.size() == 1) first_sender_ = sender.host();
    if (added && ids_.size() > 1) {
      engine::log_warning(fmt::format("{} sends to this port too, and is source {}; {} is source {}",
                                      sender.host(), known->second, first_sender_, first_));
    }
    return known->second;
  }

 private:
  std::uint64_t first_;
  std::string first_sender_;
  std::map<engine::Address::Ip, std::uint64_t> ids_;
};

}  // namespace framecast::files
