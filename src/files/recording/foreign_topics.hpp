#pragma once

#include <optional>
#include <set>
#include <tuple>

#include "files/recording/mcap_format.hpp"

namespace framecast::files {

/// Makes streams of other programs' topics. Channels share one only if they agree in topic, encoding and
/// schema.
class ForeignTopics {
 public:
  struct Topic {
    std::string name;
    std::string plain_name;             ///< What it would be called, were it alone.
    Description description;            ///< With no largest frame.
    std::vector<std::string> warnings;  ///< Of a name or metadata that could not be kept.
  };

  /// The channel that a stream of such a topic came from, less its topic's name. Nothing for any other
  /// stream.
  static std::optional<mcap::Channel> channel_of(const Description& description);
  /// The topic that a stream came from, unless it has been renamed since. Otherwise its name, as ROS has
  /// names.
  static std::string topic_name_of(const std::string& stream, const Description& description);

  /// No topic that is named later takes this.
  void reserve(const std::string& name) { taken_.insert(name); }
  /// `known` has the file's channels so far: a topic that is a valid name as it stands has the first claim to
  /// that.
  const Topic& topic_of(const mcap::Channel& channel, const std::map<std::uint16_t, mcap::Channel>& known);

 private:
  std::map<std::tuple<std::string, std::string, std::string, std::size_t>, Topic> topics_;
  std::set<std::string> taken_;
  std::map<std::string, std::size_t> numbers_;  // The last that was added to each name.
};

}  // namespace framecast::files
