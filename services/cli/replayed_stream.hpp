#pragma once

#include "cli/publishing.hpp"

namespace framecast::cli {

/// The publishers that stand for one stream's recorded ones. The last one stays open after its recorded end,
/// until another takes over, so that subscribers do not take a pause between runs for the stream's end.
class ReplayedStream {
 public:
  /// If the file is `looped`, the newest run of each source keeps its publisher for the next pass.
  ReplayedStream(Publishing& publishing, std::string stream, bool looped)
      : publishing_(publishing), stream_(std::move(stream)), looped_(looped) {}

  /// The publisher that plays this recorded one, or null. With no epoch, the last that was asked for, or any.
  Output* find(std::optional<std::uint64_t> epoch);
  /// Waits for its subscribers.
  Output& open(std::uint64_t epoch, std::uint64_t source, const Description& description);
  /// The recorded publisher that was last asked for has ended.
  void rest(const std::string& failure);
  void end(const std::string& failure);
  [[nodiscard]] bool ended() const { return ended_; }

 private:
  struct Part {
    Output* output;
    bool resting = false;
    std::string failure{};
  };

  template <class Choose>
  void dismiss(Choose choose);

  Publishing& publishing_;
  std::string stream_;
  bool looped_;
  std::map<std::uint64_t, Part> parts_;  // By recorded epoch.
  std::uint64_t current_ = 0;
  bool ended_ = false;
};

}  // namespace framecast::cli
