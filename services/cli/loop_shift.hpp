#pragma once

#include <map>

#include "framecast/publisher.hpp"

namespace framecast::cli {

/// Makes each pass over a file follow on from the last, in capture times and in indices. All times move by
/// the same amount, as do all of one stream's indices, so that frames which belonged together still do.
class LoopShift {
 public:
  /// `logged` is when the frame was recorded, by a clock that the whole file shares.
  void apply(const std::string& stream, FrameOptions& frame, std::uint64_t logged = 0) {
    if (passes_ == 0) {
      Series& series = series_[stream][frame.source.value_or(0)];
      if (frame.capture_time) series.times.add(frame.capture_time->count());
      if (frame.index) series.indices.add(*frame.index);
      logged_.add(logged);
      return;
    }
    if (frame.capture_time) {
      const auto time = static_cast<std::uint64_t>(frame.capture_time->count());
      frame.capture_time = std::chrono::nanoseconds(static_cast<std::int64_t>(time + passes_ * time_step_));
    }
    if (frame.index) *frame.index += passes_ * index_steps_[stream];
  }

  void next_pass() {
    if (passes_++ > 0) return;
    // Sources may have different clocks, so their times are never compared.
    time_step_ = logged_.span() + logged_.mean_step();
    for (const auto& [stream, sources] : series_) {
      Range<std::uint64_t> indices;
      std::uint64_t stride = 1;
      for (const auto& [source, series] : sources) {
        time_step_ = std::max(time_step_, series.times.span() + series.times.mean_step());
        indices.add(series.indices.least);
        indices.add(series.indices.most);
        if (series.indices.least_step != UINT64_MAX) stride = std::max(stride, series.indices.least_step);
      }
      index_steps_[stream] = indices.span() + stride;
    }
  }

 private:
  template <class Number>
  struct Range {
    Number least = 0;
    Number most = 0;
    std::uint64_t count = 0;
    std::uint64_t least_step = UINT64_MAX;

    void add(Number number) {
      if (count++ == 0) least = most = number;
      if (number > most) least_step = std::min(least_step, between(most, number));
      least = std::min(least, number);
      most = std::max(most, number);
    }
    [[nodiscard]] std::uint64_t span() const { return between(least, most); }
    [[nodiscard]] std::uint64_t mean_step() const {
      return std::max<std::uint64_t>(count > 1 ? span() / (count - 1) : 0, 1);
    }
    static std::uint64_t between(Number low, Number high) {
      return static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
    }
  };

  struct Series {
    Range<std::int64_t> times;
    Range<std::uint64_t> indices;
  };

  std::map<std::string, std::map<std::uint64_t, Series>> series_;  // By stream and source.
  Range<std::uint64_t> logged_;
  std::uint64_t passes_ = 0;
  std::uint64_t time_step_ = 0;
  std::map<std::string, std::uint64_t> index_steps_;
};

}  // namespace framecast::cli
