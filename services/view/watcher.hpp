#pragma once

#include <mutex>

#include "framecast/framecast.hpp"
#include "images/picture.hpp"

namespace framecast::view {

/// One frame, copied and decoded.
struct Shot {
  std::uint64_t number = 0;  ///< Different for each that this process takes.
  std::string stream;
  Description description;
  std::uint64_t index = 0;
  std::uint64_t source = 0;
  std::int64_t capture_ns = 0;
  std::optional<images::Picture> picture{};
  std::string trouble{};  ///< Why there is none.
};

struct Sight {
  std::shared_ptr<const Shot> shot{};  ///< Null before the first.
  std::string ending{};                ///< How the stream has ended since, if it has.
};

/// Reads the streams that pages look at, as a `latest` subscriber, and only when one asks. Thread-safe.
class Watcher {
 public:
  /// With `streams`, which may be patterns, it shows no other, and stays subscribed to those that are names.
  Watcher(Client client, std::vector<std::string> streams);

  [[nodiscard]] std::vector<StreamInfo> streams() const;
  [[nodiscard]] const std::vector<std::string>& named() const { return patterns_; }

  /// The stream's newest frame or, for a page that is `paused`, the one that it last got. Throws if the
  /// stream cannot be joined.
  Sight look(const std::string& stream, const std::string& page, bool paused);
  /// Leaves the streams that no page has asked for lately.
  void tidy();

 private:
  struct Input {
    Subscriber subscriber;
    bool permanent;
    Time asked_at = Clock::now();
    Time taken_at{};
    Sight newest{};
  };
  struct Page {
    Time asked_at;
    std::shared_ptr<const Shot> shown;
  };

  Input& input_for(const std::string& stream, bool permanent);
  void refresh(Input& input);

  Client client_;
  std::vector<std::string> patterns_;
  std::mutex mutex_;
  std::map<std::string, Input> inputs_;
  std::map<std::string, Page> pages_;
  std::uint64_t shots_ = 0;
};

}  // namespace framecast::view
