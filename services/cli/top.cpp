#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/commands.hpp"
#include "cli/listing.hpp"
#include "cli/signals.hpp"
#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "engine/text.hpp"
#include "pipeline/publish/holders.hpp"
#include "pipeline/runtime.hpp"

namespace framecast::cli {
namespace {

using control::Counters;
using control::Member;

constexpr const char* kRow =
    "{:<26.26} {:<12.12} {:<11.11} {:>9} {:>7} {:>6} {:>7} {:>8} {:>7} {:>6} {:>6}  {}";

/// A member's last two reports.
struct Trend {
  Counters older;
  Counters newer;

  void add(const Counters& counters) {
    if (counters.reported_ns == newer.reported_ns) return;
    const bool follows =
        newer.reported_ns != 0 && counters.frames >= newer.frames &&
        counters.reported_ns > newer.reported_ns &&
        std::chrono::nanoseconds(counters.reported_ns - newer.reported_ns) < std::chrono::hours(1);
    older = follows ? newer : counters;  // Another daemon has another clock.
    newer = counters;
  }

  [[nodiscard]] double gain(std::uint64_t Counters::* counter) const {
    return static_cast<double>(newer.*counter) - static_cast<double>(older.*counter);
  }

  [[nodiscard]] std::string rate(std::uint64_t Counters::* counter, double scale, int decimals) const {
    const double seconds = to_seconds(std::chrono::nanoseconds(newer.reported_ns - older.reported_ns));
    return seconds > 0 ? fmt::format("{:.{}f}", scale * gain(counter) / seconds, decimals) : "-";
  }

  [[nodiscard]] std::string repair_share() const {
    const double packets = gain(&Counters::fragments) + gain(&Counters::repairs);
    return packets > 0 ? fmt::format("{:.1f}%", 100 * gain(&Counters::repairs) / packets) : "-";
  }

  [[nodiscard]] std::string mean_latency() const {
    const std::uint64_t frames = newer.latency.count() - older.latency.count();
    if (frames == 0) return "-";
    const double seconds = (newer.latency.seconds - older.latency.seconds) / static_cast<double>(frames);
    if (seconds < 1e-3) return fmt::format("{:.0f} us", 1e6 * seconds);
    return seconds < 1 ? fmt::format("{:.1f} ms", 1e3 * seconds) : fmt::format("{:.3g} s", seconds);
  }
};

const Member* held_back(const control::Stream& stream) {
  const auto found = std::ranges::find_if(stream.publishers,
                                          [](const Member& one) { return !one.counters.holders.empty(); });
  return found == stream.publishers.end() ? nullptr : &*found;
}

class TopView {
 public:
  /// Streams that are held back come first.
  std::vector<std::string> lines(std::vector<control::Stream> streams) {
    std::erase_if(streams,
                  [](const control::Stream& stream) { return control::is_channel_record(stream.name); });
    std::ranges::stable_partition(streams,
                                  [](const control::Stream& stream) { return held_back(stream) != nullptr; });
    std::vector<std::string> lines{fmt::format(kRow, "STREAM", "HOST", "PATH", "FRAMES/S", "Gb/s", "LAG",
                                               "BACKLOG", "LATENCY", "SKIPPED", "LOST", "REPAIR", "")};
    earlier_ = std::exchange(trends_, {});
    for (const control::Stream& stream : streams) {
      lines.push_back(heading(stream));
      for (const Member& member : stream.publishers) lines.push_back(row(stream, member, true));
      for (const Member& member : stream.subscribers) lines.push_back(row(stream, member, false));
    }
    if (streams.empty()) lines.emplace_back("no streams");
    return lines;
  }

 private:
  static std::string heading(const control::Stream& stream) {
    const Member* publisher = held_back(stream);
    if (publisher == nullptr) return stream.name + (stream.publishers.empty() ? ": no publisher yet" : "");
    return stream.name + ": " +
           pipeline::Holders{publisher->counters.holders, publisher->counters.lag}.text();
  }

  std::string row(const control::Stream& stream, const Member& member, bool publishes) {
    Trend& trend = trends_[member.id] = earlier_[member.id];
    trend.add(member.counters);
    const Counters& counters = member.counters;
    std::string path = describe_transports(counters.transports());
    if (counters.transports().size() > 2) path = fmt::format("{} ways", counters.transports().size());
    const char* idle = counters.reported_ns == 0 ? "elsewhere" : "waiting";
    const auto own = [&](std::uint64_t value) { return publishes ? "-" : fmt::to_string(value); };
    const std::uint64_t lag = stream.lag_of(member.id);
    // Subscribers may share a name, and a healthy one lags by far less than those that hold the stream.
    const bool slow = !publishes && std::ranges::any_of(stream.publishers, [&](const Member& publisher) {
      return std::ranges::count(publisher.counters.holders, member.name) > 0 &&
             lag > publisher.counters.lag / 2;
    });
    const bool staged = !publishes && std::ranges::any_of(counters.paths, &Path::staged);
    return fmt::format(kRow, (publishes ? "  pub " : "  sub ") + engine::printable(member.name),
                       engine::printable(member.host), path.empty() ? idle : path + (staged ? " staged" : ""),
                       trend.rate(&Counters::frames, 1, 1), trend.rate(&Counters::bytes, 8e-9, 3), own(lag),
                       counters.backlog, trend.mean_latency(), own(counters.skipped),
                       own(counters.lost.all()), trend.repair_share(), slow ? "SLOW" : "");
  }

  std::map<control::MemberId, Trend> trends_;
  std::map<control::MemberId, Trend> earlier_;
};

// A terminal shows one view, cut to fit. A pipe gets each in turn.
void show(std::vector<std::string> lines) {
  winsize size{};
  const bool terminal = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0;
  if (size.ws_row > 2 && lines.size() >= size.ws_row) {
    const std::size_t kept = size.ws_row - 2U;
    const std::size_t more = lines.size() - kept;
    lines.resize(kept);
    lines.push_back(fmt::format("and {} more lines", more));
  }
  std::string text = terminal ? "\x1b[H\x1b[J" : "";
  for (const std::string& line : lines) {
    const std::string_view shown = std::string_view(line).substr(0, line.find_last_not_of(' ') + 1);
    text += size.ws_col > 0 ? fmt::format("{:.{}}\n", shown, size.ws_col) : fmt::format("{}\n", shown);
  }
  fmt::print("{}{}", text, terminal ? "" : "\n");
  engine::check(std::fflush(stdout), "write the view");
}

}  // namespace

int top(const TopArguments& arguments) {
  const Client client = Client::connect(arguments.client);
  control::Control& control = pipeline::Runtime::of(client)->control();
  catch_signals();
  TopView view;
  view.lines(control.list(""));  // Rates need two looks.
  for (std::uint64_t shown = 0; shown != arguments.count; ++shown) {
    for (const Time due = deadline_after(Clock::now(), arguments.interval); Clock::now() < due;) {
      if (stop_signal() != 0) return 0;
      std::this_thread::sleep_until(std::min(due, Clock::now() + kSignalCheck));
    }
    std::vector<std::string> lines;
    try {
      lines = view.lines(control.list(""));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unreachable || shown + 1 == arguments.count) throw;
      lines = {error.what()};
    }
    show(std::move(lines));
  }
  return 0;
}

}  // namespace framecast::cli
